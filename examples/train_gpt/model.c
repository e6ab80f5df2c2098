#include "model.h"

#include <math.h>
#include <stdlib.h>

static const double INIT_STD = 0.02, WEIGHT_DECAY = 0.1, NORM_EPS = 1e-5;

/* The parameters in the order made, split by whether they decay. */
typedef struct {
    nf_tensor **matrices, **vectors;
    int matrix_count, vector_count;
    int64_t elements;
} parameters;

static nf_tensor *new_matrix(nf_ctx *c, parameters *all, int64_t rows, int64_t columns, double std) {
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *matrix = nf_param(c, nf_normal(c, NF_F32, NF_DIMS(rows, columns), 0, std));
    all->elements += rows * columns;
    return all->matrices[all->matrix_count++] = nf_scope_end(c, scope, matrix);
}

static nf_tensor *new_vector(nf_ctx *c, parameters *all, int64_t length, double value) {
    all->elements += length;
    return all->vectors[all->vector_count++] = nf_param(c, nf_full(c, NF_F32, NF_DIMS(length), value));
}

static layer new_linear(nf_ctx *c, parameters *all, int64_t in, int64_t out, double std) {
    nf_tensor *weight = new_matrix(c, all, out, in, std);
    return (layer){weight, new_vector(c, all, out, 0)};
}

static layer new_norm(nf_ctx *c, parameters *all, int64_t width) {
    nf_tensor *weight = new_vector(c, all, width, 1);
    return (layer){weight, new_vector(c, all, width, 0)};
}

static void init_weights(nf_ctx *c, model *m, parameters *all, const options *o) {
    int64_t width = o->width;
    double branch_std = INIT_STD / sqrt(2.0 * (double)o->layers); /* so that depth does not inflate the residual */
    /* Rows of length 1. Shorter ones are drowned by the first updates, and the loss stalls at the bytes' frequencies.
     */
    double embedding_std = 1 / sqrt((double)width);
    m->tokens = new_matrix(c, all, VOCABULARY, width, embedding_std);
    m->positions = new_matrix(c, all, o->context, width, embedding_std / 2);
    for (block *b = m->blocks; b < m->blocks + m->layers; b++) {
        b->attention_norm = new_norm(c, all, width);
        b->qkv = new_linear(c, all, width, 3 * width, INIT_STD);
        b->projection = new_linear(c, all, width, width, branch_std);
        b->mlp_norm = new_norm(c, all, width);
        b->up = new_linear(c, all, width, 4 * width, INIT_STD);
        b->down = new_linear(c, all, 4 * width, width, branch_std);
    }
    m->final_norm = new_norm(c, all, width);
    m->head = new_linear(c, all, width, VOCABULARY, INIT_STD);
}

bool model_init(nf_ctx *c, model *m, const options *o) {
    size_t capacity = ((size_t)o->layers + 1) * sizeof(block) / sizeof(nf_tensor *);
    parameters all = {.matrices = calloc(capacity, sizeof(nf_tensor *)),
                      .vectors = calloc(capacity, sizeof(nf_tensor *))};
    *m = (model){.layers = o->layers, .heads = o->heads, .blocks = calloc((size_t)o->layers, sizeof(block))};
    bool allocated = all.matrices && all.vectors && m->blocks;
    if (allocated) {
        init_weights(c, m, &all, o);
        m->parameter_count = all.elements;
        m->optimizer = nf_adamw_new(c, 0.9, 0.95, 1e-8);
        nf_optimizer_add_group(c, m->optimizer, all.matrices, all.matrix_count, o->lr, WEIGHT_DECAY);
        nf_optimizer_add_group(c, m->optimizer, all.vectors, all.vector_count, o->lr, 0);
    }
    free(all.matrices);
    free(all.vectors);
    return allocated;
}

void model_free(model *m) {
    nf_optimizer_free(m->optimizer);
    free(m->blocks);
}

static nf_tensor *linear(nf_ctx *c, const layer *l, nf_tensor *x) {
    return nf_linear(c, x, l->weight, l->bias);
}

static nf_tensor *drop(nf_ctx *c, nf_tensor *x, double dropout) {
    return dropout > 0 ? nf_dropout(c, x, dropout) : x;
}

/* Adds a branch to the residual stream, and returns the stream's norm. */
static nf_tensor *add_and_norm(nf_ctx *c, const layer *norm, nf_tensor *branch, nf_tensor **stream) {
    return nf_add_layer_norm(c, branch, *stream, norm->weight, norm->bias, NORM_EPS, stream);
}

static nf_tensor *attend(nf_ctx *c, const block *b, nf_tensor *x, int64_t heads, double dropout) {
    nf_scope scope = nf_scope_begin(c);
    int64_t batch = nf_dim(x, 0), length = nf_dim(x, 1);

    /* q, k and v are views of one product, which attention reads in place. */
    nf_tensor *packed = nf_reshape(c, linear(c, &b->qkv, x), NF_DIMS(batch, length, 3 * heads, -1));
    packed = nf_transpose(c, packed, 1, 2);
    nf_tensor *q = nf_slice(c, packed, 1, 0, heads, 1);
    nf_tensor *k = nf_slice(c, packed, 1, heads, 2 * heads, 1);
    nf_tensor *v = nf_slice(c, packed, 1, 2 * heads, 3 * heads, 1);

    nf_attention_opts opts = {.size = sizeof opts, .flags = NF_ATTN_CAUSAL, .dropout = dropout};
    nf_tensor *mixed = nf_transpose(c, nf_attention(c, q, k, v, &opts), 1, 2);
    nf_tensor *y = linear(c, &b->projection, nf_reshape(c, mixed, NF_DIMS(batch, length, -1)));
    return nf_scope_end(c, scope, drop(c, y, dropout));
}

static nf_tensor *mlp(nf_ctx *c, const block *b, nf_tensor *x, double dropout) {
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *hidden = nf_linear_gelu(c, x, b->up.weight, b->up.bias, NF_GELU_TANH);
    return nf_scope_end(c, scope, drop(c, linear(c, &b->down, hidden), dropout));
}

nf_tensor *model_logits(nf_ctx *c, const model *m, nf_tensor *ids, double dropout) {
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *stream = drop(c, nf_add(c, nf_embedding(c, m->tokens, ids), m->positions), dropout);
    const layer *first_norm = &m->blocks[0].attention_norm;
    nf_tensor *x = nf_layer_norm(c, stream, first_norm->weight, first_norm->bias, NORM_EPS);
    for (int64_t i = 0; i < m->layers; i++) {
        const block *b = &m->blocks[i];
        const layer *next_norm = i + 1 < m->layers ? &b[1].attention_norm : &m->final_norm;
        x = add_and_norm(c, &b->mlp_norm, attend(c, b, x, m->heads, dropout), &stream);
        x = add_and_norm(c, next_norm, mlp(c, b, x, dropout), &stream);
    }
    return nf_scope_end(c, scope, linear(c, &m->head, x));
}
