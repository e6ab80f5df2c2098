#include "options.h"

#include <assert.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 63 };

#define REFUSE(...) errx(EXIT_USAGE, __VA_ARGS__)

static void set_integer(const cli_option *o, const char *word) {
    char *end;
    errno = 0;
    *o->integer = strtoll(word, &end, 10);
    if (errno || end == word || *end || *o->integer < o->low || *o->integer > o->high)
        REFUSE("%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"", o->flag, o->low, o->high, word);
}

static void set_dtype(const cli_option *o, const char *word) {
    const nf_dtype dtypes[] = {NF_F32, NF_BF16, NF_F16};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (strcmp(word, nf_dtype_name(dtypes[i])) == 0) {
            *o->dtype = dtypes[i];
            return;
        }
    REFUSE("%s takes f32, bf16 or f16, not \"%s\"", o->flag, word);
}

static void set_real(const cli_option *o, const char *word) {
    char *end;
    double value = strtod(word, &end);
    if (end == word || *end || !isfinite(value))
        value = NAN;
    if (o->positive && !((*o->positive = value) > 0))
        REFUSE("%s takes a number above 0, not \"%s\"", o->flag, word);
    if (o->nonnegative && !((*o->nonnegative = value) >= 0))
        REFUSE("%s takes a number from 0 up, not \"%s\"", o->flag, word);
    if (o->fraction && !((*o->fraction = value) >= 0 && value < 1))
        REFUSE("%s takes a number from 0 to below 1, not \"%s\"", o->flag, word);
    if (o->share && !((*o->share = value) > 0 && value <= 1))
        REFUSE("%s takes a number above 0 and up to 1, not \"%s\"", o->flag, word);
}

/* `value` is NULL if there is none. */
static void set_option(const cli_option *o, const char *value) {
    const char *word = value ? value : "";
    if (o->given && *word)
        REFUSE("%s takes no value", o->flag);
    if (o->word && !*word && !(value && o->may_be_empty))
        REFUSE("%s needs a value", o->flag);
    if (o->given)
        *o->given = true;
    else if (o->word)
        *o->word = word;
    else if (o->integer)
        set_integer(o, word);
    else if (o->dtype)
        set_dtype(o, word);
    else
        set_real(o, word);
}

static void print_help(const char *command, const char *summary, const cli_option *options, int count) {
    printf("Usage: %s ", program_invocation_short_name);
    if (strcmp(command, program_invocation_name) != 0)
        printf("%s ", command);
    printf("[options]\n%s\n\n", summary);
    for (const cli_option *o = options; o < options + count; o++) {
        const char *value = o->given ? "" : o->integer ? "N" : o->word || o->dtype ? "NAME" : "X";
        printf("  %s %-*s %s", o->flag, 22 - (int)strlen(o->flag), value, o->help);
        if (o->fallback)
            printf(" (%s)", o->fallback);
        putchar('\n');
    }
}

/* The count if there is none. */
static int find_option(const cli_option *options, int count, const char *flag, size_t length) {
    int i = 0;
    while (i < count && (strlen(options[i].flag) != length || strncmp(flag, options[i].flag, length) != 0))
        i++;
    return i;
}

/* `given` has a bit for each option. */
static void check_combination(const cli_option *options, int count, uint64_t given) {
    for (int i = 0; i < count; i++) {
        const cli_option *o = &options[i];
        if (!(given >> i & 1)) {
            if (o->fallback && strcmp(o->fallback, "required") == 0)
                REFUSE("%s is required; --help lists the options", o->flag);
            continue;
        }
        if (o->excludes && given >> find_option(options, count, o->excludes, strlen(o->excludes)) & 1)
            REFUSE("%s and %s exclude each other: give one of them", o->flag, o->excludes);
        if (o->needs && !(given >> find_option(options, count, o->needs, strlen(o->needs)) & 1))
            REFUSE("%s has no effect without %s: give both or neither", o->flag, o->needs);
    }
}

void cli_parse(int argc, char **argv, const char *summary, const cli_option *options, int count) {
    assert(count <= MAX_OPTIONS);
    struct option table[MAX_OPTIONS + 1] = {0};
    for (int i = 0; i < count; i++) /* set_option refuses a value that is not wanted, and one that is missing */
        table[i] = (struct option){.name = options[i].flag + strlen("--"),
                                   .has_arg = options[i].given ? optional_argument : required_argument};
    uint64_t given = 0;
    for (int at = optind = 1; at < argc; at = optind) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(argv[0], summary, options, count);
            if (fflush(stdout) != 0 || ferror(stdout))
                errx(EXIT_FAILURE, "cannot write the output");
            exit(EXIT_SUCCESS);
        }
        /* getopt_long also takes abbreviations, but then a new option could change what an old command line means. */
        const size_t length = strcspn(argv[at], "=");
        const int found = find_option(options, count, argv[at], length);
        if (found == count)
            REFUSE("unknown option \"%.*s\"; --help lists the options", (int)length, argv[at]);
        optarg = NULL;
        getopt_long(argc, argv, "+:", table, NULL);
        set_option(&options[found], optarg);
        given |= UINT64_C(1) << found;
    }
    check_combination(options, count, given);
}
