/* The references to a queue, and the statistics of the memory allocated through it. */
#include "core/backend.h"

nfi_queue *nfi_queue_retain(nfi_queue *queue) {
    atomic_fetch_add_explicit(&queue->references, 1, memory_order_relaxed);
    return queue;
}

void nfi_queue_release(nfi_queue *queue) {
    if (queue && atomic_fetch_sub(&queue->references, 1) == 1)
        queue->device->backend->queue_free(queue);
}

void *nfi_queue_alloc(nfi_queue *queue, size_t bytes, nfi_error *error) {
    nfi_device *device = queue->device;
    void *data = device->backend->alloc(queue, bytes, error);
    if (!data)
        return NULL;
    const size_t in_use = atomic_fetch_add(&device->in_use, bytes) + bytes;
    size_t peak = device->peak;
    while (peak < in_use && !atomic_compare_exchange_weak(&device->peak, &peak, in_use)) {
    }
    return data;
}

void nfi_queue_dealloc(nfi_queue *queue, void *data, size_t bytes) {
    if (!data)
        return;
    queue->device->backend->free(queue, data, bytes);
    atomic_fetch_sub(&queue->device->in_use, bytes);
}
