/* Pooling and the patches of a convolution, of dense images [planes, height, width, lanes]. */
#ifndef NFI_WINDOW_PARAMS_H
#define NFI_WINDOW_PARAMS_H

enum { NFI_WINDOW_THREADS = 256 };

typedef struct {
    void *x,
        *y; /* or their gradients; for a convolution, y is the patches, [groups, positions, taps, lanes / groups] */
    void *winners;
    long long items; /* vectors to write */
    long long x_size[2], y_size[2], lanes;
    long long first, positions; /* the range of y's pixels, over all its planes, that has patches */
    int size[2], stride[2], padding[2], dilation[2];
    int groups, divisor, exclude_padding;
} nfi_window_params;

#endif
