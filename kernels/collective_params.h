#ifndef NFI_COLLECTIVE_PARAMS_H
#define NFI_COLLECTIVE_PARAMS_H

/* In pinned host memory, so that a watchdog needs no call to CUDA, which a stuck device could hold up. */
typedef struct {
    long long begun, ended; /* the latest round of collectives that the device has come to, and has left behind */
    long long lost;         /* 0 until the host gives the collectives up, and then its timeout in milliseconds */
} nfi_collective_marks;

typedef struct {
    volatile nfi_collective_marks *marks;
    const int *faults; /* the sum over the ranks of their fault's kind; NULL at the beginning of a round */
    void *fault;
    long long round;
    int lost_kind, other_kind;
} nfi_collective_params;

#endif
