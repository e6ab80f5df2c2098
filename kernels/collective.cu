// Stands before and after a round of collectives. It shows the host's watchdog how far the device has come, and turns a
// round that was given up, or another rank's bad index, into a fault here, so that no optimizer steps with its result.
#include "collective_params.h"
#include "fault.cuh"

#ifdef ENTRY_collective_mark
extern "C" __global__ void collective_mark(const nfi_collective_params params) {
    if (!params.faults) {
        params.marks->begun = params.round;
        return;
    }
    params.marks->ended = params.round;
    if (const i64 timeout = params.marks->lost)
        raise_fault(params.fault, params.lost_kind, timeout, 0);
    else if (*params.faults)
        raise_fault(params.fault, params.other_kind, 0, 0);
}
#endif
