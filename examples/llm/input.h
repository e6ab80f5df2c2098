/* The text that a command is given, for any language model. */
#ifndef EXAMPLES_LLM_INPUT_H
#define EXAMPLES_LLM_INPUT_H

#include "tokenizer.h"

/* Exits with EXIT_USAGE if an option that is needed was not given. */
void require(const char *value, const char *option);

/* Encodes the file or, if that is NULL, the text (nullable too), and refuses ids that the model lacks. Returns the
 * folder's tokenizer, or NULL after saying why on stderr. */
tokenizer *encode_input(const char *folder, const char *file, const char *text, int64_t vocabulary, token_list *tokens);

/* The `tokenize` command. Returns the exit code. */
int tokenize_main(int argc, char **argv);

#endif
