#include "options.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HEAD_SIZE = 256 };

void options_print_help(void) {
    puts("Usage: train_gpt --text FILE [options]\n"
         "Trains a byte-level GPT on a text, then prints its held-out loss and a sample.\n"
         "\n"
         "                                                        default on a GPU / on the CPU\n"
         "  --text FILE      the text to learn\n"
         "  --device NAME    auto, cpu, cuda or cuda:N            auto\n"
         "  --dtype NAME     f32, or bf16 for mixed precision     bf16 / f32\n"
         "  --steps N        optimizer steps                      1500 / 600\n"
         "  --batch N        sequences a step                     64 / 16\n"
         "  --context N      bytes a sequence                     256 / 64\n"
         "  --layers N       transformer blocks                   6 / 2\n"
         "  --width N        features a position                  384 / 64\n"
         "  --heads N        attention heads; must divide width   by width\n"
         "  --dropout P      from 0 to below 1                    0\n"
         "  --lr RATE        peak learning rate                   by width: 0.001 at 384\n"
         "  --seed N         for weights, batches and the sample  1\n"
         "  --log-every N    steps between progress lines         a twentieth of the steps\n"
         "  --sample N       bytes to generate; 0 for none        400\n"
         "  --help           print this\n"
         "\n"
         "The same sizes and seed give the same weights and batches on every device.");
}

static bool parse_integer(const char *flag, const char *word, int64_t low, int64_t high, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(word, &end, 10);
    if (errno || end == word || *end || *value < low || *value > high)
        return complain("%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"", flag, low, high, word);
    return true;
}

static bool parse_real(const char *word, double *value) {
    char *end;
    *value = strtod(word, &end);
    return end != word && !*end && isfinite(*value);
}

static bool set_option(options *o, const char *flag, const char *word) {
    const struct {
        const char *flag;
        int64_t *value, low, high;
    } integers[] = {
        {"--steps", &o->steps, 1, INT32_MAX}, {"--batch", &o->batch, 1, 1 << 20},
        {"--layers", &o->layers, 1, 1024},    {"--width", &o->width, 1, 1 << 16},
        {"--heads", &o->heads, 1, 1 << 16},   {"--context", &o->context, 1, 1 << 20},
        {"--sample", &o->sample, 0, 1 << 20}, {"--log-every", &o->log_every, 1, INT32_MAX},
        {"--seed", &o->seed, 0, INT64_MAX},
    };
    for (size_t i = 0; i < sizeof integers / sizeof *integers; i++)
        if (strcmp(flag, integers[i].flag) == 0)
            return parse_integer(flag, word, integers[i].low, integers[i].high, integers[i].value);

    if (strcmp(flag, "--lr") == 0)
        return (parse_real(word, &o->lr) && o->lr > 0) || complain("--lr takes a number above 0, not \"%s\"", word);
    if (strcmp(flag, "--dropout") == 0)
        return (parse_real(word, &o->dropout) && o->dropout >= 0 && o->dropout < 1) ||
               complain("--dropout takes a number from 0 to below 1, not \"%s\"", word);
    if (strcmp(flag, "--dtype") == 0) {
        o->dtype = strcmp(word, "f32") == 0 ? NF_F32 : strcmp(word, "bf16") == 0 ? NF_BF16 : 0;
        return o->dtype || complain("--dtype takes f32 or bf16, not \"%s\"", word);
    }
    if (strcmp(flag, "--device") == 0)
        o->device = word;
    else if (strcmp(flag, "--text") == 0)
        o->text = word;
    else
        return complain("unknown option \"%s\"; --help lists the options", flag);
    return *word || complain("%s needs a value", flag);
}

bool options_parse(options *o, int argc, char **argv) {
    *o = (options){.device = "auto", .seed = 1, .sample = 400};
    for (int i = 1; i < argc; i++) {
        char *flag = argv[i], *equals = strchr(flag, '=');
        if (strcmp(flag, "--help") == 0 || strcmp(flag, "-h") == 0) {
            o->help = true;
            return true;
        }
        const char *word = "";
        if (equals) {
            *equals = '\0';
            word = equals + 1;
        } else if (i + 1 < argc) {
            word = argv[++i];
        }
        if (!set_option(o, flag, word))
            return false;
    }
    return o->text || complain("name a text to learn with --text FILE; --help lists the options");
}

/* Heads of 64 run fastest, and a narrow model learns better with four smaller ones. */
static int64_t default_heads(int64_t width) {
    int64_t size = 64;
    while (size > 1 && (width % size != 0 || width / size < 4))
        size--;
    return width / size;
}

bool options_complete(options *o, bool on_gpu) {
    set_default(&o->steps, on_gpu ? 1500 : 600);
    set_default(&o->batch, on_gpu ? 64 : 16);
    set_default(&o->context, on_gpu ? 256 : 64);
    set_default(&o->layers, on_gpu ? 6 : 2);
    set_default(&o->width, on_gpu ? 384 : 64);
    if (!o->dtype)
        o->dtype = on_gpu ? NF_BF16 : NF_F32;

    /* The rest follow from the sizes and not from the device, so that runs on two devices can be compared. */
    set_default(&o->heads, default_heads(o->width));
    set_default(&o->log_every, (o->steps + 19) / 20);
    if (o->lr == 0)
        o->lr = fmin(0.384 / (double)o->width, 0.003);

    if (o->width % o->heads != 0)
        return complain("--heads %" PRId64 " does not divide --width %" PRId64, o->heads, o->width);
    if (o->width / o->heads > MAX_HEAD_SIZE)
        return complain("a head of %" PRId64 " features is over the limit of %d: raise --heads", o->width / o->heads,
                        MAX_HEAD_SIZE);
    return true;
}
