/* The program's commands, and what they share. Each command returns the exit code. */
#ifndef EXAMPLES_GPT2_COMMANDS_H
#define EXAMPLES_GPT2_COMMANDS_H

#include "common/cli.h"
#include "llm/input.h"
#include "weights.h"

int generate_main(int argc, char **argv);
int finetune_main(int argc, char **argv);

typedef struct {
    const char *folder;
    nf_ctx *c;
    gpt2 model;
    tokenizer *tokenizer;
    token_list tokens;
} workspace;

/* Reads all but the weights, and encodes the file. Call workspace_close either way. */
bool workspace_open(workspace *w, const char *device, const char *file);
void workspace_close(workspace *w);

#endif
