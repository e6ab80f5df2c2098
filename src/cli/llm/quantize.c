/* neuralforge quantize: writes a copy of a model's folder whose weights have 4 or 8 bits. */
#include "cli/llm/commands.h"
#include "cli/llm/stopping.h"
#include "cli/options/options.h"

#include <inttypes.h>
#include <neuralforge/llm.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { PROGRESS_LINES = 20 };

typedef struct {
    nf_llm_quantize_progress last;
    double worst_error;
    char worst_layer[128];
} report;

static int on_layer(const nf_llm_quantize_progress *p, void *user) {
    report *r = user;
    r->last = *p;
    if (p->error >= r->worst_error) {
        r->worst_error = p->error;
        snprintf(r->worst_layer, sizeof r->worst_layer, "%s", p->layer);
    }
    if (p->done * PROGRESS_LINES / p->count != (p->done - 1) * PROGRESS_LINES / p->count) {
        printf("layer %" PRId32 " of %" PRId32 ": error so far %.2f%%\n", p->done, p->count, 100 * p->total_error);
        fflush(stdout);
    }
    return nfi_cli_stop_signal();
}

static void print_report(const report *r, const char *format, const char *output) {
    const nf_llm_quantize_progress *p = &r->last;
    if (p->group_size)
        printf("format: %s, with a scale for each %" PRId64 " weights\n", format, p->group_size);
    else
        printf("format: %s, with a scale for each row\n", format);
    printf("size:   %.1f MiB of linear layers became %.1f MiB\n", (double)p->bytes_before / (1 << 20),
           (double)p->bytes_after / (1 << 20));
    printf("error:  %.2f%% of the weights' norm; at most %.2f%%, in %s\nsaved %s\n", 100 * p->total_error,
           100 * r->worst_error, r->worst_layer, output);
}

static nf_quant_format format_named(const char *name) {
    return strcmp(name, "int4") == 0   ? NF_QUANT_INT4
           : strcmp(name, "int8") == 0 ? NF_QUANT_INT8
           : strcmp(name, "fp8") == 0  ? NF_QUANT_FP8
                                       : 0;
}

int nfi_cli_quantize(int argc, char **argv) {
    nf_llm_quantize_opts opts = {.size = sizeof opts};
    const char *model = "", *format = "", *output = "";
    bool asymmetric = false;
    const cli_option options[] = {
        {"--model", "a Hugging Face folder", "required", .word = &model},
        {"--format", "int4, int8 or fp8", "required", .word = &format},
        {"--output", "a new or empty folder for the result", "required", .word = &output},
        {"--group-size", "weights that share a scale", "a row, or in int4 up to 128", .integer = &opts.group_size, 1,
         1 << 24},
        {"--asymmetric", "give integers a zero point beside each scale", .given = &asymmetric},
    };
    cli_parse(argc, argv,
              "Rounds a model's linear layers to 4 or 8 bits, and saves a compressed-tensors folder that\n"
              "transformers also loads. It runs on the CPU.",
              options, NFI_COUNT(options));
    opts.format = format_named(format);
    opts.asymmetric = asymmetric;
    if (!opts.format)
        exit(nfi_cli_fail(NFI_EXIT_USAGE, "--format must be int4, int8 or fp8"));
    if (asymmetric && opts.format == NF_QUANT_FP8)
        exit(nfi_cli_fail(NFI_EXIT_USAGE, "--asymmetric needs the format int4 or int8"));

    nfi_cli_note_stop_signals(); /* the work then stops after a layer, and its files are removed */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL); /* losing the progress is no reason to stop */
    report r = {0};
    nf_llm_error error;
    if (nf_llm_quantize(model, output, &opts, on_layer, &r, &error) != NF_OK)
        return nfi_cli_fail_escaped(error.message);
    print_report(&r, format, output);
    return EXIT_SUCCESS;
}
