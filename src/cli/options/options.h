/* A program's options, as a table. The examples compile this folder too, so it uses only the public headers. */
#ifndef NFI_CLI_OPTIONS_H
#define NFI_CLI_OPTIONS_H

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

enum { EXIT_USAGE = 2 };

/* One option, with exactly one of the pointers set. What it points to is left alone unless the option is given. */
typedef struct {
    const char *flag, *help;
    const char *fallback; /* the default in words, or NULL; "required" is enforced */
    int64_t *integer, low, high;
    double *positive;
    double *nonnegative;
    double *fraction; /* from 0 to below 1 */
    double *share;    /* above 0 and up to 1 */
    nf_dtype *dtype;  /* f32, bf16 or f16 */
    const char **word;
    bool may_be_empty;            /* of a word */
    bool *given;                  /* of an option that takes no value */
    const char *excludes, *needs; /* another option's flag, or NULL */
} cli_option;

/* Takes "--flag value" and "--flag=value", with no abbreviations, for at most 63 options. argv[0] is the name of the
 * program or of its subcommand. Exits after --help, which prints the summary and the options, and with EXIT_USAGE after
 * saying what is wrong. */
void cli_parse(int argc, char **argv, const char *summary, const cli_option *options, int count);

#endif
