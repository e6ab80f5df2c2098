/* Each list of keys has those that are read, and then those that only record how the weights were made, which layers
 * were left alone, or which kernels another library should use. */
#include "llm/quant/scheme.h"

#include "llm/quant/keys.h"

#include <string.h>

/* ---- compressed-tensors ---- */

/* The key's object, in which everything is missing if the key is absent. */
static bool enter(const nfi_llm_settings *s, const char *key, nfi_llm_settings *inner) {
    *inner = (nfi_llm_settings){s->path, nfi_llm_member(s->root, key), s->error};
    return !inner->root || json_is_object(inner->root) || nfi_llm_reject(s, key, "an object");
}

static bool read_strategy(const nfi_llm_settings *s, nfi_quant_rule *rule) {
    enum { TENSOR, CHANNEL, GROUP, BLOCK };
    int64_t group = -1;
    if (!nfi_quant_read_group_size(s, &group))
        return false;
    int strategy = group < 0 ? TENSOR : group == 0 ? CHANNEL : GROUP;
    if (!nfi_quant_choose(s, "strategy", "tensor, channel, group, block", &strategy))
        return false;
    if (strategy == BLOCK)
        return nfi_quant_read_block(s, "block_structure", &rule->block_rows, &rule->block_columns);
    rule->block_rows = strategy == TENSOR ? 0 : 1;
    rule->block_columns = strategy == GROUP ? group : 0;
    return strategy != GROUP || group > 0 || nfi_llm_reject(s, "group_size", "a size, since the strategy is group");
}

static bool read_weights(const nfi_llm_settings *s, nfi_quant_rule *rule) {
    int is_float = 0;
    int64_t bits = 8;
    bool symmetric = true;
    if (!nfi_quant_choose(s, "type", "int, float", &is_float) || !nfi_quant_read_bits(s, "num_bits", &bits) ||
        !nfi_llm_optional_flag(s, "symmetric", &symmetric) || !read_strategy(s, rule) ||
        !nfi_quant_only_keys(s, "type, num_bits, symmetric, strategy, group_size, block_structure, actorder, "
                                "observer, observer_kwargs, scale_dtype, zp_dtype"))
        return false;
    rule->format = is_float ? NF_QUANT_FP8 : bits == 4 ? NF_QUANT_INT4 : NF_QUANT_INT8;
    rule->zero_points = !symmetric;
    rule->ordered = json_is_true(nfi_llm_member(s->root, "actorder")) ||
                    nfi_llm_member_is(s->root, "actorder", "group") ||
                    nfi_llm_member_is(s->root, "actorder", "dynamic");
    if (is_float && bits != 8)
        return nfi_llm_reject(s, "num_bits", "8 for the type float");
    return !is_float || symmetric || nfi_llm_reject(s, "symmetric", "true for the type float");
}

/* Rounding the inputs to 8 bits only approximates what is computed without it, so it is left out. */
static bool read_inputs(const nfi_llm_settings *s, nfi_quant_rule *rule) {
    static const nfi_llm_unsupported bits = {"num_bits", "8", "\"input_activations\" of other than 8 bits"};
    rule->static_inputs = s->root && !json_is_true(nfi_llm_member(s->root, "dynamic"));
    return nfi_llm_refuse_unsupported(s, &bits, 1);
}

static bool read_group(const nfi_llm_settings *s, const nfi_llm_settings *outer, nfi_quant_rule *rule) {
    nfi_llm_settings weights, inputs;
    int format = -1;
    if (!nfi_quant_choose(nfi_llm_member(s->root, "format") ? s : outer, "format",
                          "pack-quantized, int-quantized, float-quantized, naive-quantized", &format) ||
        !nfi_quant_only_keys(s, "format, weights, input_activations, targets") || !enter(s, "weights", &weights) ||
        !(weights.root || nfi_llm_reject(s, "weights", "an object")) || !read_weights(&weights, rule) ||
        !enter(s, "input_activations", &inputs) || !read_inputs(&inputs, rule))
        return false;
    rule->in_words = format == 0;
    if (rule->format == NF_QUANT_INT4 && !rule->in_words) /* then each value has a byte */
        rule->format = NF_QUANT_INT8;
    return rule->format != NF_QUANT_FP8 || !rule->in_words ||
           nfi_llm_reject(&weights, "type", "int in the format pack-quantized");
}

static bool read_compressed_tensors(const nfi_llm_settings *s, nfi_quant_scheme *scheme) {
    nfi_llm_settings sparsity, groups, group;
    if (!nfi_quant_only_keys(s, "quant_method, format, config_groups, sparsity_config, ignore, quantization_status, "
                                "global_compression_ratio, version, run_compressed, dequantize, "
                                "use_optimized_inference") ||
        !enter(s, "sparsity_config", &sparsity) || !nfi_quant_allow(&sparsity, "format", "dense") ||
        !enter(s, "config_groups", &groups))
        return false;
    if (json_object_size(groups.root) < 1 || json_object_size(groups.root) > NFI_QUANT_MAX_RULES)
        return nfi_llm_reject(s, "config_groups", "an object of 1 to 1024 groups");
    scheme->rule_count = 0;
    for (void *item = json_object_iter(groups.root); item; item = json_object_iter_next(groups.root, item))
        if (!enter(&groups, json_object_iter_key(item), &group) ||
            !read_group(&group, s, &scheme->rules[scheme->rule_count++]))
            return false;
    return true;
}

/* ---- The others ---- */

/* AutoRound adds its settings to the GPTQ and AWQ folders that it writes. */
#define AUTOROUND_KEYS                                                                                             \
    "autoround_version, provider, data_type, scale_dtype, amp, iters, lr, minmax_lr, nsamples, seqlen, train_bs, " \
    "gradient_accumulate_steps, low_gpu_mem_usage, enable_minmax_tuning, enable_norm_bias_tuning, "                \
    "enable_quanted_input, quant_block_list, to_quant_block_names, act_bits, act_data_type, act_dynamic, "         \
    "act_group_size, act_sym"

#define GPTQ_KEYS                                                                                                      \
    "quant_method, bits, group_size, format, checkpoint_format, pack_dtype, desc_act, dynamic, method, sym, lm_head, " \
    "meta, damp_percent, damp_auto_increment, true_sequential, static_groups, act_group_aware, dataset, tokenizer, "   \
    "batch_size, pad_token_id, model_seqlen, model_name_or_path, model_file_base_name, block_name_to_quantize, "       \
    "module_name_preceding_first_block, modules_in_block_to_quantize, cache_block_outputs, max_input_length, "         \
    "pack_impl, backend, use_cuda_fp16, use_exllama, disable_exllama, exllama_config, " AUTOROUND_KEYS

/* A pattern that starts with "-:" names layers that were left alone. Any other gives layers their own settings. */
static bool read_dynamic(const nfi_llm_settings *s) {
    static const nfi_llm_unsupported overrides = {"dynamic", "false", "layers with settings of their own"};
    json_t *patterns = nfi_llm_member(s->root, "dynamic");
    void *item = json_object_iter(patterns);
    while (item && strncmp(json_object_iter_key(item), "-:", 2) == 0)
        item = json_object_iter_next(patterns, item);
    return (json_is_object(patterns) && !item) || nfi_llm_refuse_unsupported(s, &overrides, 1);
}

static bool read_integers(const nfi_llm_settings *s, nfi_quant_rule *rule) {
    static const nfi_llm_unsupported inputs = {"act_bits", "16", "inputs that are rounded in GPTQ or AWQ"};
    int64_t bits = 4;
    *rule = (nfi_quant_rule){.block_rows = 1, .block_columns = 128, .in_words = true, .zero_points = true};
    const bool ok = nfi_quant_read_bits(s, "bits", &bits) && nfi_quant_read_group_size(s, &rule->block_columns) &&
                    nfi_quant_allow(s, "pack_dtype", "int32") &&
                    nfi_quant_allow(s, "data_type", "int, int_sym, int_asym") &&
                    nfi_llm_refuse_unsupported(s, &inputs, 1) && read_dynamic(s);
    rule->format = bits == 4 ? NF_QUANT_INT4 : NF_QUANT_INT8;
    return ok;
}

static bool read_gptq(const nfi_llm_settings *s, nfi_quant_scheme *scheme) {
    int version = 0;
    const char *key = nfi_llm_member(s->root, "checkpoint_format") ? "checkpoint_format" : "format";
    const bool ok = nfi_quant_choose(s, key, "gptq, gptq_v2", &version) && read_integers(s, scheme->rules) &&
                    nfi_llm_optional_flag(s, "desc_act", &scheme->rules->ordered) && nfi_quant_only_keys(s, GPTQ_KEYS);
    scheme->zeros_less_one = version == 0;
    return ok;
}

/* The version gemm stores zero points whatever "zero_point" says. These backends all read it. */
static bool read_awq(const nfi_llm_settings *s, nfi_quant_scheme *scheme) {
    static const char backends[] = "auto, autoawq, auto_trainable, machete, marlin, exllama_v1, exllama_v2, gemm, "
                                   "gemm_triton, torch_awq, torch_fused_awq";
    return nfi_llm_refuse_unsupported(s, &(nfi_llm_unsupported){"bits", "4", "AWQ of other than 4 bits"}, 1) &&
           nfi_quant_allow(s, "version", "gemm") && nfi_quant_allow(s, "format", "gemm") &&
           nfi_quant_allow(s, "checkpoint_format", "gemm") && nfi_quant_allow(s, "backend", backends) &&
           read_integers(s, scheme->rules) &&
           nfi_quant_only_keys(s, GPTQ_KEYS ", version, zero_point, modules_to_not_convert, do_fuse, "
                                            "fuse_max_seq_len, modules_to_fuse");
}

static bool read_block_fp8(const nfi_llm_settings *s, nfi_quant_scheme *scheme) {
    static const char size[] = "weight_block_size";
    nfi_quant_rule *rule = scheme->rules;
    *rule = (nfi_quant_rule){.format = NF_QUANT_FP8, .block_rows = 128, .block_columns = 128};
    return nfi_quant_allow(s, "activation_scheme", "dynamic") && nfi_quant_allow(s, "fmt", "e4m3") &&
           nfi_quant_allow(s, "scale_fmt", "float") && nfi_quant_allow(s, "expert_dtype", "fp8") &&
           (!json_object_get(s->root, size) ||
            nfi_quant_read_block(s, size, &rule->block_rows, &rule->block_columns)) &&
           nfi_quant_only_keys(s, "quant_method, activation_scheme, fmt, scale_fmt, expert_dtype, weight_block_size, "
                                  "modules_to_not_convert, modules_to_convert, ignored_layers, dequantize");
}

bool nfi_quant_read_scheme(const nfi_llm_settings *config, nfi_quant_scheme *scheme) {
    static bool (*const readers[])(const nfi_llm_settings *, nfi_quant_scheme *) = {read_compressed_tensors, read_gptq,
                                                                                    read_awq, read_block_fp8};
    const bool has_old_name = !nfi_llm_member(config->root, "quantization_config");
    nfi_llm_settings s;
    int method = -1;
    if (!enter(config, has_old_name ? "compression_config" : "quantization_config", &s))
        return false;
    if (json_object_size(s.root) == 0)
        return true;
    if (!nfi_quant_choose(&s, "quant_method", "compressed-tensors, gptq, awq, fp8", &method))
        return false;
    scheme->method = (nfi_quant_method)(NFI_QUANT_COMPRESSED_TENSORS + method);
    scheme->rule_count = 1;
    return readers[method](&s, scheme);
}
