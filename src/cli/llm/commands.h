/* The subcommands for language models, which need libneuralforge-llm. They are called as those of cli/commands.h are,
 * but print their own usage, through cli_parse. */
#ifndef NFI_CLI_LLM_COMMANDS_H
#define NFI_CLI_LLM_COMMANDS_H

#include "cli/commands.h"

int nfi_cli_generate(int argc, char **argv);
int nfi_cli_chat(int argc, char **argv);
int nfi_cli_tokenize(int argc, char **argv);
int nfi_cli_finetune(int argc, char **argv);
int nfi_cli_quantize(int argc, char **argv);
int nfi_cli_serve(int argc, char **argv);

#endif
