/* What a checkpoint compares of a model's graph: its layers in order, with the settings that those of src/nn describe.
 * The rest of a graph changes with the batch size, the training mode and PyTorch's version, none of which should keep
 * a run from resuming. Checkpoints keep the text, so it is fixed. */
#include "import/model.h"

#include <inttypes.h>

enum { MOST_STEPS_AFTER_SCORES = 16 };

static const nfi_step_input *given(const nfi_step *step, const char *name) {
    const nfi_step_input *operand = nfi_step_operand(step, name);
    const bool is_empty = !operand || operand->constant.kind == NFI_VALUE_NONE ||
                          (operand->constant.kind == NFI_VALUE_LIST && operand->constant.count == 0);
    return is_empty ? NULL : operand;
}

/* An integer, a bool, a word, or a list of integers with -1 for one that varies. Nothing if it is the usual one. */
static void describe_setting(FILE *out, const char *name, const nfi_step_input *operand, int64_t usual) {
    if (!operand)
        return;
    if (operand->constant.kind == NFI_VALUE_STRING) {
        if (strcmp(operand->constant.string, "none") != 0 && strcmp(operand->constant.string, "valid") != 0)
            fprintf(out, " %s=%.8s", name, operand->constant.string);
        return;
    }
    const nfi_step_input *items = operand->items ? operand->items : operand;
    int64_t values[NF_MAX_DIMS] = {0};
    int count = 1;
    for (int i = 0; i < (operand->items ? operand->constant.count : 1) && i < NF_MAX_DIMS; i++) {
        const nfi_value_kind kind = items[i].constant.kind;
        values[i] = kind == NFI_VALUE_INT || kind == NFI_VALUE_BOOL ? items[i].constant.integer : -1;
        count = values[i] != values[0] || count > 1 ? i + 1 : 1;
    }
    if (count == 1 && values[0] == usual)
        return;
    fprintf(out, " %s=%" PRId64, name, values[0]);
    for (int i = 1; i < count; i++)
        fprintf(out, ",%" PRId64, values[i]);
}

static void describe_window(FILE *out, const nfi_step *step) {
    const nfi_step_input *window = given(step, "kernel_size"), *stride = given(step, "stride");
    describe_setting(out, "window", window, 1);
    describe_setting(out, "stride", stride ? stride : window, 1);
    describe_setting(out, "padding", given(step, "padding"), 0);
    describe_setting(out, "dilation", given(step, "dilation"), 1);
    describe_setting(out, "output_padding", given(step, "output_padding"), 0);
    describe_setting(out, "ceil", given(step, "ceil_mode"), 0);
}

static void describe_norm(FILE *out, const nfi_step *step) {
    const nfi_step_input *eps = given(step, "eps"), *groups = given(step, "num_groups");
    if (eps && nfi_is_number(eps->constant))
        nfi_describe_real(out, "eps", nfi_real_of(eps->constant));
    else if (!strstr(step->op->name, "rms_norm"))
        nfi_describe_real(out, "eps", 1e-5);
    describe_setting(out, "groups", groups ? groups : given(step, "group"), 1);
}

static void describe_gelu(FILE *out, const nfi_step *step) {
    describe_setting(out, "approximate", given(step, "approximate"), 0);
}

/* The size of a head stands for their number, which a graph may have merged with the batch size. */
static void describe_head(FILE *out, const nfi_step_input *query) {
    const nfi_tensor_type *type = query && query->slot ? query->slot->type : NULL;
    if (type && type->example.ndim > 0)
        fprintf(out, " head_size=%" PRId64, type->sizes[type->example.ndim - 1].fixed);
}

static void describe_attention(FILE *out, const nfi_step *step) {
    describe_head(out, nfi_step_operand(step, "query"));
    describe_setting(out, "causal", given(step, "is_causal"), 0);
}

/* The queries of attention that is spelled out, as nn.MultiheadAttention's is when it gives its weights. Or NULL. */
static const nfi_step_input *queries_of(const nfi_step *softmax) {
    const nfi_step *step = softmax;
    for (int i = 0; i < MOST_STEPS_AFTER_SCORES && step->operand_count > 0 && step->operands[0].slot; i++) {
        step = step->operands[0].slot->source;
        if (!step || !step->op)
            break;
        if (strstr(step->op->name, "bmm") || strstr(step->op->name, "matmul"))
            return nfi_step_operand(step, strstr(step->op->name, "baddbmm") ? "batch1" : "self");
        if (step->op->traits & NFI_ATEN_PRODUCT)
            break;
    }
    return NULL;
}

/* The first row whose text is in the op's name. */
static const struct {
    const char *text, *name;
    void (*describe)(FILE *out, const nfi_step *step);
} layers[] = {
    {"conv", "conv", describe_window},
    {"aten.max_pool", "max_pool", describe_window},
    {"layer_norm", "layer_norm", describe_norm},
    {"rms_norm", "rms_norm", describe_norm},
    {"group_norm", "group_norm", describe_norm},
    {"batch_norm", "batch_norm", describe_norm},
    {"scaled_dot_product", "attention", describe_attention},
    {"aten.gelu", "gelu", describe_gelu},
    {"aten.relu6", "relu6", NULL},
    {"aten.relu", "relu", NULL},
    {"aten.rnn_relu", "rnn_relu", NULL},
};

void nfi_describe_model(const nf_module *module, FILE *out) {
    for (const nfi_step *step = nfi_model_of(module)->program.first; step; step = step->next) {
        if (!step->op)
            continue;
        const nfi_step_input *queries = strstr(step->op->name, "softmax") ? queries_of(step) : NULL;
        if (queries) {
            fputs("; attention", out);
            describe_head(out, queries);
        }
        int row = 0;
        while (row < NFI_COUNT(layers) && !strstr(step->op->name, layers[row].text))
            row++;
        if (row == NFI_COUNT(layers))
            continue;
        fprintf(out, "; %s", layers[row].name);
        if (layers[row].describe)
            layers[row].describe(out, step);
    }
}
