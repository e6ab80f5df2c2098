#ifndef NFI_SMALL_GEMM_PARAMS_H
#define NFI_SMALL_GEMM_PARAMS_H

enum { NFI_SMALL_GEMM_THREADS = 256 };

/* `lines` are the rows of a, or the columns of b. */
typedef struct {
    const float *data;
    long long leading;
    int lines;
    int aligned; /* data and leading are multiples of 16 bytes */
} nfi_small_gemm_factor;

typedef struct {
    nfi_small_gemm_factor a, b;
    const float *bias; /* nullable */
    float *out;
    long long out_leading;
    int depth, accumulate;
} nfi_small_gemm_params;

#endif
