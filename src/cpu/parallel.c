#include "cpu/parallel.h"

#include "base/integer.h"

#include <omp.h>
#include <pthread.h>
#include <stdbool.h>

enum {
    TASK_COST = 1 << 15, /* the least work that repays waking a thread */
    MAX_THREADS = 64,    /* OpenBLAS has a fixed number of work buffers, and prints when they run out */
};

/* ThreadSanitizer cannot see libgomp's barriers, and would report every loop as a race. */
#ifdef __SANITIZE_THREAD__
static bool serial = true;
#else
static bool serial;
#endif

/* In a child of fork, libgomp would wait for ever for the parent's threads. */
static void become_serial(void) {
    serial = true;
}

/* At load time, because the program itself may start OpenMP's threads and fork before it calls the library. */
__attribute__((constructor)) static void watch_forks(void) {
    if (pthread_atfork(NULL, NULL, become_serial) != 0)
        become_serial();
}

int nfi_cpu_threads(void) {
    return serial || omp_in_parallel() ? 1 : (int)nfi_min(omp_get_max_threads(), MAX_THREADS);
}

static int64_t items_per_task(int64_t cost) {
    return nfi_ceil_div(TASK_COST, nfi_max(cost, 1));
}

/* All the threads or one: libgomp ends the threads that a smaller team leaves idle, and must then start them again. */
int nfi_cpu_workers(int64_t count, int64_t cost) {
    return count / items_per_task(cost) < 2 ? 1 : nfi_cpu_threads();
}

void nfi_cpu_parallel(int64_t count, int64_t cost, nfi_cpu_body *body, const void *job) {
    const int workers = nfi_cpu_workers(count, cost);
    const int64_t step = items_per_task(cost);
    if (workers == 1) {
        for (int64_t begin = 0; begin < count; begin += step)
            body(job, begin, nfi_min(begin + step, count), 0);
        return;
    }
    /* Guided shares start long, which keeps threads from faulting in the same huge page, and end short and even. */
#pragma omp parallel for schedule(guided) num_threads(workers)
    for (int64_t begin = 0; begin < count; begin += step)
        body(job, begin, nfi_min(begin + step, count), omp_get_thread_num());
}
