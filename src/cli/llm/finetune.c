/* neuralforge finetune: trains a model or a LoRA adapter on a text or on chats. */
#include "cli/llm/commands.h"
#include "cli/llm/stopping.h"
#include "cli/llm/training_progress.h"
#include "cli/options/options.h"

#include <inttypes.h>
#include <math.h>
#include <neuralforge/llm.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *model, *text, *chats, *out, *device;
    nf_llm_dataset_opts data;
    nf_llm_trainer_opts run;
    double epochs;
    int64_t seed, log_every, eval_every, save_every;
    bool show_rows;

    nf_ctx *c;
    nf_llm_dataset *dataset;
    nf_llm_dataset_stats stats;
    nf_llm_trainer *trainer;
    nf_llm_error error;
} job;

static void parse(job *j, int argc, char **argv) {
    nf_llm_trainer_opts *r = &j->run;
    bool fp8 = false;
    const cli_option options[] = {
        {"--model", "a Hugging Face folder", "required", .word = &j->model},
        {"--text", "a text file to learn", NULL, .word = &j->text},
        {"--chats", "or JSON Lines of chats, whose replies it learns", NULL, .word = &j->chats, .excludes = "--text"},
        {"--out", "a new or empty folder for the result", NULL, .word = &j->out},
        {"--steps", "optimizer steps", "100", .integer = &r->steps, 1, INT32_MAX},
        {"--epochs", "or passes over the data", NULL, .positive = &j->epochs, .excludes = "--steps"},
        {"--batch", "rows a step", "8 / 2", .integer = &r->batch, 1, 1 << 20},
        {"--context", "tokens a row", "512 / 128, or what the chats need", .integer = &j->data.context, 1, 1 << 24},
        {"--truncate", "cut the chats that are longer than a row", .given = &j->data.truncate, .needs = "--chats"},
        {"--lr", "peak learning rate", "0.00005, or 0.0002 with LoRA", .positive = &r->lr},
        {"--seed", "for batches, dropout and a new adapter", "1", .integer = &j->seed, 0, INT64_MAX},
        {"--lora-rank", "train an adapter of this rank, and not the model", .integer = &r->lora_rank, 1, 4096},
        {"--lora-alpha", "its scale times its rank", "twice the rank", .positive = &r->lora_alpha,
         .needs = "--lora-rank"},
        {"--lora-dropout", "of its input", "0", .fraction = &r->lora_dropout, .needs = "--lora-rank"},
        {"--lora-targets", "its layers, such as q_proj,v_proj", "all-linear", .word = &r->lora_targets,
         .needs = "--lora-rank"},
        {"--held-out", "a file to measure the loss on", "a twentieth of the data", .word = &j->data.held_out},
        {"--no-held-out", "train on all the data", .given = &j->data.no_held_out, .excludes = "--held-out"},
        {"--eval-every", "steps between held-out losses", "only before and after", .integer = &j->eval_every, 1,
         INT32_MAX, .excludes = "--no-held-out"},
        {"--checkpoint", "a file to save the run in, and to resume from if it exists", .word = &r->checkpoint},
        {"--save-every", "steps between checkpoints", "500", .integer = &j->save_every, 1, INT32_MAX,
         .needs = "--checkpoint"},
        {"--device", "auto, cpu, cuda or cuda:N", "auto", .word = &j->device},
        {"--dtype", "f32, or bf16 or f16 for mixed precision", "bf16 / f32", .dtype = &r->dtype},
        {"--fp8", "train large layers with products in fp8", .given = &fp8},
        {"--recompute", "save memory by running each block's forward pass twice", .given = &r->recompute},
        {"--random-weights", "start from random weights", .given = &r->random_weights},
        {"--log-every", "steps between progress lines", "a twentieth of the steps", .integer = &j->log_every, 1,
         INT32_MAX},
        {"--show-rows", "print each step's tokens as JSON Lines, and do not train", .given = &j->show_rows},
    };
    cli_parse(argc, argv,
              "Trains a model or a LoRA adapter, and saves a folder that transformers or PEFT loads.\n"
              "Of two defaults, the first is for a GPU and the second for the CPU.",
              options, NFI_COUNT(options));
    r->fp8 = fp8;
    const char *missing = !j->text && !j->chats ? "--text or --chats" : !j->out && !j->show_rows ? "--out" : NULL;
    if (missing)
        exit(nfi_cli_fail(NFI_EXIT_USAGE, "%s is required; --help lists the options", missing));
}

static bool fail(job *j, const char *message) {
    snprintf(j->error.message, sizeof j->error.message, "%s", message);
    return false;
}

/* Also settles the options that depend on the device or the data. */
static bool read_data(job *j) {
    j->c = nf_ctx_new(j->device);
    if (nf_check(j->c) != NF_OK)
        return fail(j, nf_error_message(j->c));
    const bool on_gpu = strstr(nf_ctx_device(j->c), "cuda");
    j->data.chats = j->chats;
    j->data.default_context = on_gpu ? 512 : 128;
    j->dataset = nf_llm_dataset_load(j->model, j->chats ? j->chats : j->text, &j->data, &j->error);
    if (!j->dataset || nf_llm_get_dataset_stats(j->dataset, &j->stats, &j->error) != NF_OK)
        return false;
    j->run.seed = (uint64_t)j->seed;
    j->run.batch = j->run.batch ? j->run.batch : on_gpu ? 8 : 2;
    j->run.dtype = j->run.dtype ? j->run.dtype : on_gpu || j->run.fp8 ? NF_BF16 : NF_F32;
    const double steps = ceil(j->epochs * (double)j->stats.rows / (double)j->run.batch);
    if (steps > INT32_MAX)
        return fail(j, "--epochs comes to more than 2147483647 steps");
    if (j->epochs > 0)
        j->run.steps = (int64_t)fmax(steps, 1);
    return true;
}

static void print_array(const char *key, const int32_t *values, int64_t count) {
    printf(", \"%s\": ", key);
    for (int64_t i = 0; i < count; i++)
        printf("%s%" PRId32, i ? ", " : "[", values[i]);
    putchar(']');
}

static bool show_rows(job *j) {
    const int64_t context = j->stats.context;
    int32_t *ids = calloc(3 * (size_t)context, sizeof *ids);
    if (!ids)
        return fail(j, "out of host memory");
    int32_t *targets = ids + context, *positions = targets + context;
    for (int64_t i = 0; i < j->run.steps * j->run.batch && !ferror(stdout); i++) {
        nf_llm_dataset_row(j->dataset, j->run.seed, i, ids, targets, positions, NULL);
        printf("{\"step\": %" PRId64, i / j->run.batch + 1);
        print_array("ids", ids, context);
        print_array("targets", targets, context);
        print_array("positions", positions, context);
        puts("}");
    }
    free(ids);
    return true;
}

static void print_plan(const job *j) {
    const nf_llm_dataset_stats *s = &j->stats;
    printf("device: %s (%s), %s%s\n", nf_ctx_device(j->c), nf_device_name(j->c), nf_dtype_name(j->run.dtype),
           j->run.fp8 ? " with fp8" : "");
    if (j->chats)
        printf("chats:  %" PRId64 " in %" PRId64 " rows, and %" PRId64 " held out; %" PRId64 " tokens, %" PRId64
               " of them in replies\n",
               s->chats, s->rows, s->held_out_chats, s->tokens, s->targets);
    else
        printf("text:   %" PRId64 " tokens, and %" PRId64 " rows held out\n", s->tokens, s->held_out_rows);
    if (s->truncated_chats)
        printf("        %" PRId64 " chats were truncated\n", s->truncated_chats);
    printf("run:    %" PRId64 " weights; %" PRId64 " steps of batch %" PRId64 " and context %" PRId64 ", %.2f epochs\n",
           nf_llm_trainer_parameter_count(j->trainer), j->run.steps, j->run.batch, s->context,
           (double)(j->run.steps * j->run.batch) / (double)s->rows);
    if (nf_llm_trainer_step_count(j->trainer) > 0)
        printf("resumed after step %" PRId64 "\n", nf_llm_trainer_step_count(j->trainer));
    fflush(stdout);
}

static bool evaluate(job *j, const char *when) {
    double loss;
    if (j->stats.held_out_rows == 0)
        return true;
    if (nf_llm_trainer_evaluate(j->trainer, &loss, &j->error) != NF_OK)
        return false;
    printf("held-out loss %s: %.4f nats a token\n", when, loss);
    fflush(stdout);
    return true;
}

static bool train(job *j) {
    const int64_t done = nf_llm_trainer_step_count(j->trainer), steps = j->run.steps;
    nfi_cli_progress progress = nfi_cli_progress_begin(done, steps, j->log_every, j->run.batch * j->stats.context);
    for (int64_t step = done + 1; step <= steps; step++) {
        const bool stops = nfi_cli_stop_signal() && step < steps;
        const bool saves = j->run.checkpoint && (stops || step == steps || step % j->save_every == 0);
        const bool evaluates = j->eval_every && step % j->eval_every == 0 && step < steps && !stops;
        const bool waits = saves || evaluates || nfi_cli_progress_wants(&progress, step);
        double loss = 0;
        if (nf_llm_trainer_step(j->trainer, waits ? &loss : NULL, &j->error) != NF_OK)
            return false;
        if (!waits)
            continue;
        nfi_cli_progress_update(&progress, step, loss);
        if ((saves && nf_llm_trainer_checkpoint(j->trainer, &j->error) != NF_OK) || (evaluates && !evaluate(j, "now")))
            return false;
        if (stops)
            return fail(j, "stopped, and saved the checkpoint: the same command resumes the run");
        nfi_cli_progress_skip_pause(&progress);
    }
    nfi_cli_progress_end(&progress);
    return true;
}

static bool run(job *j) {
    j->trainer = nf_llm_trainer_new(j->c, j->model, j->dataset, j->out, &j->run, &j->error);
    if (!j->trainer)
        return false;
    if (j->run.checkpoint)
        nfi_cli_note_stop_signals();
    print_plan(j);
    if (!evaluate(j, nf_llm_trainer_step_count(j->trainer) ? "now" : "before") || !train(j) || !evaluate(j, "after") ||
        nf_llm_trainer_save(j->trainer, &j->error) != NF_OK)
        return false;
    nf_memory_stats memory = {.size = sizeof memory};
    nf_get_memory_stats(j->c, &memory);
    printf("peak memory of tensors: %.2f GiB\nsaved %s\n", (double)memory.peak / (1 << 30), j->out);
    return true;
}

int nfi_cli_finetune(int argc, char **argv) {
    job j = {.device = "auto",
             .data = {.size = sizeof j.data},
             .run = {.size = sizeof j.run, .steps = 100},
             .seed = 1,
             .save_every = 500,
             .stats = {.size = sizeof j.stats}};
    parse(&j, argc, argv);
    const bool ok = read_data(&j) && (j.show_rows ? show_rows(&j) : run(&j));
    if (!ok)
        nfi_cli_fail_escaped(j.error.message);
    if (!ok && j.dataset && j.error.status == NF_ERR_MEMORY)
        nfi_cli_fail(EXIT_FAILURE, "try a smaller --batch or --context, --recompute, or --lora-rank");
    nf_llm_trainer_free(j.trainer);
    nf_llm_dataset_free(j.dataset);
    nf_ctx_free(j.c);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
