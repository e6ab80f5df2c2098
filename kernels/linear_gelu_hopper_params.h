/* The argument of the Hopper linear + GELU kernel. */
#ifndef NFI_LINEAR_GELU_HOPPER_PARAMS_H
#define NFI_LINEAR_GELU_HOPPER_PARAMS_H

#include "hopper_params.h"

/* A second slot costs the ring a stage, and gains more by letting a store leave while the next is worked out. */
enum { NFI_LINEAR_OUTBOX_SLOTS = 2 };

typedef struct {
    nfi_tensor_map x, weight, y, pre;
    const void *bias; /* nullable; aligned to 4 bytes */
    int columns, k_steps;
    unsigned row_tiles, column_tiles; /* a row tile is a whole cluster's */
    unsigned band;                    /* row tiles that are taken across the columns together */
} nfi_hopper_linear_gelu;

#endif
