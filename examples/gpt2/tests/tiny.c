#include "tiny.h"

#include "common/cli.h"
#include "common/text.h"
#include "llm/files.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

enum { W = TINY_WIDTH, HEAD = W / TINY_HEADS, MAX_TENSORS = 40, MERGES = ID_END - ID_HE };

/* An element of the tensor "h.LAYER.STEM.ENDING", or of "STEM.ENDING" for a layer of -1. */
static float element(int layer, const char *stem, const char *ending, int index) {
    uint64_t state = (uint64_t)index * 16 + (uint64_t)(layer + 1) * 2 + (ending[0] == 'w');
    for (const char *letter = stem; *letter; letter++) {
        random_fraction(&state);
        state ^= (state >> 29) + (uint64_t)*letter;
    }
    return (float)(random_fraction(&state) - 0.5 + (stem[0] == 'l' && ending[0] == 'w'));
}

/* ---- The folder ---- */

typedef struct {
    nf_ctx *c;
    const char *prefix;
    char text[MAX_TENSORS][48];
    const char *names[MAX_TENSORS];
    nf_tensor *tensors[MAX_TENSORS];
    int count;
} contents;

/* rows is 0 for a vector. */
static void add(contents *f, int layer, const char *stem, const char *ending, int rows, int columns) {
    static float values[TINY_TOKENS * W];
    const int64_t dims[] = {rows ? rows : 1, columns}, count = dims[0] * columns;
    for (int i = 0; i < count; i++)
        values[i] = element(layer, stem, ending, i);
    if (layer < 0)
        snprintf(f->text[f->count], sizeof *f->text, "%s%s.%s", f->prefix, stem, ending);
    else
        snprintf(f->text[f->count], sizeof *f->text, "%sh.%d.%s.%s", f->prefix, layer, stem, ending);
    f->names[f->count] = f->text[f->count];
    f->tensors[f->count++] = nf_from_host(f->c, NF_F32, dims + !rows, 2 - !rows, values, count * sizeof *values);
}

static void add_layer(contents *f, int layer, const char *stem, int in, int out) {
    add(f, layer, stem, "weight", in, out);
    add(f, layer, stem, "bias", 0, out);
}

static bool write_weights(const char *folder, tiny_style style) {
    contents f = {.c = nf_ctx_new("cpu"), .prefix = style == TINY_NEW ? "transformer." : ""};
    add(&f, -1, "wte", "weight", TINY_TOKENS, W);
    add(&f, -1, "wpe", "weight", TINY_POSITIONS, W);
    add_layer(&f, -1, "ln_f", 0, W);
    for (int layer = 0; layer < TINY_LAYERS; layer++) {
        add_layer(&f, layer, "ln_1", 0, W);
        add_layer(&f, layer, "attn.c_attn", W, 3 * W);
        add_layer(&f, layer, "attn.c_proj", W, W);
        add_layer(&f, layer, "ln_2", 0, W);
        add_layer(&f, layer, "mlp.c_fc", W, TINY_HIDDEN);
        add_layer(&f, layer, "mlp.c_proj", TINY_HIDDEN, W);
        if (style == TINY_OLD)
            add(&f, layer, "attn", "bias", TINY_POSITIONS, TINY_POSITIONS);
    }
    f.names[f.count] = "lm_head.weight";
    f.tensors[f.count] = f.tensors[0];
    const nf_save_opts opts = {.size = sizeof opts, .shard_bytes = style == TINY_NEW ? 20000 : 0};
    const file_path path = path_in(folder, style == TINY_NEW ? "model.safetensors.index.json" : "model.safetensors");
    nf_save_safetensors(f.c, path.text, f.names, f.tensors, f.count + (style == TINY_NEW), &opts);
    const bool ok = healthy(f.c);
    nf_ctx_free(f.c);
    return ok;
}

static bool write_json(const char *folder, const char *name, json_t *root) {
    const bool ok = json_dump_file(root, path_in(folder, name).text, JSON_INDENT(2)) == 0;
    json_decref(root);
    return ok;
}

static json_t *byte_vocabulary(void) {
    json_t *vocabulary = json_object();
    for (int byte = 0; byte < 256; byte++) {
        const int letter = byte <= 32 ? 256 + byte : byte >= 127 && byte <= 160 ? 162 + byte : byte == 173 ? 323 : byte;
        const char narrow[] = {(char)letter, 0}, wide[] = {(char)(0xc0 | letter >> 6), (char)(0x80 | letter % 64), 0};
        json_object_set_new(vocabulary, letter < 128 ? narrow : wide, json_integer(byte));
    }
    return vocabulary;
}

static bool write_tokenizer(const char *folder, tiny_style style) {
    static const char *const pairs[MERGES][2] = {{"h", "e"}, {"Ġ", "t"}, {"Ġt", "he"}, {"a", "a"},
                                                 {"Ã", "©"}, {"'", "s"}, {"Ġ", "Ġ"},   {"a", "1"}};
    json_t *vocabulary = byte_vocabulary(), *merges = json_array();
    char lines[256] = "#version: 0.2\r\n", both[16];
    for (int i = 0; i < MERGES; i++) {
        snprintf(both, sizeof both, "%s%s", pairs[i][0], pairs[i][1]);
        json_object_set_new(vocabulary, both, json_integer(ID_HE + i));
        json_array_append_new(merges, json_pack("[ss]", pairs[i][0], pairs[i][1]));
        snprintf(lines + strlen(lines), sizeof lines - strlen(lines), "%s %s\r\n", pairs[i][0], pairs[i][1]);
    }
    if (style == TINY_NEW)
        return write_json(folder, "tokenizer.json",
                          json_pack("{s[{sssi}] s{ss} s{sssoso}}", "added_tokens", "content", "<|endoftext|>", "id",
                                    ID_END, "pre_tokenizer", "type", "ByteLevel", "model", "type", "BPE", "vocab",
                                    vocabulary, "merges", merges));
    json_decref(merges);
    json_object_set_new(vocabulary, "<|endoftext|>", json_integer(ID_END));
    return write_json(folder, "vocab.json", vocabulary) &&
           write_file(path_in(folder, "merges.txt").text, lines, strlen(lines));
}

bool tiny_write(const char *folder, tiny_style style) {
    return mkdir(folder, 0777) == 0 && write_weights(folder, style) && write_tokenizer(folder, style) &&
           write_json(folder, "config.json",
                      json_pack("{ss si si si si si si si si sb}", "model_type", "gpt2", "n_layer", TINY_LAYERS,
                                "n_head", TINY_HEADS, "n_embd", W, "n_inner", TINY_HIDDEN, "n_positions",
                                TINY_POSITIONS, "vocab_size", TINY_TOKENS, "bos_token_id", ID_END, "eos_token_id",
                                ID_END, "scale_attn_by_inverse_layer_idx", true));
}

/* ---- The reference ---- */

static void normalise(int layer, const char *stem, const double *x, double *y) {
    double mean = 0, variance = 0;
    for (int i = 0; i < W; i++)
        mean += x[i] / W;
    for (int i = 0; i < W; i++)
        variance += (x[i] - mean) * (x[i] - mean) / W;
    for (int i = 0; i < W; i++)
        y[i] =
            (x[i] - mean) / sqrt(variance + 1e-5) * element(layer, stem, "weight", i) + element(layer, stem, "bias", i);
}

/* y += x weight + bias */
static void project(int layer, const char *stem, const double *x, int in, double *y, int out) {
    for (int j = 0; j < out; j++) {
        y[j] += element(layer, stem, "bias", j);
        for (int i = 0; i < in; i++)
            y[j] += x[i] * element(layer, stem, "weight", i * out + j);
    }
}

static void attend(int layer, double (*qkv)[3 * W], int at, double *y) {
    for (int head = 0; head < W; head += HEAD) {
        double total = 0;
        for (int key = 0; key <= at; key++) {
            double score = 0;
            for (int i = head; i < head + HEAD; i++)
                score += qkv[at][i] * qkv[key][W + i] / sqrt(HEAD) / (layer + 1);
            total += exp(score);
            for (int i = head; i < head + HEAD; i++)
                y[i] += exp(score) * qkv[key][2 * W + i];
        }
        for (int i = head; i < head + HEAD; i++)
            y[i] /= total;
    }
}

static void run_block(int layer, double (*qkv)[3 * W], int at, double *x) {
    double normal[W], heads[W] = {0}, hidden[TINY_HIDDEN] = {0};
    normalise(layer, "ln_1", x, normal);
    project(layer, "attn.c_attn", normal, W, qkv[at], 3 * W);
    attend(layer, qkv, at, heads);
    project(layer, "attn.c_proj", heads, W, x, W);
    normalise(layer, "ln_2", x, normal);
    project(layer, "mlp.c_fc", normal, W, hidden, TINY_HIDDEN);
    for (int i = 0; i < TINY_HIDDEN; i++)
        hidden[i] *= (1 + tanh(sqrt(2 / M_PI) * (hidden[i] + 0.044715 * pow(hidden[i], 3)))) / 2;
    project(layer, "mlp.c_proj", hidden, TINY_HIDDEN, x, W);
}

void tiny_logits(const int32_t *ids, int count, double (*logits)[TINY_TOKENS]) {
    double qkv[TINY_LAYERS][TINY_POSITIONS][3 * W] = {0};
    for (int at = 0; at < count; at++) {
        double x[W], normal[W];
        for (int i = 0; i < W; i++)
            x[i] = (double)element(-1, "wte", "weight", ids[at] * W + i) + element(-1, "wpe", "weight", at * W + i);
        for (int layer = 0; layer < TINY_LAYERS; layer++)
            run_block(layer, qkv[layer], at, x);
        normalise(-1, "ln_f", x, normal);
        for (int id = 0; id < TINY_TOKENS; id++) {
            logits[at][id] = 0;
            for (int i = 0; i < W; i++)
                logits[at][id] += normal[i] * element(-1, "wte", "weight", id * W + i);
        }
    }
}
