/* neuralforge tokenize: prints a text's token ids. */
#include "cli/llm/commands.h"
#include "cli/options/options.h"
#include "llm/base/files.h"

#include <neuralforge/llm/tokenizer.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_SIZE = 1 << 30 };

typedef struct {
    const char *folder, *prompt, *file, *pair;
    bool bare, literal, table;
} request;

/* A line for each token: its id, its type, its bytes in the text, and how the vocabulary writes it, as JSON. */
static bool print_table(const nf_tokenizer *tokenizer, const nf_tokenizer_encoding *e, nf_llm_error *error) {
    for (size_t i = 0; i < e->count; i++) {
        const char *token = nf_tokenizer_token(tokenizer, e->ids[i]);
        json_t *string = json_string(token ? token : "");
        if (!string)
            return nfi_llm_out_of_memory(error);
        printf("%d\t%d\t%zu\t%zu\t", e->ids[i], e->types[i], e->spans[i].start, e->spans[i].end);
        json_dumpf(string, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        putchar('\n');
        json_decref(string);
    }
    return true;
}

static bool tokenize(const request *r, const nf_tokenizer *tokenizer, const char *text, size_t size,
                     nf_llm_error *error) {
    const nf_tokenizer_encode_opts opts = {.size = sizeof opts,
                                           .bare = r->bare,
                                           .want_spans = r->table,
                                           .want_types = r->table,
                                           .pair = r->pair,
                                           .pair_size = r->pair ? strlen(r->pair) : 0,
                                           .literals = &(nf_tokenizer_range){0, size},
                                           .literal_count = r->literal};
    nf_tokenizer_encoding e;
    const bool ok = nf_tokenizer_encode(tokenizer, text, size, &opts, &e, error) == NF_OK &&
                    (!r->table || print_table(tokenizer, &e, error));
    for (size_t i = 0; !r->table && i < e.count; i++)
        printf("%d%c", e.ids[i], i + 1 < e.count ? ' ' : '\n');
    nf_tokenizer_encoding_free(&e);
    return ok;
}

int nfi_cli_tokenize(int argc, char **argv) {
    request r = {0};
    const cli_option options[] = {
        {"--model", "a Hugging Face folder", "required", .word = &r.folder},
        {"--prompt", "the text", NULL, .word = &r.prompt, .may_be_empty = true},
        {"--text", "a file, in place of --prompt", NULL, .word = &r.file, .excludes = "--prompt"},
        {"--pair", "the second text of a pair", NULL, .word = &r.pair},
        {"--bare", "adds no tokens, such as <s>, round the text", NULL, .given = &r.bare},
        {"--literal", "special tokens that the text spells stay text", NULL, .given = &r.literal, .excludes = "--pair"},
        {"--table", "prints a line for each token: id, type, start, end and spelling", NULL, .given = &r.table},
    };
    cli_parse(argc, argv, "Prints a text's token ids.", options, NFI_COUNT(options));
    if (!r.prompt && !r.file)
        return nfi_cli_fail(NFI_EXIT_USAGE, "--prompt TEXT or --text FILE is required; --help lists the options");
    nf_llm_error error;
    size_t size = r.prompt ? strlen(r.prompt) : 0;
    nf_tokenizer *tokenizer = nf_tokenizer_load(r.folder, &error);
    char *bytes = tokenizer && r.file ? nfi_llm_read_input(r.file, MAX_FILE_SIZE, &size, &error) : NULL;
    const char *text = r.file ? bytes : r.prompt;
    const bool ok = tokenizer && text && tokenize(&r, tokenizer, text, size, &error);
    free(bytes);
    nf_tokenizer_free(tokenizer);
    return ok ? EXIT_SUCCESS : nfi_cli_fail_escaped(error.message);
}
