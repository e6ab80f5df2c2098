/* gpt2 generate: continues a prompt. */
#include "commands.h"

#include "decoding.h"
#include "llm/generation.h"

#include <stdlib.h>

static bool run(workspace *w, generation *g, nf_dtype dtype) {
    const gpt2_config *m = &w->model.config;
    const int32_t begin = (int32_t)m->begin_token;
    const int64_t given = (int64_t)w->tokens.count, length = given ? given : 1;
    if (given == 0 && (begin < 0 || begin >= m->vocabulary))
        return complain("give a --prompt: config.json has no \"bos_token_id\" in the vocabulary to start from");
    g->tokenizer = w->tokenizer;
    g->end_tokens = &m->end_token;
    g->end_token_count = 1;
    return generation_fit(g, length, m->positions) && weights_load(w->c, &w->model, w->folder, dtype, false) &&
           generate(w->c, g, gpt2_for_decoding(&w->model), given ? w->tokens.ids : &begin, length, given);
}

int generate_main(int argc, char **argv) {
    workspace w = {0};
    generation g = GENERATION_DEFAULTS;
    const char *device = "auto", *prompt = NULL, *file = NULL;
    nf_dtype dtype = NF_F32;
    const cli_option options[] = {
        {"--model", "a Hugging Face folder", "required", .word = &w.folder},
        {"--prompt", "the text to continue", "none", .word = &prompt},
        {"--text", "a file, in place of --prompt", NULL, .word = &file},
        {"--device", "auto, cpu, cuda or cuda:N", "auto", .word = &device},
        {"--dtype", "f32, bf16 or f16", "f32", .dtype = &dtype},
        GENERATION_OPTIONS(g),
    };
    cli_parse(argc, argv, "generate: continues a prompt.", options, sizeof options / sizeof *options);
    require(w.folder, "--model FOLDER");
    generation_check_options(&g);
    const bool ok = workspace_open(&w, device, file, prompt) && run(&w, &g, dtype);
    workspace_close(&w);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
