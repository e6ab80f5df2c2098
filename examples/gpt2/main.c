/* Runs and fine-tunes GPT-2 from a Hugging Face folder. docs/gpt2.md describes it. */
#include "commands.h"

#include "llm/files.h"

#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

void require(const char *value, const char *option) {
    if (!value) {
        complain("%s is required; --help lists the options", option);
        exit(EXIT_USAGE);
    }
}

static bool encode(workspace *w, const char *file, const char *text) {
    w->tokenizer = tokenizer_load(w->folder);
    if (!w->tokenizer)
        return false;
    if (!file)
        return !text || tokenizer_encode(w->tokenizer, text, strlen(text), &w->tokens);
    size_t size;
    char *bytes = read_text(file, &size);
    bool ok = bytes && tokenizer_encode(w->tokenizer, bytes, size, &w->tokens);
    free(bytes);
    return ok;
}

bool workspace_open(workspace *w, const char *device, const char *file, const char *text) {
    if (!config_load(&w->model.config, w->folder) || !encode(w, file, text))
        return false;
    for (size_t i = 0; i < w->tokens.count; i++)
        if (w->tokens.ids[i] >= w->model.config.vocabulary)
            return complain("the text has the token %d, but \"vocab_size\" is %" PRId64
                            ": the tokenizer in %s does not fit the model",
                            w->tokens.ids[i], w->model.config.vocabulary, w->folder);
    w->c = nf_ctx_new(device);
    return healthy(w->c);
}

void workspace_close(workspace *w) {
    free(w->tokens.ids);
    tokenizer_free(w->tokenizer);
    weights_free(&w->model);
    nf_ctx_free(w->c);
}

static int tokenize_main(int argc, char **argv) {
    workspace w = {0};
    const char *prompt = NULL, *file = NULL;
    const cli_option options[] = {
        {"--model", "a Hugging Face folder", "required", .word = &w.folder},
        {"--prompt", "the text", NULL, .word = &prompt},
        {"--text", "a file, in place of --prompt", NULL, .word = &file},
    };
    cli_parse(argc, argv, "tokenize: prints a text's token ids.", options, sizeof options / sizeof *options);
    require(w.folder, "--model FOLDER");
    require(file ? file : prompt, "--prompt TEXT or --text FILE");
    const bool ok = encode(&w, file, prompt);
    for (size_t i = 0; ok && i < w.tokens.count; i++)
        printf("%d%c", w.tokens.ids[i], i + 1 < w.tokens.count ? ' ' : '\n');
    workspace_close(&w);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "");
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "generate") == 0)
        return generate_main(argc - 1, argv + 1);
    if (strcmp(command, "finetune") == 0)
        return finetune_main(argc - 1, argv + 1);
    if (strcmp(command, "tokenize") == 0)
        return tokenize_main(argc - 1, argv + 1);
    const bool asked = strcmp(command, "--help") == 0 || strcmp(command, "-h") == 0;
    fputs("Usage: gpt2 generate --model FOLDER --prompt TEXT\n"
          "       gpt2 finetune --model FOLDER --text FILE --out FOLDER\n"
          "       gpt2 tokenize --model FOLDER --prompt TEXT\n"
          "FOLDER is a GPT-2 model as Hugging Face serves it. Each command takes --help.\n",
          asked ? stdout : stderr);
    return asked ? EXIT_SUCCESS : EXIT_USAGE;
}
