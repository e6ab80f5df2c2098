/* What `generate` and `chat` share: their common options, loading the folder, and printing a model's text. */
#ifndef NFI_CLI_LLM_TALK_H
#define NFI_CLI_LLM_TALK_H

#include "cli/commands.h"
#include "cli/options/options.h"

#include <neuralforge/llm.h>

typedef struct {
    /* From the command line. A number that is negative was not given. */
    const char *folder, *adapter, *device, *system;
    nf_dtype dtype;
    int64_t tokens, top_k, seed;
    double temperature, top_p, min_p, repetition_penalty;
    bool greedy;

    nf_tokenizer *tokenizer;
    nf_chat_template *chat;
    nf_ctx *c;
    nf_llm_model *model;
    nf_llm_generator *generator;
    nf_llm_generate_opts opts; /* the folder's, and then the command line's */
    nf_llm_error error;
} nfi_cli_talk;

/* Sets up *talk, and parses the common options with the command's own, of which there are at most 8. */
void nfi_cli_talk_parse(nfi_cli_talk *talk, int argc, char **argv, const char *summary, const cli_option *own,
                        int count);

/* The tokenizer and, for a chat, the template; and then the model. Each leaves a failure in talk->error. */
bool nfi_cli_talk_load_text(nfi_cli_talk *talk, bool is_chat);
bool nfi_cli_talk_load_model(nfi_cli_talk *talk);

/* Frees all of it, prints the error unless `ok`, and returns the exit code. */
int nfi_cli_talk_finish(nfi_cli_talk *talk, bool ok);

/* Prints whole UTF-8 to stdout at once. A terminal gets '?' for a control character, which could steer it. */
void nfi_cli_print_text(const char *text, size_t size);

#endif
