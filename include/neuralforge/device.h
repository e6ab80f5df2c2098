/* Devices, their memory, and timing. */
#ifndef NEURALFORGE_DEVICE_H
#define NEURALFORGE_DEVICE_H

#include "types.h"

/* The number of CUDA devices: 0 with no driver, and in a CPU-only build. */
NF_API int nf_cuda_device_count(void);

/* The context's hardware in words, such as "NVIDIA H100 80GB HBM3". Empty if nf_ctx_new failed. */
NF_API const char *nf_device_name(const nf_ctx *c);

/* Bytes, over all the contexts of this process on one device. */
typedef struct {
    uint32_t size, flags; /* size is sizeof(nf_memory_stats); flags is 0 */
    uint64_t in_use;      /* held by tensors and by the scratch space of ops */
    uint64_t peak;        /* the largest in_use since nf_reset_peak_memory */
    uint64_t reserved;    /* taken from the system, cached blocks included */
} nf_memory_stats;
NF_API nf_status nf_get_memory_stats(nf_ctx *c, nf_memory_stats *stats);
NF_API nf_status nf_reset_peak_memory(nf_ctx *c);

/* An event marks a point in a context's work. It may outlive the context. */
typedef struct nf_event nf_event;
NF_API nf_event *nf_event_new(nf_ctx *c);
NF_API void nf_event_free(nf_event *event);
NF_API nf_status nf_event_record(nf_ctx *c, nf_event *event);

/* Waits for both events, then gives the milliseconds of device time between them. */
NF_API nf_status nf_event_elapsed(nf_ctx *c, nf_event *start, nf_event *end, double *ms);

#endif
