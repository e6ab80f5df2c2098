/* Copies between GPUs. */
#include "base/log.h"
#include "cuda/runtime.h"

/* A pool's memory is opened to a peer by the pool, and other memory by the reader's context, which is current. */
static cudaError_t open_memory(const nfi_cuda_device *owner, int reader) {
    const struct cudaMemAccessDesc access = {.location = {.type = cudaMemLocationTypeDevice, .id = reader},
                                             .flags = cudaMemAccessFlagsProtReadWrite};
    const cudaError_t result =
        owner->pool ? cudaMemPoolSetAccess(owner->pool, &access, 1) : cudaDeviceEnablePeerAccess(owner->index, 0);
    return result == cudaErrorPeerAccessAlreadyEnabled ? cudaSuccess : result;
}

/* Tried once for each pair. Where it fails the copy still works, since CUDA then takes it through the host. */
static void offer_access(nfi_cuda_device *owner, const nfi_cuda_device *reader) {
    const uint64_t bit = (uint64_t)1 << reader->index % 64;
    if (owner->index == reader->index || atomic_fetch_or(&owner->peers, bit) & bit)
        return;
    int possible = 0;
    const bool direct = cudaDeviceCanAccessPeer(&possible, reader->index, owner->index) == cudaSuccess && possible &&
                        open_memory(owner, reader->index) == cudaSuccess;
    (void)cudaGetLastError();
    nfi_log(direct ? NF_LOG_INFO : NF_LOG_WARN, "copies from %s to %s go %s", owner->base.id, reader->base.id,
            direct ? "peer to peer" : "through the host, since neither can reach the other's memory");
}

static cudaError_t copy(nfi_cuda_queue *queue, void *dst, nfi_cuda_device *peer, const void *src, size_t bytes) {
    const nfi_cuda_device *device = nfi_cuda_device_of(queue);
    offer_access(peer, device);
    return cudaMemcpyPeerAsync(dst, device->index, src, peer->index, bytes, queue->stream);
}

nf_status nfi_cuda_copy_from_peer(nfi_queue *base, void *dst, nfi_device *peer, const void *src, size_t bytes,
                                  nfi_error *error) {
    NFI_CUDA_RETURN((nfi_cuda_device *)base->device,
                    copy((nfi_cuda_queue *)base, dst, (nfi_cuda_device *)peer, src, bytes), "copying from another GPU",
                    error);
}
