/* Times the kernels on a GPU and on the CPU, through the public API. Run with --help for the options. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "modes.h"

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

enum { EXIT_USAGE = 2 };

/* The ceilings come first, since the other rows are shown as shares of them. */
static const char *const gpu_works[] = {
    "copy 256 MiB",
    "matmul 8192^3",
    "gelu none 32768x4096",
    "gelu tanh 32768x4096",
    "layernorm fwd 131072x768",
    "layernorm fwd+bwd 131072x768",
    "layernorm fwd 32768x4096",
    "layernorm fwd+bwd 32768x4096",
    "linear+gelu 16384x768x3072",
    "linear+gelu erf 16384x768x3072",
    "linear+gelu fwd+bwd 16384x768x3072",
    "linear+gelu 8192x4096x16384",
    "linear+gelu erf 8192x4096x16384",
    "linear+gelu fwd+bwd 8192x4096x16384",
    "attention fwd 16x12x1024x64 causal",
    "attention fwd+bwd 16x12x1024x64 causal",
    "attention fwd 4x16x4096x128 causal",
    "attention fwd+bwd 4x16x4096x128 causal",
    "attention fwd 4x16x4096x128",
    "attention fwd+bwd 4x16x4096x128",
    "attention fwd 1x16x16384x128 causal",
    "attention fwd+bwd 1x16x16384x128 causal",
    "eager add of 16 floats",
};

static const char *const cpu_works[] = {
    "copy 64 MiB",
    "matmul 1024^3",
    "gelu none 4096x4096",
    "gelu tanh 4096x4096",
    "layernorm fwd 16384x768",
    "layernorm fwd+bwd 16384x768",
    "linear+gelu 512x768x3072",
    "linear+gelu erf 512x768x3072",
    "linear+gelu fwd+bwd 512x768x3072",
    "attention fwd 1x12x1024x64 causal",
    "attention fwd+bwd 1x12x1024x64 causal",
    "eager add of 16 floats",
};

typedef struct {
    const char *device, *json, **works;
    int work_count;
    bool no_cpu, serve, list, help;
} options;

static void print_help(void) {
    printf(
        "Usage: bench_kernels [options]\n"
        "Times each work on random data, in bf16 on a GPU and in f32 on the CPU, and checks its result against f64.\n"
        "With no GPU it times smaller works on the CPU.\n\n"
        "  --work NAME    time this in place of the usual list; may be repeated\n"
        "  --device NAME  auto (the default), cpu, cuda or cuda:N\n"
        "  --no-cpu       leave out the CPU's times beside a GPU's\n"
        "  --json FILE    also write the times to FILE\n"
        "  --list         print the names of the usual list for a GPU\n"
        "  --serve        answer each name on stdin with a measurement in JSON, for compare.py\n\n"
        "Names:\n%s",
        work_forms);
}

static bool parse_options(options *o, int argc, char **argv) {
    static const struct option flags[] = {
        {"work", required_argument, NULL, 'w'}, {"device", required_argument, NULL, 'd'},
        {"json", required_argument, NULL, 'j'}, {"no-cpu", no_argument, NULL, 'n'},
        {"serve", no_argument, NULL, 's'},      {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},       {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        work w;
        if (flag == '?')
            return false;
        if (flag == 'w' && !work_parse(&w, optarg, NF_F32)) {
            fprintf(stderr, "bench_kernels: no work is called \"%s\". The forms are:\n%s", optarg, work_forms);
            return false;
        }
        if (flag == 'w')
            o->works[o->work_count++] = optarg;
        if (flag == 'd')
            o->device = optarg;
        if (flag == 'j')
            o->json = optarg;
        o->no_cpu |= flag == 'n';
        o->serve |= flag == 's';
        o->list |= flag == 'l';
        o->help |= flag == 'h';
    }
    if (optind < argc)
        fprintf(stderr, "bench_kernels: unexpected \"%s\"; a work's name goes in quotes after --work\n", argv[optind]);
    return optind == argc;
}

static bool open_timer(timer *t, const char *device) {
    bool ok = timer_open(t, device);
    if (!ok)
        fprintf(stderr, "bench_kernels: %s\n", t->problem);
    return ok;
}

static bool cannot_write(const char *path) {
    fprintf(stderr, "bench_kernels: cannot write %s: %s\n", path, strerror(errno));
    return false;
}

static bool tabulate(const options *o, timer *device, timer *cpu) {
    FILE *json = o->json ? fopen(o->json, "w") : NULL;
    if (o->json && !json)
        return cannot_write(o->json);
    bool ok = o->work_count    ? run_table(device, cpu, o->works, o->work_count, json)
              : device->on_gpu ? run_table(device, cpu, gpu_works, COUNT(gpu_works), json)
                               : run_table(device, cpu, cpu_works, COUNT(cpu_works), json);
    if (json && (ferror(json) | fclose(json)))
        return cannot_write(o->json);
    return ok;
}

static bool run(const options *o) {
    if (o->help)
        print_help();
    for (int i = 0; o->list && i < COUNT(gpu_works); i++)
        puts(gpu_works[i]);
    if (o->help || o->list)
        return true;

    setenv("NF_VENDOR_EPILOGUE", "0", 0); /* the linear+GELU rows are our own kernel's */
    timer device, cpu;
    bool ok = open_timer(&device, o->device);
    if (ok && o->serve) {
        ok = run_server(&device);
    } else if (ok && device.on_gpu && !o->no_cpu) {
        ok = open_timer(&cpu, "cpu") && tabulate(o, &device, &cpu);
        timer_close(&cpu);
    } else if (ok) {
        ok = tabulate(o, &device, NULL);
    }
    timer_close(&device);
    return ok;
}

int main(int argc, char **argv) {
    options o = {.device = "auto", .works = calloc((size_t)argc, sizeof *o.works)};
    if (!o.works)
        return EXIT_FAILURE;
    int exit_code = !parse_options(&o, argc, argv) ? EXIT_USAGE : run(&o) ? EXIT_SUCCESS : EXIT_FAILURE;
    free(o.works);
    return exit_code;
}
