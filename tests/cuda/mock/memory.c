/* The mock's memory and copies. */
#include "cuda/mock/internal.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HEADER_BYTES = 256, POOL_GRANULE = 32 << 20, MOST_DELAYED = 64 };

typedef enum { POOLED, PLAIN, PINNED, MANAGED, KINDS } kind;

typedef struct header {
    size_t bytes;
    kind kind;
    struct header *next_pinned;
} header;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const size_t card_bytes = (size_t)8 << 30;
static size_t used[KINDS], pool_reserved, scattered;
static int next_trim_ms;
static header *pinned;
static bool delaying;
static int delayed_count;
static struct {
    void *dst;
    const void *src;
    size_t bytes;
} delayed[MOST_DELAYED];

static size_t in_granules(size_t bytes) {
    return (bytes + POOL_GRANULE - 1) / POOL_GRANULE * POOL_GRANULE;
}

/* Managed memory does not count, as on a card until it is touched. */
static size_t available(void) {
    return card_bytes - pool_reserved - used[PLAIN];
}

void mock_scatter_pool(size_t bytes, int trim_ms) {
    scattered = bytes;
    next_trim_ms = trim_ms;
}

static cudaError_t take(void **data, size_t bytes, kind which) {
    pthread_mutex_lock(&lock);
    const size_t wanted = which == POOLED ? in_granules(used[POOLED] + bytes) : 0;
    size_t growth = wanted > pool_reserved ? wanted - pool_reserved : 0;
    if (which == POOLED) {
        growth += scattered;
        scattered = 0;
    }
    header *block = MAP_FAILED;
    if ((which == PLAIN ? bytes : growth) <= available())
        block = mmap(NULL, HEADER_BYTES + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                     -1, 0);
    if (block != MAP_FAILED) {
        *block = (header){bytes, which, pinned};
        if (which == PINNED)
            pinned = block;
        used[which] += bytes;
        pool_reserved += growth;
        *data = (char *)block + HEADER_BYTES;
        mock_count_objects(1);
    }
    pthread_mutex_unlock(&lock);
    return block == MAP_FAILED ? cudaErrorMemoryAllocation : cudaSuccess;
}

static cudaError_t give(void *data) {
    header *block = (header *)((char *)data - HEADER_BYTES);
    pthread_mutex_lock(&lock);
    used[block->kind] -= block->bytes;
    for (header **link = &pinned; *link; link = &(*link)->next_pinned)
        if (*link == block) {
            *link = block->next_pinned;
            break;
        }
    munmap(block, HEADER_BYTES + block->bytes);
    pthread_mutex_unlock(&lock);
    mock_count_objects(-1);
    return cudaSuccess;
}

MOCK(cudaMallocFromPoolAsync)(void **data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
    MAY_FAIL();
    mock_stream_check(stream);
    return take(data, bytes, POOLED);
}

MOCK(cudaMalloc)(void **data, size_t bytes) {
    MAY_FAIL();
    return take(data, bytes, PLAIN);
}

MOCK(cudaMallocManaged)(void **data, size_t bytes, unsigned flags) {
    MAY_FAIL();
    return take(data, bytes, MANAGED);
}

MOCK(cudaHostAlloc)(void **data, size_t bytes, unsigned flags) {
    MAY_FAIL();
    return take(data, bytes, PINNED);
}

MOCK(cudaFreeAsync)(void *data, cudaStream_t stream) {
    MAY_FAIL();
    mock_stream_check(stream);
    return give(data);
}

MOCK(cudaFree)(void *data) {
    MAY_FAIL();
    return give(data);
}

MOCK(cudaFreeHost)(void *data) {
    MAY_FAIL();
    return give(data);
}

MOCK(cudaMemGetInfo)(size_t *free_bytes, size_t *total) {
    MAY_FAIL();
    pthread_mutex_lock(&lock);
    *free_bytes = available();
    *total = card_bytes;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

MOCK(cudaMemPoolCreate)(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties) {
    MAY_FAIL();
    *pool = (cudaMemPool_t)&pool_reserved;
    return cudaSuccess;
}

MOCK(cudaMemPoolSetAttribute)(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    MAY_FAIL();
    return cudaSuccess;
}

MOCK(cudaMemPoolGetAttribute)(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value) {
    MAY_FAIL();
    pthread_mutex_lock(&lock);
    *(uint64_t *)value = attribute == cudaMemPoolAttrUsedMemCurrent ? used[POOLED] : pool_reserved;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

MOCK(cudaMemPoolTrimTo)(cudaMemPool_t pool, size_t keep) {
    MAY_FAIL();
    pthread_mutex_lock(&lock);
    pool_reserved = in_granules(used[POOLED]);
    usleep(1000 * next_trim_ms);
    next_trim_ms = 0;
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

#if CUDART_VERSION >= 13000
MOCK(cudaMemPrefetchAsync)(const void *data, size_t bytes, struct cudaMemLocation to, unsigned flags, cudaStream_t on) {
#else
MOCK(cudaMemPrefetchAsync)(const void *data, size_t bytes, int to, cudaStream_t on) {
#endif
    MAY_FAIL();
    mock_stream_check(on);
    return cudaSuccess;
}

void mock_finish_copies(void) {
    if (!delaying)
        return;
    for (int i = 0; i < delayed_count; i++)
        memmove(delayed[i].dst, delayed[i].src, delayed[i].bytes);
    delayed_count = 0;
}

void mock_delay_copies(bool on) {
    mock_finish_copies();
    delaying = on;
}

static bool is_pinned(const char *address) {
    for (const header *block = pinned; block; block = block->next_pinned)
        if (address > (const char *)block && address < (const char *)block + HEADER_BYTES + block->bytes)
            return true;
    return false;
}

MOCK(cudaMemcpyAsync)(void *dst, const void *src, size_t bytes, enum cudaMemcpyKind direction, cudaStream_t stream) {
    MAY_FAIL();
    mock_stream_check(stream);
    if (delaying && delayed_count < MOST_DELAYED && (is_pinned(dst) || is_pinned(src))) {
        delayed[delayed_count].dst = dst;
        delayed[delayed_count].src = src;
        delayed[delayed_count++].bytes = bytes;
        return cudaSuccess;
    }
    mock_finish_copies();
    memmove(dst, src, bytes);
    return cudaSuccess;
}

MOCK(cudaMemcpyPeerAsync)(void *dst, int to, const void *src, int from, size_t bytes, cudaStream_t stream) {
    MAY_FAIL();
    mock_stream_check(stream);
    memmove(dst, src, bytes);
    return cudaSuccess;
}

MOCK(cudaDeviceCanAccessPeer)(int *possible, int reader, int owner) {
    MAY_FAIL();
    *possible = 1;
    return cudaSuccess;
}

MOCK(cudaMemPoolSetAccess)(cudaMemPool_t pool, const struct cudaMemAccessDesc *accesses, size_t count) {
    MAY_FAIL();
    return cudaSuccess;
}

MOCK(cudaMemsetAsync)(void *data, int value, size_t bytes, cudaStream_t stream) {
    MAY_FAIL();
    mock_stream_check(stream);
    memset(data, value, bytes);
    return cudaSuccess;
}
