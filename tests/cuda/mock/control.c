/* The mock's counters, ordered failures and handles. */
#include "cuda/mock/internal.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_BYTES = 64, LIVE = 0x11fe };

static _Atomic(mock_counter *) counters;
static _Atomic(const char *) failing;
static atomic_long calls_to_skip, calls_to_fail, failed, live_objects;
static atomic_int failure;

/* A call that is not mocked must not reach a real card, nor the mock's kernels a real cache. */
__attribute__((constructor)) static void isolate(void) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("NF_CACHE_DIR", "/dev/null/none", 1);
    unsetenv("NF_NVRTC");
}

void mock_fail(const char *function, long skip, long count, int result) {
    calls_to_skip = skip;
    calls_to_fail = count;
    failure = result;
    failed = 0;
    failing = function;
}

long mock_heal(void) {
    failing = NULL;
    return failed;
}

/* Relaxed, so that the mock does not order the threads of a test under ThreadSanitizer. */
int mock_enter(mock_counter *counter) {
    if (atomic_fetch_add_explicit(&counter->calls, 1, memory_order_relaxed) == 0) {
        counter->next = counters;
        while (!atomic_compare_exchange_weak(&counters, &counter->next, counter)) {
        }
    }
    const char *function = failing;
    if (!function || strcmp(function, counter->function) != 0 || calls_to_skip-- > 0 || calls_to_fail-- <= 0)
        return 0;
    failed++;
    return failure;
}

long mock_calls(const char *function) {
    for (const mock_counter *counter = counters; counter; counter = counter->next)
        if (strcmp(counter->function, function) == 0)
            return counter->calls;
    return 0;
}

void mock_count_objects(int change) {
    atomic_fetch_add_explicit(&live_objects, change, memory_order_relaxed);
}

long mock_live_objects(void) {
    return live_objects;
}

void *mock_object_new(size_t bytes) {
    char *block = memalign(HEADER_BYTES, HEADER_BYTES + bytes);
    if (!block)
        abort();
    memset(block, 0, HEADER_BYTES + bytes);
    ((int *)(block + HEADER_BYTES))[-1] = LIVE;
    mock_count_objects(1);
    return block + HEADER_BYTES;
}

void mock_object_check(const void *object) {
    if (object && ((const int *)object)[-1] == LIVE)
        return;
    (void)fprintf(stderr, "the CUDA mock was given %p, which is no live handle\n", object);
    abort();
}

void mock_object_free(void *object) {
    mock_object_check(object);
    ((volatile int *)object)[-1] = 0;
    mock_count_objects(-1);
    free((char *)object - HEADER_BYTES);
}

void mock_stream_check(const void *stream) {
    if (stream && stream != cudaStreamLegacy)
        mock_object_check(stream);
}

static int not_mocked(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

void *mock_find(const mock_symbol *table, const char *name) {
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table->address : (void *)not_mocked;
}

/* A lost device rightly keeps its handles, so tests count those with mock_live_objects instead. */
__attribute__((visibility("default"))) const char *leaks_to_ignore(void) __asm__("__lsan_default_suppressions");
const char *leaks_to_ignore(void) {
    return "leak:mock_object_new\n";
}
