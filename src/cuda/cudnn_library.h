/* The part of cuDNN's descriptor API that convolution uses, which versions 8 and 9 share. It is declared here so that
 * the build needs no header of cuDNN. Handles and descriptors are pointers, enums are ints, and a status of 0 is
 * success. */
#ifndef NFI_CUDA_CUDNN_LIBRARY_H
#define NFI_CUDA_CUDNN_LIBRARY_H

#include <stddef.h>

enum { NFI_CUDNN_FLOAT = 0, NFI_CUDNN_DOUBLE = 1, NFI_CUDNN_HALF = 2, NFI_CUDNN_BFLOAT16 = 9 };
enum { NFI_CUDNN_NCHW = 0, NFI_CUDNN_NHWC = 1 };
enum { NFI_CUDNN_CROSS_CORRELATION = 1 };
enum { NFI_CUDNN_DEFAULT_MATH = 0 /* allows TF32 */, NFI_CUDNN_TENSOR_OP_MATH = 1, NFI_CUDNN_FMA_MATH = 3 };

typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): the layout is cuDNN's */
    int algorithm, status;
    float time;
    size_t memory;
    int determinism, math, reserved[3];
} nfi_cudnn_candidate;

/* The forward pass and the two backward ones each take two operands, a and b, and write a third. */
typedef struct {
    int (*rank)(void *handle, void *a, void *b, void *convolution, void *out, int capacity, int *count,
                nfi_cudnn_candidate *candidates);
    int (*workspace_size)(void *handle, void *a, void *b, void *convolution, void *out, int algorithm, size_t *bytes);
    int (*run)(void *handle, const void *alpha, void *a, const void *a_data, void *b, const void *b_data,
               void *convolution, int algorithm, void *workspace, size_t bytes, const void *beta, void *out,
               void *out_data);
} nfi_cudnn_pass;

typedef struct {
    size_t (*version)(void);
    const char *(*describe_status)(int status);
    int (*create)(void **handle);
    int (*set_stream)(void *handle, void *stream);
    int (*create_tensor)(void **tensor);
    int (*create_filter)(void **filter);
    int (*create_convolution)(void **convolution);
    int (*set_tensor)(void *tensor, int format, int type, int n, int c, int h, int w);
    int (*set_filter)(void *filter, int type, int format, int k, int c, int h, int w);
    int (*set_convolution)(void *convolution, int pad_h, int pad_w, int stride_h, int stride_w, int dilation_h,
                           int dilation_w, int mode, int compute_type);
    int (*set_groups)(void *convolution, int groups);
    int (*set_math)(void *convolution, int math);
    nfi_cudnn_pass forward;         /* x, weight -> y */
    nfi_cudnn_pass backward_data;   /* weight, y -> x */
    nfi_cudnn_pass backward_filter; /* x, y -> weight */
} nfi_cudnn_library;

/* Opens cuDNN on first use. NULL, which is logged once, if it is missing, broken or turned off by NF_CUDNN=none. */
const nfi_cudnn_library *nfi_cudnn_open(void);

#endif
