/* Trains a byte-level GPT on a text file. Run with --help for the options. */
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "model.h"
#include "options.h"

enum { UNTIMED_STEPS = 5 };

static const double TEMPERATURE = 0.8;

typedef struct {
    nf_ctx *c;
    options o;
    text text;
    model model;
    int32_t *windows; /* [batch, context + 1] */
    uint64_t random_state;
} trainer;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* A linear warm-up, then a cosine down to a tenth. Steps count from 1. */
static double learning_rate(const options *o, int64_t step) {
    int64_t warm_up = smaller(100, o->steps / 10 + 1);
    if (step <= warm_up)
        return o->lr * (double)step / (double)warm_up;
    double progress = (double)(step - warm_up) / (double)(o->steps - warm_up);
    return o->lr * (0.55 + 0.45 * cos(M_PI * progress));
}

/* The mean loss of the first count windows. */
static nf_tensor *window_loss(const trainer *t, int64_t count, double dropout) {
    nf_ctx *c = t->c;
    int64_t window = t->text.window;
    size_t bytes = (size_t)(count * window) * sizeof *t->windows;
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *windows = nf_from_host(c, NF_I32, NF_DIMS(count, window), t->windows, bytes);
    nf_tensor *logits = model_logits(c, &t->model, nf_slice(c, windows, 1, 0, -1, 1), dropout);
    return nf_scope_end(c, scope, nf_cross_entropy(c, logits, nf_slice(c, windows, 1, 1, window, 1), NULL));
}

/* Queues one step. It waits for the device only if loss is not NULL. */
static void train_step(trainer *t, int64_t step, double *loss) {
    nf_ctx *c = t->c;
    for (int64_t i = 0; i < t->o.batch; i++)
        text_training_window(&t->text, &t->random_state, t->windows + i * t->text.window);

    nf_scope scope = nf_scope_begin(c);
    nf_tensor *batch_loss = window_loss(t, t->o.batch, t->o.dropout);
    nf_optimizer_zero_grad(c, t->model.optimizer);
    nf_backward(c, batch_loss, NULL, 0);
    nf_optimizer_set_lr(c, t->model.optimizer, NF_ALL_GROUPS, learning_rate(&t->o, step));
    nf_optimizer_step(c, t->model.optimizer);
    if (loss)
        nf_read_scalar(c, batch_loss, loss);
    nf_scope_end(c, scope, NULL);
}

static void print_progress(const options *o, int64_t step, double loss, double step_seconds) {
    printf("step %5" PRId64 "/%" PRId64 "  loss %.4f", step, o->steps, loss);
    if (step_seconds > 0) {
        int64_t left = (int64_t)ceil(step_seconds * (double)(o->steps - step));
        printf("  %9.0f tokens/s  %" PRId64 ":%02" PRId64 " left", (double)(o->batch * o->context) / step_seconds,
               left / 60, left % 60);
    }
    putchar('\n');
    fflush(stdout);
}

static bool train(trainer *t) {
    const options *o = &t->o;
    int64_t untimed = smaller(UNTIMED_STEPS, o->steps / 2); /* these compile kernels and fill the memory pool */
    double began = seconds(), timed_from = began, step_seconds = 0;
    for (int64_t step = 1; step <= o->steps; step++) {
        bool report = step == 1 || step == o->steps || step % o->log_every == 0;
        double loss = 0;
        train_step(t, step, report || step == untimed ? &loss : NULL);
        if (!healthy(t->c))
            return false;
        if (!isfinite(loss))
            return complain("the loss is %g at step %" PRId64 ": try a smaller --lr", loss, step);
        if (step == untimed)
            timed_from = seconds();
        if (step > untimed)
            step_seconds = (seconds() - timed_from) / (double)(step - untimed);
        if (report)
            print_progress(o, step, loss, step_seconds);
    }
    printf("trained in %.1f s; %.3f ms a step, the mean after the first %" PRId64 "\n", seconds() - began,
           step_seconds * 1e3, untimed);
    return true;
}

static bool evaluate(const trainer *t) {
    /* A short run looks at fewer windows, so that this never takes longer than the training did. */
    int64_t total = smaller(t->text.sections, (t->o.steps / 4 + 1) * t->o.batch);
    double sum = 0;
    for (int64_t first = 0; first < total; first += t->o.batch) {
        int64_t count = smaller(t->o.batch, total - first);
        for (int64_t i = 0; i < count; i++)
            text_held_out_window(&t->text, (first + i) * t->text.sections / total, t->windows + i * t->text.window);
        double loss = 0;
        nf_scope scope = nf_scope_begin(t->c);
        nf_read_scalar(t->c, window_loss(t, count, 0), &loss);
        nf_scope_end(t->c, scope, NULL);
        sum += loss * (double)count;
    }
    if (!healthy(t->c))
        return false;
    printf("held-out loss %.4f nats a byte, over %" PRId64 " bytes\n", sum / (double)total, total * t->o.context);
    return true;
}

/* Draws the byte that follows the context bytes at the start of t->windows. */
static int32_t draw_next_byte(trainer *t) {
    nf_ctx *c = t->c;
    int64_t context = t->o.context;
    float chances[VOCABULARY] = {0};
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *ids = nf_from_host(c, NF_I32, NF_DIMS(1, context), t->windows, (size_t)context * sizeof *t->windows);
    nf_tensor *last = nf_cast(c, nf_slice(c, model_logits(c, &t->model, ids, 0), 1, -1, context, 1), NF_F32);
    nf_read(c, nf_softmax(c, nf_mul_scalar(c, last, 1 / TEMPERATURE), -1), chances, sizeof chances);
    nf_scope_end(c, scope, NULL);

    int32_t byte = 0;
    for (double rest = random_fraction(&t->random_state); byte < VOCABULARY - 1 && rest >= chances[byte]; byte++)
        rest -= chances[byte];
    return byte;
}

/* Continues a held-out window, of which nothing is printed. */
static bool print_sample(trainer *t) {
    size_t size = (size_t)t->o.sample;
    char *sample = malloc(size);
    if (!sample)
        return complain("out of memory");
    text_held_out_window(&t->text, 0, t->windows);
    for (size_t i = 0; i < size && nf_check(t->c) == NF_OK; i++) {
        t->windows[t->o.context] = draw_next_byte(t);
        sample[i] = (char)t->windows[t->o.context];
        memmove(t->windows, t->windows + 1, (size_t)t->o.context * sizeof *t->windows);
    }
    bool ok = healthy(t->c);
    if (ok) {
        puts("\nsample:");
        print_safely(sample, size);
        putchar('\n');
    }
    free(sample);
    return ok;
}

static void print_plan(const trainer *t) {
    const options *o = &t->o;
    printf("device: %s (%s), %s\n", nf_ctx_device(t->c), nf_device_name(t->c), nf_dtype_name(o->dtype));
    printf("text:   %" PRId64 " bytes, %" PRId64 " of them held out\n", t->text.size,
           t->text.sections * t->text.window);
    printf("model:  %" PRId64 " layers, width %" PRId64 ", %" PRId64 " heads, context %" PRId64 ", %" PRId64
           " parameters; batch %" PRId64 "\n",
           o->layers, o->width, o->heads, o->context, t->model.parameter_count, o->batch);
    fflush(stdout);
}

static bool run(trainer *t) {
    if (!text_load(&t->text, t->o.text, t->o.context))
        return false;
    t->random_state = (uint64_t)t->o.seed;
    nf_seed(t->c, (uint64_t)t->o.seed);
    t->windows = calloc((size_t)(t->o.batch * t->text.window), sizeof *t->windows);
    if (!t->windows || !model_init(t->c, &t->model, &t->o))
        return complain("out of memory: try a smaller --batch or --context");
    if (!healthy(t->c))
        return false;
    print_plan(t);

    nf_set_autocast(t->c, t->o.dtype == NF_BF16 ? NF_BF16 : 0);
    if (!train(t))
        return false;
    nf_set_grad_enabled(t->c, 0);
    return evaluate(t) && (t->o.sample == 0 || print_sample(t));
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "");
    trainer t = {0};
    if (!options_parse(&t.o, argc, argv))
        return EXIT_USAGE;
    if (t.o.help) {
        options_print_help();
        return EXIT_SUCCESS;
    }

    t.c = nf_ctx_new(t.o.device);
    int exit_code = EXIT_FAILURE;
    if (healthy(t.c)) {
        if (!options_complete(&t.o, strcmp(nf_ctx_device(t.c), "cpu") != 0))
            exit_code = EXIT_USAGE;
        else if (run(&t))
            exit_code = EXIT_SUCCESS;
    }
    model_free(&t.model);
    text_free(&t.text);
    free(t.windows);
    nf_ctx_free(t.c);
    return exit_code;
}
