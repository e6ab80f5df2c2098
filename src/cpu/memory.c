#include "cpu/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

void *nfi_cpu_alloc(nfi_queue *queue, size_t bytes, nfi_error *error) {
    const bool huge = bytes >= (size_t)2 * HUGE_PAGE;
    void *data = NULL;
    if (posix_memalign(&data, huge ? HUGE_PAGE : CACHE_LINE, bytes) != 0) {
        nfi_fail(
            error, NF_ERR_MEMORY,
            "out of memory on cpu: %zu bytes were asked for, with %zu in use; end scopes sooner or use a smaller batch",
            bytes, atomic_load(&queue->device->in_use));
        return NULL;
    }
    /* Faulting in small pages takes longer than most ops do. This is only advice, so a refusal is no error. */
    if (huge)
        (void)madvise(data, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return data;
}

void nfi_cpu_free(nfi_queue *queue, void *data, size_t bytes) {
    (void)queue, (void)bytes;
    free(data);
}

size_t nfi_cpu_reserved_bytes(nfi_device *device) {
    return atomic_load(&device->in_use);
}
