#ifndef NFI_RECURRENT_PARAMS_H
#define NFI_RECURRENT_PARAMS_H

enum { NFI_CELL_THREADS = 256 };

/* The pointers are those of nfi_cell_step in src/core/recurrence.h. */
typedef struct {
    const int *lengths;
    const void *product, *input, *dy;
    void *saved, *h_before, *h_after, *memory_before, *memory_after, *y, *dinput, *dhidden, *dh, *dc;
    void *fault;
    long long step, steps, batch, width, trace_stride;
    int fault_kind;
} nfi_cell_params;

#endif
