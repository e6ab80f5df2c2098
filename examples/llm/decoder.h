/* Running one sequence through any language model. The cache, the next token and the draws stay on the device, so that
 * each new token is one launch of one graph. Errors are left in the context. */
#ifndef EXAMPLES_LLM_DECODER_H
#define EXAMPLES_LLM_DECODER_H

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

typedef struct {
    const void *weights;
    nf_kv_cache_opts cache; /* its max_length is the most tokens that the sequence will have */
    /* [rows, width]: the last layer's results for ids [rows], which are the rows of the cache's current step. */
    nf_tensor *(*features)(nf_ctx *c, const void *weights, nf_kv_cache *cache, nf_tensor *ids);
    /* [rows, vocabulary], from any rows of those. */
    nf_tensor *(*logits)(nf_ctx *c, const void *weights, nf_tensor *features);
} language_model;

/* As nf_sample_tokens takes them. */
typedef struct {
    double temperature;
    int64_t top_k;
    double top_p;
} sampler;

/* Set the first three, and zero the rest. */
typedef struct {
    nf_ctx *c;
    language_model model;
    sampler sampler;
    nf_kv_cache *cache;
    nf_tensor *token;  /* NF_I32 [1]: the draw that follows the tokens so far */
    nf_tensor *logits; /* [1, vocabulary], which the graph writes */
    nf_graph *graph;
} decoder;

/* The current scope must outlast the decoder. Call decoder_free whether or not this succeeds. */
void decoder_init(decoder *d);
void decoder_free(decoder *d);

/* Appends tokens and draws the next. Returns the logits after each of them, or only the last's. */
nf_tensor *decoder_feed(decoder *d, const int32_t *ids, int64_t count, bool last_only);

/* Appends the last draw, and draws again. Lends the logits until the next call. */
nf_tensor *decoder_step(decoder *d);

/* The work of the graph, for the cache's current step. */
nf_tensor *decoder_queue(const decoder *d);

#endif
