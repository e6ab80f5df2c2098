#include "decoder.h"

#include "common/cli.h"

static nf_tensor *run_next(void *user) {
    const decoder *d = user;
    return nf_cast(d->c, gpt2_logits(d->c, d->model, &d->next), NF_F32);
}

void decoder_init(decoder *d, nf_ctx *c, const gpt2 *model, int64_t capacity) {
    *d = (decoder){.c = c, .model = model, .cache = gpt2_new_cache(c, model, capacity)};
    d->next = (gpt2_input){.ids = nf_zeros(c, NF_I32, NF_DIMS(1, 1)),
                           .positions = nf_zeros(c, NF_I32, NF_DIMS(1)),
                           .cache = d->cache,
                           .cached = nf_zeros(c, NF_I32, NF_DIMS(1))};
    d->step = (training_step){.queue = run_next, .user = d, .no_graph = !on_gpu(c)};
}

void decoder_free(decoder *d) {
    step_free(&d->step);
}

static nf_tensor *feed_one(decoder *d, int32_t id) {
    const int32_t position = (int32_t)d->length, cached = position + 1;
    nf_write(d->c, d->next.ids, &id, sizeof id);
    nf_write(d->c, d->next.positions, &position, sizeof position);
    nf_write(d->c, d->next.cached, &cached, sizeof cached);
    return step_run(d->c, &d->step);
}

static nf_tensor *feed_many(const decoder *d, const int32_t *ids, int64_t count, bool last_only) {
    nf_ctx *c = d->c;
    const double end = (double)(d->length + count);
    const gpt2_input input = {.ids = nf_from_host(c, NF_I32, NF_DIMS(1, count), ids, (size_t)count * sizeof *ids),
                              .positions = nf_arange(c, NF_I32, (double)d->length, end, 1),
                              .cache = d->cache,
                              .cached = nf_full(c, NF_I32, NF_DIMS(1), end),
                              .last_only = last_only};
    return nf_cast(c, gpt2_logits(c, d->model, &input), NF_F32);
}

void decoder_feed(decoder *d, const int32_t *ids, int64_t count, bool last_only, float *logits) {
    nf_scope scope = nf_scope_begin(d->c);
    nf_tensor *result = count == 1 ? feed_one(d, ids[0]) : feed_many(d, ids, count, last_only);
    nf_read(d->c, result, logits, (size_t)((last_only ? 1 : count) * d->model->config.vocabulary) * sizeof *logits);
    nf_scope_end(d->c, scope, NULL);
    d->length += count;
}
