/* The argument of the portable and mma.sync attention kernels, in either direction. */
#ifndef NFI_ATTENTION_PARAMS_H
#define NFI_ATTENTION_PARAMS_H

/* A tensor of four axes and its strides, in elements. */
typedef struct {
    void *data;
    long long batch, head, row, column;
} nfi_attention_operand;

typedef struct {
    nfi_attention_operand q, k, v, mask, o, d_o, dq, dk, dv;
    void *lse;      /* [batch, heads, queries] */
    void *delta;    /* the same shape: each row's sum of do * o */
    void *dscores;  /* nullable; zeroed beforehand, since hidden tiles are never visited */
    float *dq_sums; /* where the mma.sync kernel adds up dq */
    const int *kv_lengths;
    const void *random_key;
    void *fault;
    long long queries, keys;
    double scale, keep_scale;
    /* The same two for f32 arithmetic, as operands that take no register. */
    float narrow_scale, narrow_keep_scale;
    unsigned drop_threshold;
    unsigned batches, heads, kv_heads, group;
    unsigned heads_together; /* how many heads' blocks are interleaved in the grid */
    unsigned dq_copies;      /* of dq_sums, where the order of the additions is fixed */
    int head_size, causal, cache, fault_kind;
} nfi_attention_params;

#endif
