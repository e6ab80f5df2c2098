/* Ranges for Nsight. NVTX is all in its header, and loads the tool that NVTX_INJECTION64_PATH names. */
#include "profile/record.h"

#include <stdlib.h>

#ifdef NFI_WITH_NVTX
#include <nvtx3/nvToolsExt.h>

bool nfi_nvtx_attached(void) {
    const char *tool = secure_getenv("NVTX_INJECTION64_PATH");
    return tool && *tool;
}

/* NVTX starts itself on first use, in a way that is not safe between threads by C11's rules. */
static pthread_once_t started = PTHREAD_ONCE_INIT;
static bool enabled;

static void start(void) {
    enabled = nfi_nvtx_attached();
    if (enabled)
        nvtxInitialize(NULL);
}

static bool is_enabled(void) {
    pthread_once(&started, start);
    return enabled;
}

void nfi_nvtx_push(const char *name) {
    if (is_enabled())
        nvtxRangePushA(name);
}

void nfi_nvtx_pop(void) {
    if (is_enabled())
        nvtxRangePop();
}

uint64_t nfi_nvtx_start(const char *name) {
    return is_enabled() ? nvtxRangeStartA(name) : 0;
}

void nfi_nvtx_end(uint64_t id) {
    if (is_enabled())
        nvtxRangeEnd(id);
}
#else
bool nfi_nvtx_attached(void) {
    return false;
}

void nfi_nvtx_push(const char *name) {
    (void)name;
}

void nfi_nvtx_pop(void) {}

uint64_t nfi_nvtx_start(const char *name) {
    (void)name;
    return 0;
}

void nfi_nvtx_end(uint64_t id) {
    (void)id;
}
#endif
