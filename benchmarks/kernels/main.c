/* Times the kernels on a GPU and on the CPU, through the public API. Run with --help for the options. */
#include "../common/suite.h"
#include "workload.h"

#include <stdlib.h>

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
    NULL,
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
    NULL,
};

static void print_forms(FILE *file) {
    fputs(work_forms, file);
}

static bool knows(const char *name) {
    work w;
    return work_parse(&w, name, NF_F32);
}

static bool open_work(job *j, const char *name) {
    work w;
    workload *load = j->state = calloc(1, sizeof *load);
    if (!load || !work_parse(&w, name, j->on_gpu ? NF_BF16 : NF_F32))
        return false;
    j->facts.scale = j->may_slice ? work_slice_for_cpu(&w) : 0;
    j->facts.bytes = work_bytes(&w);
    j->facts.flops = work_flops(&w);
    j->facts.is_ceiling = w.kind == COPY || w.kind == MATMUL;
    j->facts.times_the_host = w.kind == EAGER_ADD;
    workload_open(load, j->c, &w);
    return workload_check(load, j->problem);
}

static void close_work(job *j) {
    if (j->state)
        workload_close(j->state);
    free(j->state);
}

static void call(job *j) {
    const workload *load = j->state;
    workload_run(load, load->output_grad);
}

int main(int argc, char **argv) {
    const suite kernels = {
        .program = "bench_kernels",
        .summary = "Times each work on random data, in bf16 on a GPU and in f32 on the CPU, and checks its result "
                   "against f64.",
        .print_forms = print_forms,
        .has_ceilings = true,
        .gpu_dtype = "bf16",
        .gpu_works = gpu_works,
        .cpu_works = cpu_works,
        .knows = knows,
        .open = open_work,
        .close = close_work,
        .call = call,
    };
    setenv("NF_VENDOR_EPILOGUE", "0", 0); /* the linear+GELU rows are our own kernel's */
    return suite_main(&kernels, argc, argv);
}
