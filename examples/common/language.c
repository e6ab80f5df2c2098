#include "language.h"

#include "progress.h"
#include "step.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <wchar.h>
#include <wctype.h>

enum { MOST_HELD_OUT_WINDOWS = 1024 };
enum { STEPS_DONE, UNUSED, POSITION_COUNT }; /* checkpoints of 0.1.0 have a second number */
static const double TEMPERATURE = 0.8, WEIGHT_DECAY = 0.1, MAX_GRAD_NORM = 1;

/* A window is context + 1 bytes: the inputs, and one further on the targets. */
typedef struct {
    nf_loader *loader;
    nf_tensor *batch; /* [own_batch, context + 1] */
} windows;

typedef struct {
    nf_ctx *c;
    language_options o;
    const language_model *kind;
    nf_module *model;
    nf_optimizer *optimizer;
    nf_comm *comm;
    nf_data_parallel *parallel;
    int64_t own_batch; /* each rank's part of the batch */
    windows training, held_out;
    int64_t position[POSITION_COUNT];
} trainer;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* The rate warms up, and then follows a cosine down to a tenth. */
static nf_optimizer *new_optimizer(nf_ctx *c, nf_comm *comm, const nf_module *model, const language_options *o) {
    int64_t warm_up = smaller(100, o->steps / 10 + 1);
    nf_schedule_opts schedule = {.size = sizeof schedule,
                                 .decay = NF_DECAY_COSINE,
                                 .warmup_steps = warm_up,
                                 .decay_steps = o->steps > warm_up ? o->steps - warm_up : 1,
                                 .decay_factor = 0.1};
    nf_optimizer *optimizer = nf_adamw_new(c, 0.9, 0.95, 1e-8);
    if (o->shard)
        nf_optimizer_shard(c, optimizer, comm);
    nf_optimizer_add_module(c, optimizer, model, NF_STATE_MATRICES, o->lr, WEIGHT_DECAY);
    nf_optimizer_add_module(c, optimizer, model, NF_STATE_VECTORS, o->lr, 0);
    nf_optimizer_set_schedule(c, optimizer, &schedule);
    nf_optimizer_set_max_grad_norm(c, optimizer, MAX_GRAD_NORM);
    if (o->dtype == NF_F16)
        nf_optimizer_set_loss_scale(c, optimizer, 65536, 2000);
    return optimizer;
}

static windows open_windows(const trainer *t, int64_t stride, const nf_loader_opts *opts) {
    const nf_token_file_opts bytes = {.size = sizeof bytes, .token_bytes = 1, .stride = stride};
    nf_loader *loader = nf_loader_new(t->c, t->own_batch, opts);
    return (windows){loader, nf_loader_add_tokens(t->c, loader, t->o.text, t->o.context + 1, &bytes)};
}

/* The last twentieth of the text is held out, in windows side by side. A training window starts at any earlier byte. */
static bool open_text(trainer *t) {
    const int64_t window = t->o.context + 1;
    const nf_loader_opts shuffled = {.size = sizeof shuffled,
                                     .flags = NF_LOADER_SHUFFLE,
                                     .seed = (uint64_t)t->o.seed,
                                     .rank = nf_comm_rank(t->comm),
                                     .ranks = nf_comm_size(t->comm)};
    t->training = open_windows(t, 1, &shuffled);
    t->held_out = open_windows(t, window, NULL);
    const int64_t all = nf_loader_samples(t->held_out.loader), held = smaller(all / 20 + 1, MOST_HELD_OUT_WINDOWS);
    if (all == 1)
        return complain("%s is too short: use %" PRId64 " bytes or more, or a smaller --context", t->o.text,
                        2 * window);
    nf_loader_select(t->c, t->held_out.loader, all - held, held);
    nf_loader_select(t->c, t->training.loader, 0, (all - held - 1) * window + 1);
    return healthy(t->c);
}

static nf_tensor *window_loss(const trainer *t, nf_tensor *batch) {
    nf_ctx *c = t->c;
    nf_tensor *logits = t->kind->logits(c, t->model, nf_slice(c, batch, 1, 0, -1, 1));
    return nf_cross_entropy(c, logits, nf_slice(c, batch, 1, 1, t->o.context + 1, 1), NULL);
}

static nf_tensor *train_step(void *user) {
    const trainer *t = user;
    nf_ctx *c = t->c;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *loss = nf_scope_end(c, scope, window_loss(t, t->training.batch));
    nf_optimizer_zero_grad(c, t->optimizer);
    nf_data_parallel_backward(c, t->parallel, nf_optimizer_scale_loss(c, t->optimizer, loss), NULL, 0);
    nf_optimizer_step(c, t->optimizer);
    nf_tensor *mean = nf_clone(c, nf_detach(c, loss));
    nf_all_reduce(c, t->comm, mean, NF_COMM_MEAN);
    return mean;
}

static nf_training_state state_of(trainer *t) {
    return (nf_training_state){.size = sizeof(nf_training_state),
                               .module = t->model,
                               .optimizers = &t->optimizer,
                               .optimizer_count = 1,
                               .position = t->position,
                               .position_count = POSITION_COUNT,
                               .comm = t->comm,
                               .loader = t->training.loader};
}

/* The options that a resumed run must share, and that the library does not check. They go in the metadata. */
enum { CONTEXT, DROPOUT, SETTING_COUNT };
static const char *const setting_flags[SETTING_COUNT] = {"--context", "--dropout"};

typedef struct {
    char values[SETTING_COUNT][32];
} settings;

static settings settings_of(const language_options *o) {
    settings s;
    snprintf(s.values[CONTEXT], sizeof *s.values, "%" PRId64, o->context);
    snprintf(s.values[DROPOUT], sizeof *s.values, "%.15g", o->dropout);
    return s;
}

static bool check_settings(const language_options *o, const nf_archive *archive) {
    const settings s = settings_of(o);
    for (int i = 0; i < SETTING_COUNT; i++) {
        const char *flag = setting_flags[i], *saved = nf_archive_metadata(archive, flag);
        if (saved && strcmp(saved, s.values[i]) != 0)
            return complain("%s was saved with %s %g, and this run has %s: give the same, or another --checkpoint",
                            o->checkpoint, flag, strtod(saved, NULL), s.values[i]);
    }
    return true;
}

static bool save(trainer *t) {
    const nf_training_state state = state_of(t);
    const settings s = settings_of(&t->o);
    const char *metadata[2 * SETTING_COUNT + 1] = {0};
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        metadata[2 * i] = setting_flags[i];
        metadata[2 * i + 1] = s.values[i];
    }
    nf_checkpoint_save(t->c, &state, t->o.checkpoint,
                       &(nf_save_opts){.size = sizeof(nf_save_opts), .metadata = metadata});
    return healthy(t->c);
}

/* A new run saves at once, so that a path that cannot be written is found before any work is lost. */
static bool resume(trainer *t) {
    nf_set_deterministic(t->c, 1);
    struct stat facts; /* a broken link is no reason to start over */
    if (lstat(t->o.checkpoint, &facts) != 0 && errno == ENOENT)
        return save(t);
    const nf_training_state state = state_of(t);
    nf_archive *archive = nf_archive_open(t->c, t->o.checkpoint);
    const bool alike = check_settings(&t->o, archive);
    if (alike)
        nf_checkpoint_load(t->c, &state, archive);
    nf_archive_free(archive);
    if (!alike || !healthy(t->c))
        return false;
    if (t->position[STEPS_DONE] < 0)
        return complain("%s is damaged: its step is negative", t->o.checkpoint);
    printf("resumed after step %" PRId64 ", with the saved rate and schedule\n", t->position[STEPS_DONE]);
    return true;
}

/* The mean loss of the first count held-out windows, without dropout or gradients. */
static double held_out_loss(const trainer *t, int64_t count) {
    nf_ctx *c = t->c;
    double sum = 0, loss = 0;
    nf_module_set_training(t->model, 0);
    nf_set_grad_enabled(c, 0);
    nf_loader_seek(c, t->held_out.loader, 0);
    for (int64_t done = 0; done < count; done += t->own_batch) {
        const int64_t rows = smaller(nf_loader_next(c, t->held_out.loader), count - done);
        const nf_scope scope = nf_scope_begin(c);
        nf_read_scalar(c, window_loss(t, nf_slice(c, t->held_out.batch, 0, 0, rows, 1)), &loss);
        nf_scope_end(c, scope, NULL);
        sum += loss * (double)rows;
    }
    nf_set_grad_enabled(c, 1);
    nf_module_set_training(t->model, 1);
    return sum / (double)count;
}

/* A run that has diverged must not replace its last good checkpoint. A step's loss is from before its update, so the
 * new weights are tried too. */
static bool save_if_due(trainer *t, nf_tensor *loss) {
    if (!t->o.checkpoint || (t->position[STEPS_DONE] % t->o.save_every != 0 && t->position[STEPS_DONE] != t->o.steps))
        return true;
    return read_loss(t->c, t->position[STEPS_DONE], loss, &(double){0}) &&
           check_held_out_loss(t->c, held_out_loss(t, 1)) && save(t);
}

static bool train(trainer *t) {
    const language_options *o = &t->o;
    training_step step = {.queue = train_step, .user = t, .no_graph = o->no_graph};
    progress clock = progress_begin(o->steps, o->log_every, o->batch * o->context, "tokens");
    progress_skip(&clock, t->position[STEPS_DONE]);
    bool ok = true;
    while (t->position[STEPS_DONE] < o->steps && ok) {
        nf_loader_next(t->c, t->training.loader);
        nf_tensor *loss = step_run(t->c, &step);
        ok = progress_update(&clock, t->c, ++t->position[STEPS_DONE], loss) && save_if_due(t, loss);
    }
    if (ok)
        progress_end(&clock);
    step_free(&step);
    return ok;
}

static bool evaluate(const trainer *t) {
    /* A short run looks at fewer windows, so that this never takes longer than the training did. */
    const int64_t count = smaller(nf_loader_samples(t->held_out.loader), (t->o.steps / 4 + 1) * t->o.batch);
    const double loss = held_out_loss(t, count);
    if (!check_held_out_loss(t->c, loss))
        return false;
    printf("held-out loss %.4f nats a byte, over %" PRId64 " bytes\n", loss, count * t->o.context);
    return true;
}

/* Draws the byte that follows ids [1, context], and moves them on by it. */
static char draw_next_byte(const trainer *t, nf_tensor *ids) {
    nf_ctx *c = t->c;
    double byte = 0;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *last = nf_squeeze(c, nf_slice(c, t->kind->logits(c, t->model, ids), 1, -1, t->o.context, 1), 1);
    nf_tensor *chances = nf_softmax(c, nf_mul_scalar(c, nf_cast(c, last, NF_F32), 1 / TEMPERATURE), -1);
    nf_tensor *parts[] = {nf_slice(c, ids, 1, 1, t->o.context, 1),
                          nf_cast(c, nf_multinomial(c, chances, 1, 0), NF_I32)};
    nf_assign(c, ids, nf_concat(c, parts, 2, 1));
    nf_read_scalar(c, parts[1], &byte);
    nf_scope_end(c, scope, NULL);
    return (char)(int)byte;
}

/* Prints "?" for each byte that is no printable character of the locale, so that none can steer a terminal. */
static void print_safely(const char *bytes, size_t size) {
    for (size_t at = 0; at < size;) {
        mbstate_t state = {0};
        wchar_t character = 0;
        size_t length = mbrtowc(&character, bytes + at, size - at, &state);
        bool valid = length >= 1 && length <= size - at;
        if (valid && (iswprint((wint_t)character) || character == L'\n' || character == L'\t'))
            fwrite(bytes + at, 1, length, stdout);
        else if (character != L'\r')
            putchar('?');
        at += valid ? length : 1;
    }
}

/* Continues a held-out window, of which nothing is printed. */
static bool print_sample(const trainer *t) {
    nf_ctx *c = t->c;
    char *sample = malloc((size_t)t->o.sample);
    if (!sample)
        return complain("out of memory");
    nf_module_set_training(t->model, 0);
    nf_set_grad_enabled(c, 0);
    nf_tensor *ids = nf_clone(c, nf_slice(c, nf_slice(c, t->held_out.batch, 0, 0, 1, 1), 1, 0, -1, 1));
    for (int64_t i = 0; i < t->o.sample; i++)
        sample[i] = draw_next_byte(t, ids);
    const bool ok = healthy(c);
    if (ok) {
        puts("\nsample:");
        print_safely(sample, (size_t)t->o.sample);
        putchar('\n');
    }
    free(sample);
    return ok;
}

static void print_plan(const trainer *t) {
    const language_options *o = &t->o;
    print_device(t->c, o->dtype);
    printf("text:   %" PRId64 " bytes to learn, and %" PRId64 " held out\n",
           nf_loader_samples(t->training.loader) + o->context,
           nf_loader_samples(t->held_out.loader) * (o->context + 1));
    printf("model:  %" PRId64 " layers, width %" PRId64, o->layers, o->width);
    if (t->kind->has_heads)
        printf(", %" PRId64 " heads", o->heads);
    printf(", context %" PRId64 ", %" PRId64 " parameters; batch %" PRId64 "\n", o->context,
           nf_module_numel(t->c, t->model, NF_STATE_PARAMS), o->batch);
    if (nf_comm_size(t->comm) > 1)
        printf("ranks:  %d over %s, with %" PRId64 " sequences each%s\n", nf_comm_size(t->comm),
               nf_comm_transport(t->comm), t->own_batch, o->shard ? " and a share of the optimizer" : "");
}

static bool run(trainer *t) {
    nf_ctx *c = t->c;
    if (!open_text(t))
        return false;
    nf_seed(c, (uint64_t)t->o.seed);
    t->model = t->kind->build(c, &t->o);
    t->parallel = nf_data_parallel_new(c, t->comm, t->model, NULL);
    t->optimizer = new_optimizer(c, t->comm, t->model, &t->o);
    if (!healthy(c))
        return false;
    print_plan(t);
    if (t->o.checkpoint && !resume(t))
        return false;

    nf_set_autocast(c, t->o.dtype == NF_F32 ? 0 : t->o.dtype);
    if (t->position[STEPS_DONE] < t->o.steps && !train(t))
        return false;
    if (nf_comm_rank(t->comm) > 0)
        return true;
    return evaluate(t) && (t->o.sample == 0 || print_sample(t));
}

static void parse_options(language_options *o, int argc, char **argv, const language_model *kind) {
    *o = (language_options){.device = "auto", .seed = 1, .sample = 400, .save_every = 100};
    const cli_option options[] = {
        {"--text", "the file to learn", "required", .word = &o->text},
        {"--device", "auto, cpu, cuda or cuda:N", "auto", .word = &o->device},
        {"--dtype", "f32, or bf16 or f16 for mixed precision", "bf16 on a GPU, else f32", .dtype = &o->dtype},
        {"--steps", "optimizer steps", "1500 on a GPU, else 600", .integer = &o->steps, 1, INT32_MAX},
        {"--batch", "sequences a step, over all ranks", "64 on a GPU, else 16", .integer = &o->batch, 1, 1 << 20},
        {"--context", "bytes a sequence", "256 on a GPU, else 64", .integer = &o->context, 1, 1 << 20},
        {"--dropout", "from 0 to below 1", "0", .fraction = &o->dropout},
        {"--lr", "peak learning rate", kind->default_lr, .positive = &o->lr},
        {"--seed", "for weights, batches and the sample", "1", .integer = &o->seed, 0, INT64_MAX},
        {"--log-every", "steps between progress lines", "a twentieth of the steps", .integer = &o->log_every, 1,
         INT32_MAX},
        {"--sample", "bytes to generate; 0 for none", "400", .integer = &o->sample, 0, 1 << 20},
        {"--checkpoint", "a file to save the run in, and to resume from if it exists", "none", .word = &o->checkpoint},
        {"--save-every", "steps between checkpoints", "100", .integer = &o->save_every, 1, INT32_MAX,
         .needs = "--checkpoint"},
        {"--no-graph", "queue each step's ops one by one", NULL, .given = &o->no_graph},
        {"--shard", "share the optimizer's state among ranks", NULL, .given = &o->shard},
        {"--layers", "the model's depth", kind->default_layers, .integer = &o->layers, 1, 1024},
        {"--width", "features a position", kind->default_width, .integer = &o->width, 1, 1 << 16},
        {"--heads", "attention heads; must divide width", "by width", .integer = &o->heads, 1, 1 << 16},
    };
    cli_parse(argc, argv, kind->summary, options, sizeof options / sizeof *options - !kind->has_heads);
}

static bool complete_options(language_options *o, const language_model *kind, bool gpu) {
    set_default(&o->steps, gpu ? 1500 : 600);
    set_default(&o->batch, gpu ? 64 : 16);
    set_default(&o->context, gpu ? 256 : 64);
    if (!o->dtype)
        o->dtype = gpu ? NF_BF16 : NF_F32;
    return kind->complete(o, gpu);
}

/* Under mpirun the ranks of a machine take its GPUs in turn, unless one is named. */
static nf_ctx *open_context(const char *device) {
    bool any = strcmp(device, "auto") == 0 || strcmp(device, "cuda") == 0;
    int gpus = any && nf_local_rank() > 0 ? nf_cuda_device_count() : 0;
    if (gpus == 0 || nf_local_rank() % gpus == 0)
        return nf_ctx_new(device);
    char own[32];
    snprintf(own, sizeof own, "cuda:%d", nf_local_rank() % gpus);
    nf_ctx *c = nf_ctx_new(own);
    if (strcmp(device, "auto") == 0)
        nf_set_cpu_fallback(c, 1); /* as "auto" has */
    return c;
}

static bool share_batch(trainer *t) {
    int ranks = nf_comm_size(t->comm);
    t->own_batch = t->o.batch / ranks;
    return t->o.batch % ranks == 0 ||
           complain("--batch %" PRId64 " cannot be shared equally among %d ranks", t->o.batch, ranks);
}

int language_main(int argc, char **argv, const language_model *kind) {
    setlocale(LC_CTYPE, "");
    setvbuf(stderr, NULL, _IOLBF, 0); /* so that ranks complain in whole lines */
    trainer t = {.kind = kind};
    parse_options(&t.o, argc, argv, kind);

    t.c = open_context(t.o.device);
    t.comm = nf_comm_new(t.c, NULL);
    if (nf_comm_rank(t.comm) > 0 && !freopen("/dev/null", "w", stdout)) /* rank 0 prints; any may complain */
        complain("cannot silence rank %d", nf_comm_rank(t.comm));
    int exit_code = EXIT_FAILURE;
    if (healthy(t.c)) {
        if (!complete_options(&t.o, kind, on_gpu(t.c)) || !share_batch(&t))
            exit_code = EXIT_USAGE;
        else if (run(&t))
            exit_code = EXIT_SUCCESS;
    }
    nf_optimizer_free(t.optimizer);
    nf_data_parallel_free(t.parallel);
    nf_module_free(t.model);
    nf_comm_free(t.comm);
    nf_loader_free(t.training.loader);
    nf_loader_free(t.held_out.loader);
    nf_ctx_free(t.c);
    return exit_status(exit_code);
}
