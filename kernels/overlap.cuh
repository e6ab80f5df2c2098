// On sm_90 and later a kernel may be started while the one before it still runs, which hides the microsecond or two
// that a launch leaves the card idle.
#pragma once
#include "types.cuh"

// Waits until the kernels before this one have ended and their writes can be seen, and lets the next one start. In a
// kernel launched with `starts_early`, every thread calls this before it first touches global memory.
DEVICE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
