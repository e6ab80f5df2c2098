#include "llm/models/model.h"

#include "llm/base/object.h"
#include "llm/base/options.h"
#include "llm/models/layout.h"
#include "llm/models/weights.h"

#include <stdlib.h>
#include <string.h>

static bool read_options(nf_ctx *c, const nf_llm_model_opts *given, nf_llm_model_opts *o, nf_llm_error *error) {
    if (!nfi_llm_copy_options(o, sizeof *o, given, "nf_llm_model_opts", error))
        return false;
    const uint32_t random = o->flags & NF_LLM_RANDOM_WEIGHTS, ignore = o->flags & NF_LLM_IGNORE_ADAPTER;
    if (o->reserved || o->flags != (random ? NF_LLM_RANDOM_WEIGHTS : 0U) + (ignore ? NF_LLM_IGNORE_ADAPTER : 0U))
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "nf_llm_model_opts has an unknown flag, or sets `reserved`");
    if (!o->dtype)
        o->dtype = strstr(nf_ctx_device(c), "cuda") ? NF_BF16 : NF_F32;
    return o->dtype == NF_F32 || o->dtype == NF_BF16 || o->dtype == NF_F16 ||
           nfi_llm_fail(error, NF_ERR_DTYPE, "a model's dtype is f32, bf16 or f16, and not %s",
                        nf_dtype_name(o->dtype));
}

/* transformers would apply the adapter, so the base model alone would be a wrong result. */
static bool check_no_adapter(const char *folder, nf_llm_error *error) {
    const nfi_llm_path path = nfi_llm_path_in(folder, "adapter_config.json");
    return !nfi_llm_file_exists(path.text) ||
           nfi_llm_fail(error, NF_ERR_UNAVAILABLE,
                        "%s describes a LoRA adapter: keep it in a folder of its own, and give that as the adapter, "
                        "with the base model's folder as the model",
                        path.text);
}

static nf_tensor *upload(nf_ctx *c, const double *values, int64_t count, nf_dtype dtype) {
    nf_tensor *exact = nf_from_host(c, NF_F64, NF_DIMS(count), values, (size_t)count * sizeof *values);
    return nf_retain(nf_cast(c, exact, dtype));
}

static void upload_rope(nf_ctx *c, nf_llm_model *model, const nfi_llm_rope *rope, nfi_llm_rope_tables *tables) {
    const int64_t head_size = model->config.head_size;
    if (rope->rotary_dim == 0 || rope->base != 0)
        return;
    tables->frequencies = upload(c, rope->frequencies, rope->rotary_dim / 2, NF_F64);
    if (model->config.short_length)
        tables->long_frequencies = upload(c, rope->long_frequencies, rope->rotary_dim / 2, NF_F64);
    if (rope->rotary_dim == head_size || rope->amplitude == 1)
        return;
    double scales[NFI_LLM_MAX_HEAD_SIZE];
    for (int i = 0; i < head_size; i++)
        scales[i] = i < rope->rotary_dim ? rope->amplitude * rope->amplitude : 1;
    tables->query_scales = upload(c, scales, head_size, model->dtype);
}

bool nfi_llm_describe(nf_llm_model *model, const char *folder, uint32_t flags, nf_llm_error *error) {
    return ((flags & NF_LLM_IGNORE_ADAPTER) || check_no_adapter(folder, error)) &&
           nfi_llm_config_load(&model->config, folder, error) && nfi_llm_lay_out(model, error);
}

static bool load(nf_ctx *c, nf_llm_model *model, const char *folder, uint32_t flags, nf_llm_error *error) {
    if (!nfi_llm_describe(model, folder, flags, error) ||
        !nfi_llm_generation_config_load(&model->generation, folder, error) ||
        !(flags & NF_LLM_RANDOM_WEIGHTS ? nfi_llm_draw_weights(c, model, error)
                                        : nfi_llm_read_weights(c, model, folder, error)))
        return false;
    const nf_scope scope = nf_scope_begin(c);
    for (int i = 0; i < NFI_LLM_MAX_ROPES; i++)
        upload_rope(c, model, &model->config.ropes[i], &model->ropes[i]);
    nf_scope_end(c, scope, NULL);
    nf_sync(c);
    return nfi_llm_check(c, error);
}

nf_llm_model *nf_llm_model_load(nf_ctx *c, const char *folder, const nf_llm_model_opts *opts, nf_llm_error *error) {
    nf_llm_model_opts o;
    if (!nfi_llm_check(c, error) || !read_options(c, opts, &o, error) ||
        !(folder || nfi_llm_fail(error, NF_ERR_ARGUMENT, "the model's folder is NULL")))
        return NULL;
    nf_llm_model *model = nfi_llm_object_new(sizeof *model);
    if (!model) {
        nfi_llm_out_of_memory(error);
        return NULL;
    }
    model->dtype = o.dtype;
    if (load(c, model, folder, o.flags, error))
        return model;
    nf_llm_model_free(model);
    return NULL;
}

void nf_llm_model_free(nf_llm_model *model) {
    if (!nfi_object_end(model))
        return;
    for (const nfi_llm_stored *s = model->stored; s && s < model->stored + model->stored_count; s++) {
        if (s->first_row == 0)
            nf_release(*s->place);
        if (s->first_row == 0 && s->linear)
            nfi_quant_packed_free(&s->linear->packed);
    }
    for (int i = 0; i < NFI_LLM_MAX_ROPES; i++) {
        nf_release(model->ropes[i].frequencies);
        nf_release(model->ropes[i].long_frequencies);
        nf_release(model->ropes[i].query_scales);
    }
    free(model->blocks);
    free(model->stored);
    free(model->targets);
    free(model->target_names);
    nfi_llm_object_free(model);
}

const char *nf_llm_model_type(const nf_llm_model *model) {
    return nfi_object_is_live(model) ? model->config.type : "";
}

nf_dtype nf_llm_model_dtype(const nf_llm_model *model) {
    return nfi_object_is_live(model) ? model->dtype : 0;
}

int64_t nf_llm_model_vocabulary_size(const nf_llm_model *model) {
    return nfi_object_is_live(model) ? model->config.vocabulary : -1;
}

int64_t nf_llm_model_max_length(const nf_llm_model *model) {
    return nfi_object_is_live(model) ? model->config.positions : -1;
}

nf_kv_cache_opts nfi_llm_cache_opts(const nf_llm_model *model, int64_t sequences, int64_t max_length) {
    return (nf_kv_cache_opts){.size = sizeof(nf_kv_cache_opts),
                              .dtype = model->dtype,
                              .layers = model->config.layers,
                              .kv_heads = model->config.kv_heads,
                              .head_size = model->config.head_size,
                              .sequences = sequences,
                              .max_length = max_length};
}

void nfi_llm_make_trainable(nf_ctx *c, nf_llm_model *model) {
    for (const nfi_llm_stored *s = model->stored; s < model->stored + model->stored_count; s++) {
        nf_tensor *param = s->first_row == 0 ? nf_param(c, *s->place) : NULL;
        if (!param)
            continue;
        nf_release(*s->place);
        *s->place = nf_take(c, param);
    }
}

int nfi_llm_weights(const nf_llm_model *model, nf_tensor **weights, int capacity) {
    int count = 0;
    for (const nfi_llm_stored *s = model->stored; s < model->stored + model->stored_count; s++)
        if (s->first_row == 0 && count++ < capacity)
            weights[count - 1] = *s->place;
    return count;
}
