#include "weights.h"

#include "common/cli.h"
#include "llm/files.h"
#include "llm/stored.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* GPT2LMHeadModel saves its body under this prefix, and GPT2Model under none. */
#define PREFIX "transformer."

enum { TENSORS_PER_BLOCK = 12, OTHER_TENSORS = 5 };

/* A tensor as the file has it, and its place in the model. */
typedef struct {
    char name[64];
    int64_t dims[2];
    int rank;
    bool transposed; /* a Conv1D's weight is [in, out] */
    nf_tensor **place;
} entry;

typedef struct {
    entry *entries;
    int count;
    const char **names; /* these two are room for a value an entry */
    nf_tensor **tensors;
} listing;

static entry *list(listing *l, const char *stem, const char *ending, nf_tensor **place, int64_t rows, int64_t columns) {
    entry *e = &l->entries[l->count++];
    *e = (entry){.dims = {rows, columns}, .rank = columns ? 2 : 1, .place = place};
    snprintf(e->name, sizeof e->name, "%s.%s", stem, ending);
    return e;
}

/* `in` is 0 for a norm. */
static void list_layer(listing *l, int block, const char *name, affine *layer, int64_t in, int64_t out) {
    char stem[48];
    snprintf(stem, sizeof stem, PREFIX "h.%d.%s", block, name);
    list(l, stem, "weight", &layer->weight, in ? in : out, in ? out : 0)->transposed = in != 0;
    list(l, stem, "bias", &layer->bias, out, 0);
}

/* Call free_listing either way. */
static bool list_model(listing *l, gpt2 *model) {
    const gpt2_config *m = &model->config;
    const size_t most = (size_t)m->layers * TENSORS_PER_BLOCK + OTHER_TENSORS;
    *l = (listing){calloc(most, sizeof *l->entries), 0, calloc(most, sizeof *l->names),
                   calloc(most, sizeof *l->tensors)};
    if (!l->entries || !l->names || !l->tensors || !model->blocks) {
        complain("out of memory");
        return false;
    }
    list(l, PREFIX "wte", "weight", &model->tokens, m->vocabulary, m->width);
    list(l, PREFIX "wpe", "weight", &model->positions, m->positions, m->width);
    for (int i = 0; i < m->layers; i++) {
        gpt2_block *block = &model->blocks[i];
        list_layer(l, i, "ln_1", &block->attention_norm, 0, m->width);
        list_layer(l, i, "attn.c_attn", &block->qkv, m->width, 3 * m->width);
        list_layer(l, i, "attn.c_proj", &block->attention_out, m->width, m->width);
        list_layer(l, i, "ln_2", &block->mlp_norm, 0, m->width);
        list_layer(l, i, "mlp.c_fc", &block->up, m->width, m->hidden);
        list_layer(l, i, "mlp.c_proj", &block->down, m->hidden, m->width);
    }
    list(l, PREFIX "ln_f", "weight", &model->final_norm.weight, m->width, 0);
    list(l, PREFIX "ln_f", "bias", &model->final_norm.bias, m->width, 0);
    if (!m->tied)
        list(l, "lm_head", "weight", &model->head, m->vocabulary, m->width);
    return true;
}

static void free_listing(listing *l) {
    free(l->entries);
    free(l->names);
    free(l->tensors);
}

static const char *without_prefix(const char *name) {
    return strncmp(name, PREFIX, strlen(PREFIX)) == 0 ? name + strlen(PREFIX) : name;
}

/* The file's name for the tensor, or the bare one if it has none. Of two tied tensors, a file may keep either. */
static const char *find(const nf_archive *archive, const gpt2 *model, const entry *e) {
    const bool has_twin = model->config.tied && e->place == &model->tokens;
    const char *const names[] = {e->name, without_prefix(e->name), has_twin ? "lm_head.weight" : e->name};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (holds(archive, names[i]))
            return names[i];
    return without_prefix(e->name);
}

/* Stored attention masks and the heads of other tasks are passed over, but not a block. */
static bool check_depth(const nf_archive *archive, const char *folder, int64_t layers) {
    char name[64];
    snprintf(name, sizeof name, PREFIX "h.%" PRId64 ".ln_1.weight", layers);
    return !(holds(archive, name) || holds(archive, without_prefix(name))) ||
           complain("the weights in %s have more layers than config.json's \"n_layer\", %" PRId64, folder, layers);
}

bool weights_load(nf_ctx *c, gpt2 *model, const char *folder, nf_dtype dtype, bool trainable) {
    model->blocks = calloc((size_t)model->config.layers, sizeof *model->blocks);
    nf_archive *archive = nf_archive_open(c, folder);
    listing l = {0};
    bool ok = healthy(c) && list_model(&l, model) && check_depth(archive, folder, model->config.layers);
    for (int i = 0; ok && i < l.count; i++) {
        l.names[i] = find(archive, model, &l.entries[i]);
        ok = check_stored(archive, folder, l.names[i], l.entries[i].dims);
    }
    for (int i = 0; ok && i < l.count; i++) {
        nf_scope scope = nf_scope_begin(c);
        nf_tensor *t = nf_cast(c, nf_archive_get(c, archive, l.names[i]), dtype);
        if (l.entries[i].transposed)
            t = nf_contiguous(c, nf_transpose(c, t, 0, 1));
        *l.entries[i].place = nf_scope_end(c, scope, trainable ? nf_param(c, t) : t);
        ok = healthy(c);
    }
    if (model->config.tied)
        model->head = model->tokens;
    free_listing(&l);
    nf_archive_free(archive);
    return ok;
}

void weights_free(gpt2 *model) {
    free(model->blocks);
}

bool weights_save(nf_ctx *c, gpt2 *model, const char *folder) {
    const nf_save_opts opts = {.size = sizeof opts, .metadata = (const char *const[]){"format", "pt", NULL}};
    listing l;
    const bool listed = list_model(&l, model);
    nf_scope scope = nf_scope_begin(c);
    for (int i = 0; i < l.count; i++) {
        const entry *e = &l.entries[i];
        nf_tensor *t = nf_detach(c, *e->place);
        l.names[i] = e->name;
        l.tensors[i] = e->transposed ? nf_transpose(c, t, 0, 1) : t;
    }
    if (listed)
        nf_save_safetensors(c, path_in(folder, "model.safetensors").text, l.names, l.tensors, l.count, &opts);
    nf_scope_end(c, scope, NULL);
    free_listing(&l);
    return listed && healthy(c);
}

bool weights_optimize(nf_ctx *c, gpt2 *model, nf_optimizer *optimizer, double lr, double weight_decay) {
    listing l;
    const bool listed = list_model(&l, model);
    for (int rank = 1; listed && rank <= 2; rank++) {
        int count = 0;
        for (int i = 0; i < l.count; i++)
            if (l.entries[i].rank == rank)
                l.tensors[count++] = *l.entries[i].place;
        nf_optimizer_add_group(c, optimizer, l.tensors, count, lr, rank == 2 ? weight_decay : 0);
    }
    free_listing(&l);
    return listed && healthy(c);
}
