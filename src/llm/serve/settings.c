#include "llm/serve/settings.h"

#include "llm/base/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE_TOKENS = 16, FEWEST_KEPT_PREFIXES = 64, MIB = 1 << 20 };

static const double GPU_POOL_SHARE = 0.85; /* of the free memory; the rest is for the steps' temporaries and graphs */
static const double LARGEST_GPU_BYTES = 0x1p39;
static const int64_t CPU_POOL_BYTES = INT64_C(2) << 30, MOST_BYTES = INT64_C(1) << 50;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static bool settle(const char *name, int64_t *value, int64_t fallback, int64_t most, nf_llm_error *error) {
    if (*value < 0 || *value > most)
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "%s is %" PRId64 ", but must be from 1 to %" PRId64, name, *value,
                            most);
    *value = *value ? *value : fallback;
    return true;
}

static bool settle_seconds(const char *name, double *value, double fallback, nf_llm_error *error) {
    if (!(*value >= 0))
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "%s must be a number of seconds above 0", name);
    *value = *value > 0 ? *value : fallback;
    return true;
}

static bool settle_numbers(nfi_serve_settings *s, const nf_llm_model *model, nf_llm_error *error) {
    nf_llm_server_opts *o = &s->opts;
    if (o->reserved)
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "reserved must be 0");
    if (o->port < NF_LLM_ANY_PORT || o->port > UINT16_MAX)
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "port is %d, but must be from 1 to 65535", o->port);
    o->port = o->port ? o->port : 8000;
    const int64_t host_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return settle("batch", &o->batch, s->on_gpu ? 128 : 16, 4096, error) &&
           settle("step_tokens", &o->step_tokens, s->on_gpu ? 4096 : 256, 1 << 16, error) &&
           settle("max_length", &o->max_length, 0, model->config.positions, error) &&
           settle("pool_bytes", &o->pool_bytes, 0, MOST_BYTES, error) &&
           settle("max_rank", &o->max_rank, 64, 1024, error) &&
           settle("adapter_bytes", &o->adapter_bytes, host_bytes / 4, MOST_BYTES, error) &&
           settle("max_queue", &o->max_queue, 256, 1 << 20, error) &&
           settle("max_connections", &o->max_connections, 512, 1 << 16, error) &&
           settle("max_body", &o->max_body, 0, 1 << 30, error) &&
           settle_seconds("client_timeout", &o->client_timeout, 30, error) &&
           settle_seconds("deadline", &o->deadline, INFINITY, error) &&
           settle_seconds("drain_timeout", &o->drain_timeout, 60, error);
}

static bool copy_strings(nf_llm_server_opts *o, const nf_llm_server_opts *given, nf_llm_error *error) {
    o->host = strdup(given->host ? given->host : "127.0.0.1");
    o->name = strdup(given->name ? given->name : "base");
    o->api_key = given->api_key ? strdup(given->api_key) : NULL;
    o->adapters = given->adapters ? strdup(given->adapters) : NULL;
    if (!o->host || !o->name || (given->api_key && !o->api_key) || (given->adapters && !o->adapters))
        return nfi_llm_out_of_memory(error);
    json_t *name = json_string(o->name);
    const bool named = json_string_length(name) > 0 && json_string_length(name) <= NAME_MAX;
    json_decref(name);
    return named || nfi_llm_fail(error, NF_ERR_ARGUMENT, "the model's name must be 1 to %d bytes of UTF-8", NAME_MAX);
}

/* A page must hold a line of any adapter, whose length is that of a layer's input or output. */
static void size_pages(nfi_serve_settings *s, const nf_llm_model *model, int64_t token_bytes) {
    const int64_t element = (int64_t)nf_dtype_size(model->dtype);
    s->page_tokens = PAGE_TOKENS;
    for (const nf_lora_target *t = model->targets; s->opts.adapters && t < model->targets + model->target_count; t++)
        while (s->page_tokens * token_bytes < (t->in > t->out ? t->in : t->out) * element)
            s->page_tokens *= 2;
    s->page_bytes = s->page_tokens * token_bytes;
}

/* What the longest sequences and the largest adapters would fill. */
static double useful_bytes(const nfi_serve_settings *s, const nf_llm_model *model, int64_t length) {
    double widths = 0;
    for (int i = 0; s->opts.adapters && i < model->target_count; i++)
        widths += (double)(model->targets[i].in + model->targets[i].out);
    const double adapter = 2 * widths * (double)s->opts.max_rank * (double)nf_dtype_size(model->dtype);
    const int64_t pages = length / s->page_tokens + 2;
    return (double)s->sequences * (double)pages * (double)s->page_bytes + (double)s->opts.batch * adapter;
}

static bool can_allocate(nf_ctx *c, double bytes) {
    nf_page_pool_free(nf_page_pool_new(c, (int64_t)(bytes / MIB) + 1, MIB));
    const bool allocated = nf_check(c) == NF_OK;
    if (nf_check(c) == NF_ERR_MEMORY)
        nf_clear_error(c);
    nf_trim_memory(c);
    return allocated;
}

/* Of up to `most` bytes, found to within a sixteenth by trying. That also obeys nf_set_memory_limit. */
static double largest_block(nf_ctx *c, double most) {
    const double first = fmin(most, LARGEST_GPU_BYTES);
    double bytes = first;
    while (bytes > MIB && !can_allocate(c, bytes))
        bytes /= 2;
    const double whole = bytes;
    for (int part = 2; whole < first && part <= 16; part *= 2)
        bytes += can_allocate(c, bytes + whole / part) ? whole / part : 0;
    return bytes;
}

static bool size_pool(nfi_serve_settings *s, nf_ctx *c, const nf_llm_model *model, nf_llm_error *error) {
    nf_llm_server_opts *o = &s->opts;
    const nf_kv_cache_opts shape = nfi_llm_cache_opts(model, 1, 1);
    size_pages(s, model, nf_kv_cache_token_bytes(&shape));
    s->sequences = o->batch + (o->batch > FEWEST_KEPT_PREFIXES ? o->batch : FEWEST_KEPT_PREFIXES);
    const int64_t wanted_length = o->max_length ? o->max_length : model->config.positions;
    if (o->pool_bytes == 0) {
        const double useful = useful_bytes(s, model, wanted_length);
        o->pool_bytes = (int64_t)(s->on_gpu ? GPU_POOL_SHARE * largest_block(c, useful / GPU_POOL_SHARE)
                                            : fmin(useful, (double)CPU_POOL_BYTES));
    }
    if (!nfi_llm_check(c, error))
        return false;
    s->pages = o->pool_bytes / s->page_bytes;
    const int64_t tokens = s->pages * s->page_tokens, needed = o->max_length ? o->max_length : s->page_tokens;
    if (tokens < needed)
        return nfi_llm_fail(error, NF_ERR_ARGUMENT,
                            "a pool of %" PRId64 " bytes holds %" PRId64 " tokens, and a sequence needs %" PRId64
                            "; make the pool larger%s",
                            o->pool_bytes, tokens, needed, o->max_length ? ", or max_length smaller" : "");
    o->max_length = smaller(wanted_length, tokens);
    o->step_tokens = smaller(o->step_tokens, o->max_length);
    if (o->max_body == 0) /* far more than a prompt that fits, and little enough to parse and tokenize quickly */
        o->max_body = smaller(MIB + 64 * o->max_length, 8 * MIB);
    return true;
}

bool nfi_serve_settings_init(nfi_serve_settings *s, nf_ctx *c, const nf_llm_model *model,
                             const nf_llm_server_opts *opts, nf_llm_error *error) {
    *s = (nfi_serve_settings){.on_gpu = strstr(nf_ctx_device(c), "cuda") != NULL};
    nf_llm_server_opts given;
    if (!nfi_llm_copy_options(&given, sizeof given, opts, "nf_llm_server_opts", error))
        return false;
    s->opts = given;
    return copy_strings(&s->opts, &given, error) && settle_numbers(s, model, error) && size_pool(s, c, model, error);
}

void nfi_serve_settings_free(nfi_serve_settings *s) {
    free((char *)s->opts.host);
    free((char *)s->opts.name);
    free((char *)s->opts.api_key);
    free((char *)s->opts.adapters);
}
