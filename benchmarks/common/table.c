#include <math.h>

#include "modes.h"

typedef struct {
    job_facts facts;
    double ms, cpu_ms; /* cpu_ms is 0 if it was not timed apart */
    bool cpu_scaled;
} row;

/* Per millisecond, or 0 until measured. */
typedef struct {
    double bytes, flops;
} ceilings;

static bool time_work(timer *t, const char *name, bool may_slice, double *ms) {
    measurement m = {0};
    bool ok = timer_prepare(t, name, may_slice) && timer_measure(t, 0, MAX_BURSTS, &m);
    *ms = m.ms;
    return ok;
}

/* Returns NULL, or what went wrong. */
static const char *measure_row(timer *device, timer *cpu, const char *name, row *r) {
    *r = (row){0};
    if (!time_work(device, name, false, &r->ms))
        return device->job.problem;
    r->facts = device->job.facts;
    if (!cpu || r->facts.gpu_only)
        return NULL;
    const bool ok = time_work(cpu, name, true, &r->cpu_ms);
    timer_drop_work(cpu);
    r->cpu_scaled = cpu->job.facts.scale > 1;
    if (r->cpu_scaled)
        r->cpu_ms *= cpu->job.facts.scale;
    return ok ? NULL : cpu->job.problem;
}

static void print_heading(const timer *device, const timer *cpu) {
    const char *dtype = device->suite->gpu_dtype;
    if (device->on_gpu)
        printf("GPU: %s%s%s\n", nf_device_name(device->c), dtype ? ", " : "", dtype ? dtype : "");
    if (cpu || !device->on_gpu)
        printf("CPU: %s, f32\n", nf_device_name(cpu ? cpu->c : device->c));
    printf("\n%-42s", "work");
    if (cpu)
        printf(" %10s  %8s", "CPU ms", "speed-up");
    printf(" %10s %18s %11s\n", device->on_gpu ? "GPU ms" : "CPU ms", "rate",
           device->suite->has_ceilings ? "of ceiling" : "");
}

static void print_row(const row *r, bool has_cpu, ceilings *best) {
    double bytes = r->facts.bytes / r->ms, flops = r->facts.flops / r->ms;
    if (r->facts.is_ceiling && bytes > 0)
        best->bytes = bytes;
    if (r->facts.is_ceiling && flops > 0)
        best->flops = flops;

    if (r->cpu_ms > 0)
        printf(" %10.4g%c %7.*fx", r->cpu_ms, r->cpu_scaled ? '*' : ' ', r->cpu_ms < 10 * r->ms, r->cpu_ms / r->ms);
    else if (has_cpu)
        printf(" %20s", "");
    printf(" %10.4f", r->ms);
    if (bytes > 0)
        printf(" %10.1f GB/s   ", bytes / 1e6);
    if (flops > 0)
        printf(" %10.*f TFLOP/s", flops < 1e10 ? 3 : 1, flops / 1e9);
    double ceiling = bytes > 0 ? best->bytes : flops > 0 ? best->flops : 0;
    if (ceiling > 0)
        printf(" %10.1f%%", 100 * fmax(bytes, flops) / ceiling);
    if (bytes == 0 && flops == 0 && r->facts.figure_count > 0)
        printf(" %18s", "");
    for (int i = 0; i < r->facts.figure_count; i++)
        printf("  %s %.4g", r->facts.figures[i].name, r->facts.figures[i].value);
    putchar('\n');
}

static void write_json_row(FILE *json, const char *name, const row *r, bool first) {
    fprintf(json, "%s\n  {\"work\": ", first ? "" : ",");
    print_json_string(json, name);
    fprintf(json, ", \"ms\": %.6g", r->ms);
    if (r->cpu_ms > 0)
        fprintf(json, ", \"cpu_ms\": %.6g, \"cpu_scaled\": %s", r->cpu_ms, r->cpu_scaled ? "true" : "false");
    print_json_figures(json, &r->facts);
    fputc('}', json);
    fflush(json);
}

bool run_table(timer *device, timer *cpu, const char *const *names, bool profile, FILE *json) {
    print_heading(device, cpu);
    if (json) {
        fputs("{\"device\": ", json);
        print_json_string(json, nf_device_name(device->c));
        fputs(", \"rows\": [", json);
    }
    ceilings best = {0};
    int passed = 0, failed = 0;
    bool any_scaled = false;
    for (int i = 0; names[i]; i++) {
        row r;
        const char *problem = measure_row(device, cpu, names[i], &r);
        printf("%-42s", names[i]);
        if (problem) {
            printf(" FAILED: %s\n", problem);
            failed++;
        } else {
            print_row(&r, cpu, &best);
            if (json)
                write_json_row(json, names[i], &r, passed == 0);
            any_scaled |= r.cpu_scaled;
            passed++;
        }
        if (!problem && profile && !timer_print_profile(device)) {
            printf("The profile FAILED: %s\n", device->job.problem);
            failed++;
        }
        timer_drop_work(device);
        fflush(stdout);
    }
    if (any_scaled)
        puts("\n* timed on a slice of the batch, and scaled up");
    if (json)
        fputs("\n]}\n", json);
    return failed == 0;
}
