#include "decoder.h"

/* A longer prompt goes through in parts, which bounds its temporaries. */
enum { PAGE_TOKENS = 16, MOST_ROWS = 2048 };

/* Every row is of sequence 0. */
static const int32_t sequences[MOST_ROWS];

void decoder_init(decoder *d) {
    const nf_kv_cache_opts *shape = &d->model.cache;
    nf_page_pool *pool = nf_page_pool_new(d->c, (shape->max_length + PAGE_TOKENS - 1) / PAGE_TOKENS,
                                          PAGE_TOKENS * nf_kv_cache_token_bytes(shape));
    d->cache = nf_kv_cache_new(d->c, pool, shape);
    nf_page_pool_free(pool); /* the cache holds it */
    d->token = nf_zeros(d->c, NF_I32, NF_DIMS(1));
}

void decoder_free(decoder *d) {
    nf_graph_free(d->graph);
    nf_release(d->logits);
    nf_kv_cache_free(d->cache);
}

static nf_tensor *last_row(nf_ctx *c, nf_tensor *x) {
    return nf_slice(c, x, 0, -1, INT64_MAX, 1);
}

static void draw(const decoder *d, nf_tensor *logits) {
    const nf_sample_opts opts = {.size = sizeof opts, .top_k = d->sampler.top_k, .top_p = d->sampler.top_p};
    nf_assign(d->c, d->token, nf_sample_tokens(d->c, logits, d->sampler.temperature, &opts));
}

nf_tensor *decoder_feed(decoder *d, const int32_t *ids, int64_t count, bool last_only) {
    nf_ctx *c = d->c;
    const language_model *m = &d->model;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *features = NULL;
    for (int64_t first = 0; first < count; first += MOST_ROWS) {
        const int64_t rows = count - first < MOST_ROWS ? count - first : MOST_ROWS;
        nf_kv_cache_advance(c, d->cache, sequences, rows);
        nf_tensor *part = nf_from_host(c, NF_I32, NF_DIMS(rows), ids + first, (size_t)rows * sizeof *ids);
        part = m->features(c, m->weights, d->cache, part);
        features = features && !last_only ? nf_concat(c, (nf_tensor *[]){features, part}, 2, 0) : part;
    }
    nf_tensor *logits = m->logits(c, m->weights, last_only ? last_row(c, features) : features);
    draw(d, last_row(c, logits));
    return nf_scope_end(c, scope, logits);
}

nf_tensor *decoder_queue(const decoder *d) {
    const language_model *m = &d->model;
    const nf_scope scope = nf_scope_begin(d->c);
    nf_tensor *logits = m->logits(d->c, m->weights, m->features(d->c, m->weights, d->cache, d->token));
    draw(d, logits);
    return nf_scope_end(d->c, scope, logits);
}

nf_tensor *decoder_step(decoder *d) {
    nf_ctx *c = d->c;
    if (!d->graph && nf_capture_begin(c, 0) == NF_OK) {
        nf_release(d->logits);
        d->logits = nf_take(c, decoder_queue(d));
        d->graph = nf_capture_end(c);
    }
    nf_kv_cache_advance(c, d->cache, sequences, 1);
    nf_graph_launch(c, d->graph);
    return d->logits;
}
