/* The schemes and the tensors that are refused, and the messages for them. */
#include "llm/support/published.h"
#include "llm/support/tiny_model.h"
#include "support/files.h"

#include <string.h>

#define COMPRESSED(...) "{\"quant_method\": \"compressed-tensors\", " #__VA_ARGS__ "}"
#define GROUP(...)                                                                                           \
    "{\"quant_method\": \"compressed-tensors\", \"format\": \"pack-quantized\", \"config_groups\": {\"g\": " \
    "{" #__VA_ARGS__ "}}}"
#define LAYER "model.layers.1.mlp.down_proj"

static void expect_refusal(nf_ctx *c, const char *text) {
    nf_llm_error error;
    assert_null(nf_llm_model_load(c, "model", NULL, &error));
    if (!strstr(error.message, text))
        fail_msg("expected '%s' in: %s", text, error.message);
    assert_null(nf_llm_model_load(c, "model", NULL, NULL));
    assert_ok(c);
}

/* clang-format off */
static const published_format gptq = {
    "llama", JSON({"quant_method": "gptq", "group_size": 16, "desc_act": true}), GPTQ, 4, 1, 16, .ordered = true};
static const published_format awq = {
    "llama", JSON({"quant_method": "awq", "group_size": 16, "backend": "torch_awq", "pack_impl": "cpu"}),
    AWQ, 4, .block_rows = 1, 16};
static const published_format words = {
    "llama", GROUP("weights": {"num_bits": 4, "group_size": 16}), WORDS, 4, .block_rows = 1, 16};
static const published_format blocks = {
    "llama", COMPRESSED("format": "float-quantized", "config_groups": {
        "a": {"weights": {"type": "float", "strategy": "block", "block_structure": [16, 24]}},
        "b": {"weights": {"type": "float", "strategy": "block", "block_structure": [16, 30]}}}),
    FP8, 4, .block_rows = 16, 24};

static const char *const bad_schemes[][2] = {
    {"4", "\"quantization_config\" is 4, and must be an object"},
    {JSON({"quant_method": "bitsandbytes"}),
     "\"quant_method\" is \"bitsandbytes\", but there is no support for any but compressed-tensors, gptq, awq, fp8"},
    {JSON({"quant_method": false}), "\"quant_method\" is false"},
    {JSON({"quant_method": "gptq", "bits": 3}), "\"bits\" is 3"},
    {JSON({"quant_method": "gptq", "group_size": 0}), "\"group_size\" is 0"},
    {JSON({"quant_method": "gptq", "checkpoint_format": "marlin"}), "\"checkpoint_format\" is \"marlin\""},
    {JSON({"quant_method": "gptq", "is_marlin_format": true}), "\"is_marlin_format\" is true"},
    {JSON({"quant_method": "gptq", "rotation": "hadamard"}), "\"rotation\" is \"hadamard\""},
    {JSON({"quant_method": "gptq", "dynamic": {"+:.*": {"bits": 8}}}), "\"dynamic\" is"},
    {JSON({"quant_method": "awq", "dynamic": {"-:a": {}, "b": {"group_size": 8}}}), "settings of their own"},
    {JSON({"quant_method": "gptq", "dynamic": true}), "\"dynamic\" is true"},
    {JSON({"quant_method": "gptq", "pack_dtype": "int16"}), "\"pack_dtype\" is \"int16\""},
    {JSON({"quant_method": "gptq", "data_type": "mx_fp"}), "\"data_type\" is \"mx_fp\""},
    {JSON({"quant_method": "gptq", "act_bits": 4}), "\"act_bits\" is 4"},
    {JSON({"quant_method": "awq", "version": "gemv"}), "\"version\" is \"gemv\""},
    {JSON({"quant_method": "awq", "backend": "llm-awq"}), "\"backend\" is \"llm-awq\""},
    {JSON({"quant_method": "awq", "bits": 8}), "\"bits\" is 8"},
    {JSON({"quant_method": "fp8", "activation_scheme": "static"}), "\"activation_scheme\" is \"static\""},
    {JSON({"quant_method": "fp8", "scale_fmt": "ue8m0"}), "\"scale_fmt\" is \"ue8m0\""},
    {JSON({"quant_method": "fp8", "weight_block_size": null}), "\"weight_block_size\" is null"},
    {JSON({"quant_method": "fp8", "weight_block_size": [128, 0]}), "\"weight_block_size\" is [128, 0]"},
    {COMPRESSED("format": "pack-quantized"), "\"config_groups\" is missing"},
    {COMPRESSED("config_groups": {"W4A16": ["Linear"]}), "\"W4A16\" is [\"Linear\"]"},
    {COMPRESSED("format": "nvfp4-pack-quantized", "config_groups": {"g": {}}), "\"format\" is \"nvfp4-pack-quantized\""},
    {COMPRESSED("kv_cache_scheme": {"num_bits": 8}), "\"kv_cache_scheme\" is"},
    {COMPRESSED("transform_config": {"config_groups": {"R1": {}}}), "\"transform_config\" is"},
    {COMPRESSED("sparsity_config": {"format": "sparse-24-bitmask"}), "\"format\" is \"sparse-24-bitmask\""},
    {GROUP("targets": ["Linear"]), "\"weights\" is missing"},
    {GROUP("weights": {"num_bits": 2}), "\"num_bits\" is 2"},
    {GROUP("weights": {"type": "codebook"}), "\"type\" is \"codebook\""},
    {GROUP("weights": {"type": "float"}), "\"type\" is \"float\""},
    {GROUP("weights": {"type": "float", "num_bits": 4}), "\"num_bits\" is 4"},
    {GROUP("weights": {"strategy": "tensor_group"}), "\"strategy\" is \"tensor_group\""},
    {GROUP("weights": {"strategy": "group"}), "\"group_size\" is missing"},
    {GROUP("weights": {"strategy": "block", "block_structure": "8x8x8"}), "\"block_structure\" is \"8x8x8\""},
    {GROUP("weights": {"dynamic": true}), "\"dynamic\" is true"},
    {GROUP("weights": {}, "input_activations": {"num_bits": 4}), "\"input_activations\" of other than 8 bits"},
    {GROUP("weights": {}, "output_activations": {"num_bits": 8}), "\"output_activations\" is"},

    /* These do not fit the tensors. */
    {"null", "lack model.layers.0.self_attn.q_proj.weight,"},
    {JSON({"quant_method": "awq"}), "lack model.layers.0.self_attn.q_proj.weight,"},
    {GROUP("weights": {"num_bits": 8, "group_size": 16}),
     "q_proj.weight_packed in model is [32, 4], but config.json calls for [32, 8]"},
    {GROUP("weights": {"num_bits": 4, "group_size": 8}),
     "q_proj.weight_scale in model is [32, 2], but config.json calls for [32, 4]"},
    {GROUP("weights": {"num_bits": 4, "group_size": 16, "symmetric": false}), "q_proj.weight_zero_point, which"},
    {GROUP("weights": {"num_bits": 4, "group_size": 16, "actorder": "group"}), "q_proj.weight_g_idx, which"},
};
/* clang-format on */

static void another_scheme_is_refused_by_name(void **state) {
    write_published(&words);
    for (int i = 0; i < NFI_COUNT(bad_schemes); i++) {
        write_published_config("llama", bad_schemes[i][0]);
        expect_refusal(*state, bad_schemes[i][1]);
    }
    write_published(&blocks);
    expect_refusal(*state, "fits two of the \"config_groups\", whose blocks differ");
    write_published_config("llama", "{\"quant_method\": \"fp8\", \"activation_scheme\": \"dynamic\"}");
    expect_refusal(*state, "no support for the method fp8 without blocks");
}

static void a_damaged_layer_is_refused(void **state) {
    nf_ctx *c = *state;
    const struct {
        const published_format *format;
        const char *name;
        nf_tensor *tensor;
        const char *text;
    } cases[] = {
        {&gptq, LAYER ".qzeros", NULL, "lack " LAYER ".qzeros"},
        {&gptq, LAYER ".g_idx", NULL, "lack " LAYER ".g_idx"},
        {&gptq, LAYER ".g_idx", nf_full(c, NF_I32, NF_DIMS(48), 3), LAYER ".qweight in model: "},
        {&gptq, LAYER ".g_idx", nf_full(c, NF_I32, NF_DIMS(48), 0), LAYER ".qweight in model: "},
        {&gptq, LAYER ".qweight", nf_zeros(c, NF_F32, NF_DIMS(6, 32)), "is F32, but config.json calls for I32"},
        {&gptq, LAYER ".scales", nf_zeros(c, NF_F16, NF_DIMS(3, 32, 1)), "has 3 axes"},
        {&gptq, LAYER ".bias", nf_ones(c, NF_F16, NF_DIMS(32)), "have " LAYER ".bias"},
        {&gptq, "model.embed_tokens.scales", nf_ones(c, NF_F16, NF_DIMS(1)), "which only linear layers may be"},
        {&words, LAYER ".weight_shape", vector_of(c, NF_I64, VALUES(32, 47)), "weight_shape in model is not the shape"},
        {&words, LAYER ".weight_zero_point", nf_zeros(c, NF_I32, NF_DIMS(4, 3)), "have " LAYER ".weight_zero_point"},
        {&words, LAYER ".weight_global_scale", nf_ones(c, NF_F32, NF_DIMS(1)), "have " LAYER ".weight_global_scale"},
    };
    for (int i = 0; i < NFI_COUNT(cases); i++) {
        write_published(cases[i].format);
        change_tensor(c, "model", cases[i].name, cases[i].tensor);
        expect_refusal(c, cases[i].text);
    }
}

static void what_changes_nothing_is_allowed(void **state) {
    nf_ctx *c = *state;
    write_published(&gptq);
    change_tensor(c, "model", LAYER ".bias", nf_zeros(c, NF_F16, NF_DIMS(32)));
    nf_llm_model_free(load_tiny_model(c, "model", NF_F32));
    /* clang-format off */
    write_published_config("llama", JSON({"quant_method": "gptq", "group_size": 16, "provider": "auto-round",
                                          "data_type": "int", "act_bits": 16, "iters": 1000, "amp": true,
                                          "pack_impl": "cpu", "dynamic": {"-:.*router.*": {}, "-:lm_head": {}}}));
    /* clang-format on */
    nf_llm_model_free(load_tiny_model(c, "model", NF_F32));

    write_published(&awq);
    nf_llm_model_free(load_tiny_model(c, "model", NF_F32));

    write_published(&words);
    change_tensor(c, "model", LAYER ".input_scale", nf_ones(c, NF_F32, NF_DIMS(1)));
    expect_refusal(c, "have " LAYER ".input_scale");
    /* clang-format off */
    write_published_config("llama", GROUP("weights": {"num_bits": 4, "group_size": 16, "dynamic": false, "new": null},
                                          "input_activations": {"num_bits": 8, "dynamic": false}));
    /* clang-format on */
    nf_llm_model_free(load_tiny_model(c, "model", NF_F32));
}

int main(void) {
    choose_device("cpu");
    const struct CMUnitTest tests[] = {
        FILE_TEST(another_scheme_is_refused_by_name),
        FILE_TEST(a_damaged_layer_is_refused),
        FILE_TEST(what_changes_nothing_is_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
