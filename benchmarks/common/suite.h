/* What a benchmark program supplies. The options, the timing, the table and the server are the same for all. */
#ifndef BENCH_SUITE_H
#define BENCH_SUITE_H

#include <neuralforge/neuralforge.h>
#include <stdbool.h>
#include <stdio.h>

#define COUNT(array) (int)(sizeof(array) / sizeof *(array))

enum { MAX_NAME = 128, MAX_PROBLEM = 1024, MAX_FIGURES = 8 };

/* Something measured beside the time. The name is its key in JSON, such as "peak_gib". */
typedef struct {
    const char *name;
    double value;
} figure;

/* What is known of a work, apart from its time. */
typedef struct {
    double bytes, flops; /* the least memory traffic of one call, or its arithmetic; 0 for no rate */
    double scale;        /* the whole work's cost over that of the slice that runs; 0 if all of it runs */
    bool is_ceiling;     /* later rows are shown as shares of its rate */
    bool times_the_host; /* the cost of launching is the point */
    bool gpu_only;       /* too large to have a baseline on the CPU */
    figure figures[MAX_FIGURES];
    int figure_count;
} job_facts;

/* A work that is set up on a device. */
typedef struct {
    nf_ctx *c;
    bool on_gpu;
    bool may_slice; /* it is the CPU's baseline, so a part of the batch will do */
    void *state;    /* the suite's */
    job_facts facts;
    char problem[MAX_PROBLEM]; /* why a function returned false, unless the context holds an error */
} job;

typedef struct {
    const char *program, *summary;
    void (*print_forms)(FILE *file); /* of the names */
    bool has_ceilings;
    const char *gpu_dtype; /* for the heading; nullable */

    /* The usual lists, with and without a GPU. Each ends with NULL. */
    const char *const *gpu_works, *const *cpu_works;
    bool (*knows)(const char *name);

    /* open runs the work at least once, which compiles its kernels. close follows it, whatever it returned. */
    bool (*open)(job *j, const char *name);
    void (*close)(job *j);
    void (*call)(job *j);

    /* Nullable: the same work with no graph, so that a profile sees its ops; and a check that follows the timing. */
    void (*call_eagerly)(job *j);
    bool (*review)(job *j);
} suite;

/* Returns the exit code. */
int suite_main(const suite *s, int argc, char **argv);

#endif
