/* The host's monotonic clock. */
#ifndef NFI_BASE_CLOCK_H
#define NFI_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline int64_t nfi_clock_ns(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
