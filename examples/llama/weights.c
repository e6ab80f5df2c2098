#include "weights.h"

#include "common/cli.h"
#include "llm/stored.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* LlamaForCausalLM saves its body under this prefix, and LlamaModel under none. */
#define PREFIX "model."
#define HEAD "lm_head.weight"

enum { MAX_PARTS = 3, NAME_SIZE = 96, NO_LAYER = -1 };

/* One of the model's tensors, and the stored ones whose rows it holds in turn. A vector has no columns. */
typedef struct {
    nf_tensor **place;
    int64_t columns;
    struct {
        const char *stem;
        int64_t rows;
    } parts[MAX_PARTS];
} packing;

/* The model is gone through twice: to check the tensors, and then to read them. */
typedef struct {
    nf_ctx *c;
    nf_archive *archive;
    const char *folder, *prefix;
    nf_dtype dtype;
    bool reading;
    bool *used; /* for each of the archive's tensors */
} loader;

static void name_part(const loader *l, const llama *model, int layer, const char *stem, char *name) {
    if (layer == NO_LAYER)
        snprintf(name, NAME_SIZE, "%s%s.weight", strcmp(stem, "lm_head") == 0 ? "" : l->prefix, stem);
    else
        snprintf(name, NAME_SIZE, "%slayers.%d.%s.weight", l->prefix, layer, stem);
    /* Of two tied tensors, a file may keep either. */
    if (model->config.tied && strcmp(stem, "embed_tokens") == 0 && !holds(l->archive, name) && holds(l->archive, HEAD))
        snprintf(name, NAME_SIZE, HEAD);
}

static void mark_used(const loader *l, const char *name) {
    for (int i = 0; i < nf_archive_count(l->archive); i++)
        l->used[i] |= strcmp(nf_archive_name(l->archive, i), name) == 0;
}

static bool visit(const loader *l, const llama *model, int layer, const packing *p) {
    const nf_scope scope = nf_scope_begin(l->c);
    nf_tensor *parts[MAX_PARTS] = {0};
    int count = 0;
    bool ok = true;
    for (; ok && count < MAX_PARTS && p->parts[count].stem; count++) {
        char name[NAME_SIZE];
        name_part(l, model, layer, p->parts[count].stem, name);
        if (l->reading) {
            parts[count] = nf_cast(l->c, nf_archive_get(l->c, l->archive, name), l->dtype);
        } else {
            ok = check_stored(l->archive, l->folder, name, (int64_t[]){p->parts[count].rows, p->columns});
            mark_used(l, name);
        }
    }
    *p->place = nf_scope_end(l->c, scope, l->reading && count > 1 ? nf_concat(l->c, parts, count, 0) : parts[0]);
    return ok && healthy(l->c);
}

static bool visit_block(const loader *l, llama *model, int layer) {
    const llama_config *m = &model->config;
    const int64_t queries = m->heads * m->head_size, keys = m->kv_heads * m->head_size;
    llama_block *block = &model->blocks[layer];
    const packing packings[] = {
        {&block->attention_norm, 0, {{"input_layernorm", m->width}}},
        {&block->qkv,
         m->width,
         {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}}},
        {&block->attention_out, queries, {{"self_attn.o_proj", m->width}}},
        {&block->mlp_norm, 0, {{"post_attention_layernorm", m->width}}},
        {&block->gate_up, m->width, {{"mlp.gate_proj", m->hidden}, {"mlp.up_proj", m->hidden}}},
        {&block->down, m->hidden, {{"mlp.down_proj", m->width}}},
    };
    bool ok = true;
    for (size_t i = 0; ok && i < sizeof packings / sizeof *packings; i++)
        ok = visit(l, model, layer, &packings[i]);
    return ok;
}

static bool visit_model(const loader *l, llama *model) {
    const llama_config *m = &model->config;
    bool ok = visit(l, model, NO_LAYER, &(packing){&model->tokens, m->width, {{"embed_tokens", m->vocabulary}}});
    for (int layer = 0; ok && layer < m->layers; layer++)
        ok = visit_block(l, model, layer);
    /* As in transformers, a head that is stored beside the table is used even if the two should be tied. */
    const bool has_head = !m->tied || holds(l->archive, HEAD);
    model->head = model->tokens;
    return ok && visit(l, model, NO_LAYER, &(packing){&model->final_norm, 0, {{"norm", m->width}}}) &&
           (!has_head || visit(l, model, NO_LAYER, &(packing){&model->head, m->width, {{"lm_head", m->vocabulary}}}));
}

/* A bias, a norm of the keys or one more layer would change the logits. Old files store RoPE's frequencies. */
static bool check_unused(const loader *l) {
    for (int i = 0; i < nf_archive_count(l->archive); i++) {
        const char *name = nf_archive_name(l->archive, i);
        if (!l->used[i] && !strstr(name, "rotary_emb.inv_freq"))
            return complain("the weights in %s have %s, for which the model in config.json has no place", l->folder,
                            name);
    }
    return true;
}

bool llama_load(nf_ctx *c, llama *model, const llama_config *config, const char *folder, nf_dtype dtype) {
    if (!llama_init(c, model, config))
        return false;
    loader l = {.c = c, .archive = nf_archive_open(c, folder), .folder = folder, .dtype = dtype};
    if (!healthy(c))
        return false;
    l.prefix = holds(l.archive, "norm.weight") ? "" : PREFIX;
    l.used = calloc((size_t)nf_archive_count(l.archive) + 1, sizeof *l.used);
    bool ok = l.used ? visit_model(&l, model) && check_unused(&l) : complain("out of memory");
    l.reading = true;
    ok = ok && visit_model(&l, model);
    free(l.used);
    nf_archive_free(l.archive);
    return ok;
}
