#include "llm/quant/layer.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

static const char *const endings[][NFI_QUANT_ROLES] = {
    [NFI_QUANT_COMPRESSED_TENSORS] = {"weight", "weight_scale", "weight_zero_point", "weight_g_idx", "weight_shape",
                                      "input_scale", "input_zero_point"},
    [NFI_QUANT_GPTQ] = {"qweight", "scales", "qzeros", "g_idx"},
    [NFI_QUANT_AWQ] = {"qweight", "scales", "qzeros"},
    [NFI_QUANT_BLOCK_FP8] = {"weight", "weight_scale_inv"},
};

static void name_tensor(char name[NFI_QUANT_NAME_SIZE], const char *weight, const char *ending) {
    snprintf(name, NFI_QUANT_NAME_SIZE, "%.*s%s", (int)(strlen(weight) - strlen("weight")), weight, ending);
}

static bool has(const nfi_quant_source *source, const char *name) {
    return nf_archive_shape(source->archive, name, NULL, 0) >= 0;
}

static bool has_scales(const nfi_quant_source *source, const char *weight) {
    char name[NFI_QUANT_NAME_SIZE];
    name_tensor(name, weight, endings[source->scheme->method][NFI_QUANT_SCALES]);
    return has(source, name);
}

bool nfi_quant_holds(const nfi_quant_source *source, const char *weight) {
    const char *dot = strrchr(weight, '.');
    if (!source->scheme->method || !dot || strcmp(dot, ".weight") != 0)
        return false;
    return has_scales(source, weight) || (source->scheme->method == NFI_QUANT_BLOCK_FP8 &&
                                          nf_archive_dtype(source->archive, weight, NULL) == NF_F8_E4M3);
}

/* `dtypes` has the file's spellings, with a space on both sides of each. Axes of length 1 may be left out. */
static bool check(const nfi_quant_source *source, const char *name, const char *dtypes, int64_t rows, int64_t columns) {
    int64_t its[2] = {1, 1};
    const int rank = nf_archive_shape(source->archive, name, its, 2);
    if (rank < 0)
        return nfi_llm_fail(source->error, NF_ERR_FORMAT, "the weights in %s lack %s, which config.json calls for",
                            source->folder, name);
    const char *spelling;
    char word[32];
    nf_archive_dtype(source->archive, name, &spelling);
    snprintf(word, sizeof word, " %s ", spelling);
    if (!strstr(dtypes, word))
        return nfi_llm_fail(source->error, NF_ERR_FORMAT, "%s in %s is %s, but config.json calls for%.*s", name,
                            source->folder, spelling, (int)strlen(dtypes) - 1, dtypes);
    if (rank > 2)
        return nfi_llm_fail(source->error, NF_ERR_FORMAT, "%s in %s has %d axes", name, source->folder, rank);
    return (its[0] == rows && its[1] == columns) || (rank == 1 && rows == 1 && its[0] == columns) ||
           nfi_llm_fail(source->error, NF_ERR_FORMAT,
                        "%s in %s is [%" PRId64 ", %" PRId64 "], but config.json calls for [%" PRId64 ", %" PRId64 "]",
                        name, source->folder, its[0], its[1], rows, columns);
}

#define FLOATS " F32 or F16 or BF16 "

/* GPTQ and AWQ store the transpose. GPTQ packs a word from several inputs, and AWQ from several outputs. */
static bool check_transposed(const nfi_quant_source *source, const nfi_quant_layer *l) {
    const int per_word = nfi_quant_per_word(l->rule->format);
    const int64_t row_words = howmany(l->rows, per_word);
    const bool is_awq = source->scheme->method == NFI_QUANT_AWQ;
    return check(source, l->names[NFI_QUANT_VALUES], " I32 ", is_awq ? l->columns : howmany(l->columns, per_word),
                 is_awq ? row_words : l->rows) &&
           check(source, l->names[NFI_QUANT_SCALES], FLOATS, l->scale_columns, l->rows) &&
           check(source, l->names[NFI_QUANT_ZEROS], " I32 ", l->scale_columns, row_words);
}

/* compressed-tensors packs the zero points of several rows into a word, in some versions and for some strategies. */
static bool check_upright(const nfi_quant_source *source, const nfi_quant_layer *l) {
    const nfi_quant_rule *rule = l->rule;
    const int per_word = nfi_quant_per_word(rule->format);
    const char *zeros = l->names[NFI_QUANT_ZEROS];
    const char *dtype = rule->in_words ? " I32 " : rule->format == NF_QUANT_FP8 ? " F8_E4M3 " : " I8 ";
    const bool zeros_in_words = rule->in_words && nf_archive_dtype(source->archive, zeros, NULL) != NF_I8;
    return check(source, l->names[NFI_QUANT_VALUES], dtype, l->rows,
                 rule->in_words ? howmany(l->columns, per_word) : l->columns) &&
           check(source, l->names[NFI_QUANT_SCALES], FLOATS, l->scale_rows, l->scale_columns) &&
           (!*zeros || check(source, zeros, zeros_in_words ? " I32 " : " I8 ",
                             zeros_in_words ? howmany(l->scale_rows, per_word) : l->scale_rows, l->scale_columns)) &&
           (!*l->names[NFI_QUANT_SHAPE] || check(source, l->names[NFI_QUANT_SHAPE], " I64 or I32 ", 2, 1));
}

static void name_tensors(const nfi_quant_source *source, const char *weight, nfi_quant_layer *l) {
    const nfi_quant_rule *rule = l->rule;
    const nfi_quant_method method = source->scheme->method;
    const bool required[NFI_QUANT_ROLES] = {true, true, rule->zero_points, rule->ordered};
    const bool allowed[NFI_QUANT_ROLES] = {[NFI_QUANT_GROUPS] = rule->block_rows == 1,
                                           [NFI_QUANT_SHAPE] = true,
                                           [NFI_QUANT_INPUT_SCALE] = rule->static_inputs,
                                           [NFI_QUANT_INPUT_ZERO] = rule->static_inputs};
    for (int role = 0; role < NFI_QUANT_ROLES; role++) {
        const bool is_packed = role == NFI_QUANT_VALUES && method == NFI_QUANT_COMPRESSED_TENSORS && rule->in_words;
        if (endings[method][role])
            name_tensor(l->names[role], weight, is_packed ? "weight_packed" : endings[method][role]);
        if (!required[role] && !(allowed[role] && has(source, l->names[role])))
            l->names[role][0] = '\0';
    }
}

static bool fits(const nfi_quant_source *source, const char *weight, nfi_quant_layer *l) {
    const nfi_quant_method method = source->scheme->method;
    l->scale_rows = l->rule->block_rows ? howmany(l->rows, l->rule->block_rows) : 1;
    l->scale_columns = l->rule->block_columns ? howmany(l->columns, l->rule->block_columns) : 1;
    name_tensors(source, weight, l);
    return (method == NFI_QUANT_GPTQ || method == NFI_QUANT_AWQ ? check_transposed : check_upright)(source, l) &&
           (!*l->names[NFI_QUANT_GROUPS] || check(source, l->names[NFI_QUANT_GROUPS], " I32 or I64 ", l->columns, 1));
}

static int count_tensors(const nfi_quant_layer *l) {
    int count = 0;
    for (int role = 0; role < NFI_QUANT_ROLES; role++)
        count += *l->names[role] != '\0';
    return count;
}

/* Blocks of different sizes can give scales of one shape, where they do not divide the matrix. */
static bool have_same_blocks(const nfi_quant_layer *a, const nfi_quant_layer *b) {
    return (a->scale_rows == 1 || a->rule->block_rows == b->rule->block_rows) &&
           (a->scale_columns == 1 || a->rule->block_columns == b->rule->block_columns);
}

/* Of the rules that fit, the one that explains the most tensors is taken. */
bool nfi_quant_find(const nfi_quant_source *source, const char *weight, int64_t rows, int64_t columns,
                    nfi_quant_layer *layer) {
    const nfi_quant_scheme *scheme = source->scheme;
    if (!has_scales(source, weight))
        return nfi_llm_fail(
            source->error, NF_ERR_UNAVAILABLE,
            "%s in %s has no weight_scale_inv, and there is no support for the method fp8 without blocks", weight,
            source->folder);
    nfi_quant_source quiet = *source;
    quiet.error = NULL;
    *layer = (nfi_quant_layer){.rows = rows, .columns = columns};
    for (int i = 0; i < scheme->rule_count; i++) {
        nfi_quant_layer candidate = {&scheme->rules[i], rows, .columns = columns};
        if (!fits(&quiet, weight, &candidate))
            continue;
        if (layer->rule && !have_same_blocks(layer, &candidate))
            return nfi_llm_fail(source->error, NF_ERR_UNAVAILABLE,
                                "%s in %s fits two of the \"config_groups\", whose blocks differ", weight,
                                source->folder);
        if (count_tensors(&candidate) > count_tensors(layer))
            *layer = candidate;
    }
    if (layer->rule)
        return true;
    layer->rule = scheme->rules;
    return fits(source, weight, layer); /* for its message */
}
