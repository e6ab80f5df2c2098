#include "cli/llm/talk.h"

#include "llm/models/model.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_OWN_OPTIONS = 8 };

void nfi_cli_talk_parse(nfi_cli_talk *talk, int argc, char **argv, const char *summary, const cli_option *own,
                        int count) {
    nfi_cli_talk *t = talk;
    *t = (nfi_cli_talk){.device = "auto", .seed = 1};
    t->tokens = t->top_k = -1;
    t->temperature = t->top_p = t->min_p = t->repetition_penalty = -1;
    static const char usual[] = "the folder's";
    const cli_option common[] = {
        {"--model", "a Hugging Face folder", "required", .word = &t->folder},
        {"--adapter", "the folder of a LoRA adapter", NULL, .word = &t->adapter},
        {"--device", "auto, cpu, cuda or cuda:N", "auto", .word = &t->device},
        {"--dtype", "f32, bf16 or f16", "bf16 on a GPU, else f32", .dtype = &t->dtype},
        {"--tokens", "the most to generate", "the folder's, else 100 or a whole reply", .integer = &t->tokens, 1,
         INT32_MAX},
        {"--greedy", "always take the likeliest token", NULL, .given = &t->greedy},
        {"--temperature", "divides the logits; 0 is --greedy", usual, .nonnegative = &t->temperature,
         .excludes = "--greedy"},
        {"--top-k", "keep the k likeliest; 0 for all", usual, .integer = &t->top_k, 0, INT32_MAX,
         .excludes = "--greedy"},
        {"--top-p", "keep the likeliest that add up to p", usual, .share = &t->top_p, .excludes = "--greedy"},
        {"--min-p", "keep those with this share of the best chance", usual, .fraction = &t->min_p,
         .excludes = "--greedy"},
        {"--repetition-penalty", "above 1, avoid the tokens so far", usual, .positive = &t->repetition_penalty},
        {"--seed", "for the draws", "1", .integer = &t->seed, 0, INT64_MAX},
    };
    cli_option options[NFI_COUNT(common) + MOST_OWN_OPTIONS];
    assert(count <= MOST_OWN_OPTIONS);
    memcpy(options, common, sizeof common);
    memcpy(options + NFI_COUNT(common), own, (size_t)count * sizeof *own);
    cli_parse(argc, argv, summary, options, NFI_COUNT(common) + count);
}

bool nfi_cli_talk_load_text(nfi_cli_talk *talk, bool is_chat) {
    const nfi_llm_path config = nfi_llm_path_in(talk->folder, "config.json");
    if (!nfi_llm_file_exists(config.text))
        return nfi_llm_fail(
            &talk->error, NF_ERR_IO,
            "there is no %s: --model takes the folder of a downloaded model, and --adapter an adapter's", config.text);
    talk->tokenizer = nf_tokenizer_load(talk->folder, &talk->error);
    return talk->tokenizer &&
           (!is_chat || (talk->chat = nf_chat_template_load(talk->folder, talk->tokenizer, &talk->error)));
}

/* Any option for sampling turns it on, even where the folder is greedy. */
static void override_defaults(nfi_cli_talk *t) {
    nf_llm_generate_opts *o = &t->opts;
    if (t->top_k >= 0 || t->top_p >= 0 || t->min_p >= 0)
        o->temperature = t->model->generation.temperature;
    o->temperature = t->greedy ? 0 : t->temperature >= 0 ? t->temperature : o->temperature;
    o->top_k = t->top_k >= 0 ? t->top_k : o->top_k;
    o->top_p = t->top_p >= 0 ? t->top_p : o->top_p;
    o->min_p = t->min_p >= 0 ? t->min_p : o->min_p;
    o->repetition_penalty = t->repetition_penalty >= 0 ? t->repetition_penalty : o->repetition_penalty;
    o->max_tokens = t->tokens >= 0 ? t->tokens : o->max_tokens;
}

bool nfi_cli_talk_load_model(nfi_cli_talk *talk) {
    nfi_cli_talk *t = talk;
    /* As in transformers, an adapter beside the base weights is applied. */
    const bool has_own = nfi_llm_file_exists(nfi_llm_path_in(t->folder, "adapter_config.json").text);
    const bool applies_own = has_own && (!t->adapter || strcmp(t->adapter, t->folder) == 0);
    const nf_llm_model_opts opts = {
        .size = sizeof opts, .flags = applies_own ? NF_LLM_IGNORE_ADAPTER : 0, .dtype = t->dtype};
    t->opts.size = sizeof t->opts;
    t->c = nf_ctx_new(t->device);
    t->model = nf_llm_model_load(t->c, t->folder, &opts, &t->error);
    if (!t->model || nf_llm_generate_defaults(t->model, &t->opts, &t->error) != NF_OK)
        return false;
    override_defaults(t);
    nf_seed(t->c, (uint64_t)t->seed);
    t->generator = nf_llm_generator_new(t->c, t->model, t->tokenizer, applies_own ? t->folder : t->adapter, &t->error);
    return t->generator != NULL;
}

int nfi_cli_talk_finish(nfi_cli_talk *talk, bool ok) {
    nf_llm_generator_free(talk->generator);
    nf_llm_model_free(talk->model);
    nf_ctx_free(talk->c);
    nf_chat_template_free(talk->chat);
    nf_tokenizer_free(talk->tokenizer);
    return ok ? EXIT_SUCCESS : nfi_cli_fail_escaped(talk->error.message);
}

static void print_to_terminal(const unsigned char *at, const unsigned char *end) {
    for (; at < end; at++) {
        const bool is_c1 = at[0] == 0xc2 && at + 1 < end && at[1] < 0xa0; /* U+0080 to U+009F */
        const bool is_control = is_c1 || *at == 0x7f || (*at < ' ' && *at != '\n' && *at != '\t');
        if (*at != '\r')
            putchar(is_control ? '?' : *at);
        at += is_c1;
    }
}

void nfi_cli_print_text(const char *text, size_t size) {
    if (isatty(STDOUT_FILENO))
        print_to_terminal((const unsigned char *)text, (const unsigned char *)text + size);
    else
        fwrite(text, 1, size, stdout);
    fflush(stdout);
}
