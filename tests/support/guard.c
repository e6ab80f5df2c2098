#include "support/guard.h"

#include "core/backend.h"
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

#pragma weak nfi_cuda_backend /* a CPU-only build has none */

enum { MARGIN = 1024 /* keeps every backend's alignment */, POISON = 0xff, POISON_BYTES = 1 << 22 };

static const nfi_backend *real;
static nfi_backend guarded;
static unsigned char poison[POISON_BYTES];
static int violations;

static void *guarded_alloc(nfi_queue *queue, size_t bytes, nfi_error *error) {
    const size_t total = bytes + (size_t)2 * MARGIN;
    char *block = real->alloc(queue, total, error);
    for (size_t done = 0; block && done < total; done += POISON_BYTES) {
        const size_t piece = total - done < POISON_BYTES ? total - done : POISON_BYTES;
        if (real->upload(queue, block + done, poison, piece, error) != NF_OK) {
            real->free(queue, block, total);
            return NULL;
        }
    }
    return block ? block + MARGIN : NULL;
}

static void check_margin(nfi_queue *queue, const char *data, size_t bytes, long long offset) {
    unsigned char margin[MARGIN];
    nfi_error error = {0};
    if (real->download(queue, margin, data + offset, MARGIN, &error) != NF_OK)
        return; /* a pending fault or a lost device, which the context reports too */
    for (int i = 0; i < MARGIN; i++) {
        if (margin[i] != POISON) {
            print_error("a block of %zu bytes was written at byte %lld\n", bytes, offset + i);
            violations++;
            return;
        }
    }
}

static void guarded_free(nfi_queue *queue, void *data, size_t bytes) {
    check_margin(queue, data, bytes, -MARGIN);
    check_margin(queue, data, bytes, (long long)bytes);
    real->free(queue, (char *)data - MARGIN, bytes + (size_t)2 * MARGIN);
}

void install_guard(void) {
    memset(poison, POISON, sizeof poison);
    real = on_gpu() ? &nfi_cuda_backend : &nfi_cpu_backend;
    nfi_error error = {0};
    nfi_queue *queue = real->queue_new(0, NFI_NOT_SIMULATED, &error);
    if (!queue) {
        print_error("%s\n", error.message);
        exit(EXIT_FAILURE);
    }
    nfi_device *device = queue->device;
    real->queue_free(queue);
    guarded = *real;
    guarded.alloc = guarded_alloc;
    guarded.free = guarded_free;
    device->backend = &guarded;
}

int take_guard_violations(void) {
    const int count = violations;
    violations = 0;
    return count;
}
