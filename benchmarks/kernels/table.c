#include <math.h>

#include "modes.h"

typedef struct {
    work work;
    double ms, cpu_ms; /* cpu_ms is 0 if it was not timed apart */
    bool cpu_scaled;
} row;

/* Per millisecond, or 0 until measured. */
typedef struct {
    double bytes, flops;
} ceilings;

static bool time_work(timer *t, const work *w, double *ms) {
    measurement m = {0};
    bool ok = timer_prepare(t, w) && timer_measure(t, 0, MAX_BURSTS, &m);
    workload_close(&t->load);
    *ms = m.ms;
    return ok;
}

/* Returns NULL, or what went wrong. */
static const char *measure_row(timer *device, timer *cpu, const char *name, row *r) {
    *r = (row){0};
    if (!work_parse(&r->work, name, device->dtype))
        return "no such work";
    if (!time_work(device, &r->work, &r->ms))
        return device->problem;
    work slice;
    if (cpu && work_parse(&slice, name, cpu->dtype)) {
        double scale = work_slice_for_cpu(&slice);
        if (!time_work(cpu, &slice, &r->cpu_ms))
            return cpu->problem;
        r->cpu_ms *= scale;
        r->cpu_scaled = scale > 1;
    }
    return NULL;
}

static void print_heading(const timer *device, const timer *cpu) {
    if (device->on_gpu)
        printf("GPU: %s, bf16\n", nf_device_name(device->c));
    if (cpu || !device->on_gpu)
        printf("CPU: %s, f32\n", nf_device_name(cpu ? cpu->c : device->c));
    printf("\n%-42s", "work");
    if (cpu)
        printf(" %10s  %8s", "CPU ms", "speed-up");
    printf(" %10s %18s %11s\n", device->on_gpu ? "GPU ms" : "CPU ms", "rate", "of ceiling");
}

static void print_row(const row *r, ceilings *best) {
    double bytes = work_bytes(&r->work) / r->ms, flops = work_flops(&r->work) / r->ms;
    if (r->work.kind == COPY)
        best->bytes = bytes;
    if (r->work.kind == MATMUL)
        best->flops = flops;

    if (r->cpu_ms > 0)
        printf(" %10.4g%c %7.*fx", r->cpu_ms, r->cpu_scaled ? '*' : ' ', r->cpu_ms < 10 * r->ms, r->cpu_ms / r->ms);
    printf(" %10.4f", r->ms);
    if (bytes > 0)
        printf(" %10.1f GB/s   ", bytes / 1e6);
    if (flops > 0)
        printf(" %10.*f TFLOP/s", flops < 1e10 ? 3 : 1, flops / 1e9);
    double ceiling = bytes > 0 ? best->bytes : flops > 0 ? best->flops : 0;
    if (ceiling > 0)
        printf(" %10.1f%%", 100 * fmax(bytes, flops) / ceiling);
    putchar('\n');
}

static void write_json_row(FILE *json, const char *name, const row *r, bool first) {
    fprintf(json, "%s\n  {\"work\": ", first ? "" : ",");
    print_json_string(json, name);
    fprintf(json, ", \"ms\": %.6g", r->ms);
    if (r->cpu_ms > 0)
        fprintf(json, ", \"cpu_ms\": %.6g, \"cpu_scaled\": %s", r->cpu_ms, r->cpu_scaled ? "true" : "false");
    fputc('}', json);
    fflush(json);
}

bool run_table(timer *device, timer *cpu, const char *const *names, int count, FILE *json) {
    print_heading(device, cpu);
    if (json) {
        fputs("{\"device\": ", json);
        print_json_string(json, nf_device_name(device->c));
        fputs(", \"rows\": [", json);
    }
    ceilings best = {0};
    int passed = 0;
    bool any_scaled = false;
    for (int i = 0; i < count; i++) {
        row r;
        const char *problem = measure_row(device, cpu, names[i], &r);
        printf("%-42s", names[i]);
        if (problem) {
            printf(" FAILED: %s\n", problem);
        } else {
            print_row(&r, &best);
            if (json)
                write_json_row(json, names[i], &r, passed == 0);
            any_scaled |= r.cpu_scaled;
            passed++;
        }
        fflush(stdout);
    }
    if (any_scaled)
        puts("\n* timed on a slice of the batch, and scaled up");
    if (json)
        fputs("\n]}\n", json);
    return passed == count;
}
