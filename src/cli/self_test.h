/* The doctor's test of the four tuned kernels: each in f16 on a device, against the CPU in f32 on the same numbers. */
#ifndef NFI_CLI_SELF_TEST_H
#define NFI_CLI_SELF_TEST_H

#include "base/error.h"

#include <stdbool.h>

enum { NFI_SELF_TESTS = 4 };

typedef struct {
    const char *name;
    char shape[64];
    nfi_error error;
    double difference; /* the largest, over the largest magnitude of the CPU's result */
    double device_ms, cpu_ms;
    uint64_t peak_bytes;
    bool passed;
} nfi_self_test;

/* `length` is that of a sequence, and a multiple of 64. */
nfi_self_test nfi_run_self_test(const char *device, int index, int64_t length);

/* NaN if either holds one. */
double nfi_relative_difference(const float *values, const float *reference, int64_t count);

#endif
