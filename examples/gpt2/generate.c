/* gpt2 generate: continues a prompt. The text goes to stdout, and all else to stderr. */
#include "commands.h"

#include "common/progress.h"
#include "common/text.h"
#include "decoder.h"
#include "llm/sampler.h"
#include "llm/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    workspace w;
    sampler sampler;
    int64_t limit; /* of new tokens */
    const char *logits_file;
    bool print_ids, ignore_end;
    char held[4]; /* the start of a character that a later token may finish */
    size_t held_size;
} generation;

static void print_held(generation *g) {
    print_safely(g->held, g->held_size);
    g->held_size = 0;
}

/* A terminal gets whole, printable characters. A file or pipe gets the bytes as they are. */
static void print_token(generation *g, int32_t id) {
    size_t size;
    const char *bytes = tokenizer_bytes(g->w.tokenizer, id, &size);
    if (g->print_ids)
        printf("%d ", id);
    else if (!isatty(STDOUT_FILENO))
        fwrite(bytes, 1, size, stdout);
    else
        for (size_t i = 0; i < size; i++) {
            g->held[g->held_size++] = bytes[i];
            if (g->held_size >= utf8_announced_length((unsigned char)g->held[0]))
                print_held(g);
        }
    fflush(stdout);
}

/* Draws tokens from the logits at *row. To keep all the logits, it moves *row on with each token that it feeds. */
static bool continue_text(generation *g, decoder *d, float **row, int64_t *made) {
    const gpt2_config *m = &g->w.model.config;
    while (healthy(g->w.c)) {
        const int32_t id = sampler_draw(&g->sampler, *row, (int32_t)m->vocabulary);
        if (id < 0)
            return false;
        ++*made;
        if (id == m->end_token && !g->ignore_end)
            return true;
        print_token(g, id);
        if (*made == g->limit)
            return true;
        *row += g->logits_file ? m->vocabulary : 0;
        decoder_feed(d, &id, 1, true, *row);
    }
    return false;
}

static bool generate(generation *g, const int32_t *prompt, int64_t length) {
    nf_ctx *c = g->w.c;
    const int64_t vocabulary = g->w.model.config.vocabulary, capacity = length + g->limit - 1;
    float *logits = calloc((size_t)((g->logits_file ? capacity : 1) * vocabulary), sizeof *logits);
    if (!logits)
        return complain("out of memory for the logits");
    for (size_t i = 0; i < g->w.tokens.count; i++)
        print_token(g, prompt[i]);

    const double began = seconds();
    const clock_t cpu_began = clock();
    decoder d;
    decoder_init(&d, c, &g->w.model, capacity);
    decoder_feed(&d, prompt, length, !g->logits_file, logits);
    float *row = logits + (g->logits_file ? (length - 1) * vocabulary : 0);
    int64_t made = 0;
    bool ok = continue_text(g, &d, &row, &made);
    const double took = seconds() - began, cpu_took = (double)(clock() - cpu_began) / CLOCKS_PER_SEC;
    print_held(g);
    putchar('\n');
    if (fflush(stdout) != 0 || ferror(stdout))
        ok = complain("cannot write the text");
    if (ok)
        fprintf(stderr,
                "%" PRId64 " tokens after a prompt of %" PRId64 " in %.4f s (%.4f s of CPU) on %s: %.1f a second\n",
                made, length, took, cpu_took, nf_ctx_device(c), (double)made / took);
    if (ok && g->logits_file) {
        const size_t bytes = (size_t)(d.length * vocabulary) * sizeof *logits;
        nf_save_npy(c, g->logits_file, nf_from_host(c, NF_F32, NF_DIMS(d.length, vocabulary), logits, bytes));
        ok = healthy(c);
    }
    decoder_free(&d);
    free(logits);
    return ok;
}

static bool run(generation *g, nf_dtype dtype) {
    workspace *w = &g->w;
    const gpt2_config *m = &w->model.config;
    const int32_t begin = (int32_t)m->begin_token;
    const int64_t length = w->tokens.count ? (int64_t)w->tokens.count : 1;
    if (w->tokens.count == 0 && (begin < 0 || begin >= m->vocabulary))
        return complain("give a --prompt: config.json has no \"bos_token_id\" in the vocabulary to start from");
    if (length > m->positions)
        return complain("the prompt has %" PRId64 " tokens, and the model takes at most %" PRId64, length,
                        m->positions);
    if (g->limit > m->positions - length + 1) {
        g->limit = m->positions - length + 1;
        complain("the model's %" PRId64 " positions leave room for only %" PRId64 " new tokens", m->positions,
                 g->limit);
    }
    return weights_load(w->c, &w->model, w->folder, dtype, false) &&
           generate(g, w->tokens.count ? w->tokens.ids : &begin, length);
}

int generate_main(int argc, char **argv) {
    generation g = {.sampler = {.temperature = 0.8, .top_k = 50, .top_p = 1}, .limit = 100};
    const char *device = "auto", *prompt = NULL, *file = NULL;
    nf_dtype dtype = NF_F32;
    int64_t seed = 1;
    bool greedy = false;
    const cli_option options[] = {
        {"--model", "a Hugging Face folder", "required", .word = &g.w.folder},
        {"--prompt", "the text to continue", "none", .word = &prompt},
        {"--text", "a file, in place of --prompt", NULL, .word = &file},
        {"--tokens", "the most to generate", "100", .integer = &g.limit, 1, INT32_MAX},
        {"--greedy", "always take the likeliest token", NULL, .given = &greedy},
        {"--temperature", "divides the logits", "0.8", .positive = &g.sampler.temperature},
        {"--top-k", "keep the k likeliest; 0 for all", "50", .integer = &g.sampler.top_k, 0, INT32_MAX},
        {"--top-p", "keep the likeliest that add up to p", "1", .positive = &g.sampler.top_p},
        {"--seed", "for the draws", "1", .integer = &seed, 0, INT64_MAX},
        {"--ignore-end", "go on past the end-of-text token", NULL, .given = &g.ignore_end},
        {"--device", "auto, cpu, cuda or cuda:N", "auto", .word = &device},
        {"--dtype", "f32, bf16 or f16", "f32", .dtype = &dtype},
        {"--ids", "print token ids, and not text", NULL, .given = &g.print_ids},
        {"--logits", "a .npy file for each position's logits", NULL, .word = &g.logits_file},
    };
    cli_parse(argc, argv, "generate: continues a prompt.", options, sizeof options / sizeof *options);
    require(g.w.folder, "--model FOLDER");
    if (g.sampler.top_p > 1) {
        complain("--top-p takes a number above 0 and up to 1, not %g", g.sampler.top_p);
        return EXIT_USAGE;
    }
    g.sampler.state = (uint64_t)seed;
    if (greedy)
        g.sampler.temperature = 0;
    const bool ok = workspace_open(&g.w, device, file, prompt) && run(&g, dtype);
    workspace_close(&g.w);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
