/* Setting a run up, and ending it. */
#include "llm/base/object.h"
#include "llm/base/options.h"
#include "llm/finetune/checkpoint.h"
#include "llm/finetune/parameters.h"
#include "llm/finetune/rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_ROWS = 1 << 20, MOST_RANK = 4096, MOST_WARM_UP_STEPS = 100 };

static const double WEIGHT_DECAY = 0.01, MAX_GRAD_NORM = 1;

static const char *fault_of(const nf_llm_trainer_opts *o) {
    if (o->dtype && o->dtype != NF_F32 && o->dtype != NF_BF16 && o->dtype != NF_F16)
        return "dtype must be NF_F32, NF_BF16 or NF_F16";
    if (o->fp8 && o->dtype == NF_F32)
        return "fp8 goes with the dtype bf16 or f16, and not with f32";
    if (o->steps < 0 || o->steps > INT32_MAX || o->batch < 0 || o->batch > MOST_ROWS)
        return "steps must be from 0 to 2^31 - 1, and batch from 0 to 2^20";
    if (!(isfinite(o->lr) && o->lr >= 0 && isfinite(o->lora_alpha) && o->lora_alpha >= 0))
        return "lr and lora_alpha must be finite, and not negative";
    if (o->lora_rank < 0 || o->lora_rank > MOST_RANK || !(o->lora_dropout >= 0 && o->lora_dropout < 1))
        return "lora_rank must be from 0 to 4096, and lora_dropout from 0 to below 1";
    if (!o->lora_rank && (o->lora_alpha != 0 || o->lora_dropout != 0 || o->lora_targets))
        return "the options of LoRA need a lora_rank";
    for (int i = 0; i < NFI_LLM_COUNT(o->reserved); i++)
        if (o->reserved[i])
            return "reserved must be zeros";
    return NULL;
}

static bool read_options(nf_llm_trainer *t, const nf_llm_trainer_opts *opts, nf_llm_error *error) {
    nf_llm_trainer_opts *o = &t->opts;
    if (!nfi_llm_copy_options(o, sizeof *o, opts, "nf_llm_trainer_opts", error))
        return false;
    if (fault_of(o))
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "llm_trainer_new: %s", fault_of(o));
    const bool on_gpu = strstr(nf_ctx_device(t->c), "cuda");
    o->dtype = o->dtype ? o->dtype : on_gpu || o->fp8 ? NF_BF16 : NF_F32;
    o->steps = o->steps ? o->steps : 100;
    o->batch = o->batch ? o->batch : on_gpu ? 8 : 2;
    o->lr = o->lr > 0 ? o->lr : o->lora_rank ? 2e-4 : 5e-5;
    o->lora_alpha = o->lora_alpha > 0 ? o->lora_alpha : 2 * (double)o->lora_rank;
    o->lora_targets = o->lora_targets ? o->lora_targets : "all-linear";
    if (o->fp8) /* a card that lacks it is refused before the model is loaded */
        nf_set_fp8(t->c, nf_set_fp8(t->c, NF_FP8_WIDE));
    return nfi_llm_check(t->c, error);
}

/* Weights that are trained are f32, in which small updates are not lost. A frozen base needs only the products' dtype.
 */
static bool load_model(nf_llm_trainer *t, const char *folder, nf_llm_error *error) {
    const bool lora = t->opts.lora_rank > 0;
    const nf_llm_model_opts opts = {.size = sizeof opts,
                                    .flags = t->opts.random_weights ? NF_LLM_RANDOM_WEIGHTS : 0,
                                    .dtype = lora ? t->opts.dtype : NF_F32};
    nf_seed(t->c, t->opts.seed);
    t->model = nf_llm_model_load(t->c, folder, &opts, error);
    if (!t->model)
        return false;
    if (t->dataset->context > t->model->config.positions || t->dataset->vocabulary != t->model->config.vocabulary)
        return nfi_llm_fail(error, NF_ERR_ARGUMENT, "the dataset was read for another model than that of %s", folder);
    if (!lora && t->model->config.quantization.method)
        return nfi_llm_fail(error, NF_ERR_ARGUMENT,
                            "the weights in %s are quantised, and cannot be trained: give a LoRA rank", folder);
    t->parameters = nf_module_new(t->c);
    if (!lora)
        nfi_add_model_parameters(t->c, t->parameters, t->model);
    return (!lora || nfi_adapter_init(t->c, &t->adapter, t->model, &t->opts, t->parameters, error)) &&
           nfi_llm_check(t->c, error) &&
           nfi_result_init(&t->result, folder, t->model, lora ? &t->adapter : NULL, error);
}

static void make_optimizer(nf_llm_trainer *t) {
    nf_ctx *c = t->c;
    const int64_t warm_up = MAX(1, MIN(t->opts.steps / 10, MOST_WARM_UP_STEPS));
    const nf_schedule_opts schedule = {.size = sizeof schedule,
                                       .decay = NF_DECAY_LINEAR,
                                       .warmup_steps = warm_up,
                                       .decay_steps = MAX(1, t->opts.steps - warm_up)};
    t->parameter_count = nf_module_numel(c, t->parameters, NF_STATE_PARAMS);
    t->optimizer = nf_adamw_new(c, 0.9, 0.999, 1e-8);
    nf_optimizer_add_module(c, t->optimizer, t->parameters, NF_STATE_MATRICES, t->opts.lr, WEIGHT_DECAY);
    if (!t->adapter.rank)
        nf_optimizer_add_module(c, t->optimizer, t->parameters, NF_STATE_VECTORS, t->opts.lr, 0);
    nf_optimizer_set_schedule(c, t->optimizer, &schedule);
    nf_optimizer_set_max_grad_norm(c, t->optimizer, MAX_GRAD_NORM);
    if (t->opts.dtype == NF_F16)
        nf_optimizer_set_loss_scale(c, t->optimizer, 65536, 2000);
}

static bool make_batch(nf_llm_trainer *t, nf_llm_error *error) {
    for (int i = 0; i < NFI_BATCH_ARRAYS; i++) {
        nfi_batch_array *a = &t->batch[i];
        a->width = i == NFI_DOCUMENT_LENGTHS ? nfi_documents_in_a_row(t->dataset) : t->dataset->context;
        if (a->width == 0)
            continue;
        a->host = calloc((size_t)(t->opts.batch * a->width), sizeof *a->host);
        if (!a->host)
            return nfi_llm_out_of_memory(error);
        a->device = nf_take(t->c, nf_zeros(t->c, NF_I32, NF_DIMS(t->opts.batch, a->width)));
    }
    return true;
}

static bool set_up(nf_llm_trainer *t, const char *model_folder, const char *out_folder, nf_llm_error *error) {
    if (!nfi_out_folder_open(&t->out, out_folder, t->opts.checkpoint, error) || !load_model(t, model_folder, error) ||
        !make_batch(t, error))
        return false;
    make_optimizer(t);
    return nfi_llm_check(t->c, error) && (!t->opts.checkpoint || nfi_open_checkpoint(t, model_folder, error));
}

nf_llm_trainer *nf_llm_trainer_new(nf_ctx *c, const char *model_folder, nf_llm_dataset *dataset, const char *out_folder,
                                   const nf_llm_trainer_opts *opts, nf_llm_error *error) {
    NFI_LLM_ENSURE_ERROR(error);
    if (!nfi_llm_check(c, error) || !nfi_llm_check_not_freed(dataset, "the dataset", error))
        return NULL;
    if (!model_folder || !dataset || !out_folder) {
        nfi_llm_set_error(error, NF_ERR_ARGUMENT, "llm_trainer_new: the folders and the dataset must not be NULL");
        return NULL;
    }
    nf_llm_trainer *t = nfi_llm_object_new(sizeof *t);
    if (!t) {
        (void)nfi_llm_out_of_memory(error);
        return NULL;
    }
    t->c = c;
    t->dataset = dataset;
    if (read_options(t, opts, error) && set_up(t, model_folder, out_folder, error))
        return t;
    nf_clear_error(c);
    nf_llm_trainer_free(t);
    return NULL;
}

void nf_llm_trainer_free(nf_llm_trainer *trainer) {
    if (!nfi_object_end(trainer))
        return;
    nf_graph_free(trainer->graph);
    nf_release(trainer->loss);
    for (int i = 0; i < NFI_BATCH_ARRAYS; i++) {
        free(trainer->batch[i].host);
        nf_release(trainer->batch[i].device);
    }
    nf_optimizer_free(trainer->optimizer);
    nf_module_free(trainer->parameters);
    nfi_adapter_free(&trainer->adapter);
    nf_llm_model_free(trainer->model);
    nfi_result_free(&trainer->result);
    nfi_out_folder_close(&trainer->out);
    json_decref(trainer->identity);
    free(trainer->checkpoint);
    nfi_llm_object_free(trainer);
}

int64_t nf_llm_trainer_step_count(const nf_llm_trainer *trainer) {
    return nfi_object_is_live(trainer) ? trainer->steps_done : -1;
}

int64_t nf_llm_trainer_parameter_count(const nf_llm_trainer *trainer) {
    return nfi_object_is_live(trainer) ? trainer->parameter_count : -1;
}

nf_status nf_llm_trainer_save(nf_llm_trainer *trainer, nf_llm_error *error) {
    NFI_LLM_ENSURE_ERROR(error);
    if (!nfi_llm_check_not_freed(trainer, "the trainer", error))
        return NF_ERR_ARGUMENT;
    if (!trainer || trainer->saved) {
        nfi_llm_set_error(error, NF_ERR_ARGUMENT, "llm_trainer_save: the trainer is NULL, or has saved its result");
        return NF_ERR_ARGUMENT;
    }
    trainer->saved = nfi_check_parameters(trainer->c, trainer->parameters, error) &&
                     nfi_result_save(trainer->c, &trainer->result, &trainer->out, error);
    return trainer->saved ? NF_OK : error->status;
}
