/* The backend's threads. Work is cut up by its size alone, so no result depends on how many there are. */
#ifndef NFI_CPU_PARALLEL_H
#define NFI_CPU_PARALLEL_H

#include <stdint.h>

/* Does items begin to end - 1 of a job. No two calls in progress have the same worker, which counts from 0. */
typedef void nfi_cpu_body(const void *job, int64_t begin, int64_t end, int worker);

/* The most threads that an op would use. */
int nfi_cpu_threads(void);

/* How many workers nfi_cpu_parallel will use. cost is one item's work, roughly in elements read. */
int nfi_cpu_workers(int64_t count, int64_t cost);

/* Runs body over count items. A small job stays on the calling thread. */
void nfi_cpu_parallel(int64_t count, int64_t cost, nfi_cpu_body *body, const void *job);

#endif
