/* neuralforge generate: continues a prompt, or answers one message. The text goes to stdout, and all else to stderr. */
#include "base/clock.h"
#include "cli/llm/commands.h"
#include "cli/llm/talk.h"
#include "llm/base/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { USUAL_TOKENS = 100, MOST_TEXT_BYTES = 64 << 20 };

typedef struct {
    nfi_cli_talk talk;
    const char *text, *file, *logits_file;
    bool is_chat, print_ids, ignore_end;

    nf_tokenizer_encoding encoding; /* one of these two holds the ids */
    nf_chat_prompt *chat_prompt;
    const int32_t *ids;
    size_t count;

    bool has_begun; /* to print */
    int64_t made;
    nf_tensor **logits; /* f32 parts, for --logits */
    int logits_count;
    bool lost_logits;
} generation;

static void parse(generation *g, int argc, char **argv) {
    const cli_option options[] = {
        {"--prompt", "the text to continue", NULL, .word = &g->text, .may_be_empty = true},
        {"--text", "a file, in place of --prompt", NULL, .word = &g->file, .excludes = "--prompt"},
        {"--chat", "take the text as a user's message, and print the reply", NULL, .given = &g->is_chat},
        {"--system", "a system message before it", NULL, .word = &g->talk.system, .may_be_empty = true,
         .needs = "--chat"},
        {"--ignore-end", "go on past the end-of-text token", NULL, .given = &g->ignore_end},
        {"--ids", "print token ids, and not text", NULL, .given = &g->print_ids},
        {"--logits", "a .npy file for each position's logits", NULL, .word = &g->logits_file},
    };
    nfi_cli_talk_parse(&g->talk, argc, argv, "Continues a prompt, or answers a message.", options, NFI_COUNT(options));
    if (g->is_chat && !g->text && !g->file)
        exit(nfi_cli_fail(NFI_EXIT_USAGE, "--chat needs a message: give --prompt or --text"));
}

static bool encode(generation *g, const char *text, size_t size) {
    nfi_cli_talk *t = &g->talk;
    if (!g->is_chat) {
        const bool ok = !text || nf_tokenizer_encode(t->tokenizer, text, size, NULL, &g->encoding, &t->error) == NF_OK;
        g->ids = g->encoding.ids;
        g->count = g->encoding.count;
        return ok;
    }
    if (text && strlen(text) != size)
        return nfi_llm_fail(&t->error, NF_ERR_FORMAT, "%s has a zero byte, so it is no message", g->file);
    const nf_chat_message messages[] = {{"system", t->system}, {"user", text}};
    g->chat_prompt = nf_chat_render(t->chat, messages + !t->system, t->system ? 2 : 1, NULL, &t->error);
    if (g->chat_prompt)
        g->ids = nf_chat_prompt_ids(g->chat_prompt, &g->count);
    return g->chat_prompt != NULL;
}

static bool read_prompt(generation *g) {
    if (!g->file)
        return encode(g, g->text, g->text ? strlen(g->text) : 0);
    size_t size;
    char *text = nfi_llm_read_input(g->file, MOST_TEXT_BYTES, &size, &g->talk.error);
    const bool ok = text && encode(g, text, nfi_llm_unify_line_ends(text, size));
    free(text);
    return ok;
}

/* It waits for the first token, so that a prompt that is refused is not printed. */
static void begin_printing(generation *g) {
    const bool echoes = !g->has_begun && !g->is_chat;
    g->has_begun = true;
    if (!echoes)
        return;
    for (size_t i = 0; g->print_ids && i < g->count; i++)
        printf("%d ", g->ids[i]);
    size_t size = 0;
    char *text = g->print_ids ? NULL : nf_tokenizer_decode(g->talk.tokenizer, g->ids, g->count, NULL, &size, NULL);
    if (text)
        nfi_cli_print_text(text, size);
    free(text);
}

static int print_token(int32_t id, const char *text, size_t size, void *user) {
    generation *g = user;
    begin_printing(g);
    g->made += id >= 0;
    if (g->print_ids && id >= 0)
        printf("%d ", id);
    nfi_cli_print_text(text, g->print_ids ? 0 : size);
    return ferror(stdout) || g->lost_logits;
}

static void keep_logits(nf_ctx *c, nf_tensor *logits, void *user) {
    generation *g = user;
    nf_tensor **larger = realloc(g->logits, ((size_t)g->logits_count + 1) * sizeof(nf_tensor *));
    g->lost_logits |= !larger;
    if (!larger)
        return;
    g->logits = larger;
    g->logits[g->logits_count++] = nf_take(c, nf_clone(c, nf_cast(c, logits, NF_F32)));
}

static bool save_logits(generation *g) {
    nf_ctx *c = g->talk.c;
    if (g->lost_logits)
        return nfi_llm_out_of_memory(&g->talk.error);
    nf_save_npy(c, g->logits_file, nf_concat(c, g->logits, g->logits_count, 0));
    return nfi_llm_check(c, &g->talk.error);
}

static bool run(generation *g) {
    nfi_cli_talk *t = &g->talk;
    t->opts.flags = (g->ignore_end ? NF_LLM_IGNORE_END : 0) | (g->is_chat ? 0 : NF_LLM_CONTINUE_TEXT);
    t->opts.on_logits = g->logits_file ? keep_logits : NULL;
    if (!t->opts.max_tokens && !t->opts.max_length && (!g->is_chat || g->ignore_end))
        t->opts.max_tokens = USUAL_TOKENS;
    const int64_t began = nfi_clock_ns();
    const clock_t cpu_began = clock();
    nf_llm_stop stop;
    nf_llm_generate(t->generator, g->ids, g->count, &t->opts, print_token, g, &stop, &t->error);
    const double took = (double)(nfi_clock_ns() - began) * 1e-9,
                 cpu_took = (double)(clock() - cpu_began) / CLOCKS_PER_SEC;
    if (stop)
        begin_printing(g);
    if (g->has_begun)
        nfi_cli_print_text("\n", 1);
    if (!stop || ferror(stdout)) /* main reports the latter */
        return stop != 0;
    if (stop == NF_LLM_STOP_POSITIONS)
        nfi_cli_fail(0, "the text has reached the end of the model's %" PRId64 " positions",
                     nf_llm_model_max_length(t->model));
    const int64_t drawn = g->made + (stop == NF_LLM_STOP_END);
    fprintf(stderr, "%" PRId64 " tokens after a prompt of %zu in %.4f s (%.4f s of CPU) on %s: %.1f a second\n", drawn,
            g->count ? g->count : 1, took, cpu_took, nf_ctx_device(t->c), (double)drawn / took);
    return !g->logits_file || save_logits(g);
}

int nfi_cli_generate(int argc, char **argv) {
    generation g = {0};
    parse(&g, argc, argv);
    const bool ok =
        nfi_cli_talk_load_text(&g.talk, g.is_chat) && read_prompt(&g) && nfi_cli_talk_load_model(&g.talk) && run(&g);
    for (int i = 0; i < g.logits_count; i++)
        nf_release(g.logits[i]);
    free(g.logits);
    nf_chat_prompt_free(g.chat_prompt);
    nf_tokenizer_encoding_free(&g.encoding);
    return nfi_cli_talk_finish(&g.talk, ok);
}
