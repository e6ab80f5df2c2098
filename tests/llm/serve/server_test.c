/* The parts of the server that need no socket. tests/llm/python tests it through HTTP. */
#include "llm/serve/http/stops.h"
#include "llm/support/tiny_model.h"
#include "support/files.h"
#include "support/testing.h"

#include <neuralforge/llm.h>
#include <string.h>

static void only_loopback_is_served_without_a_key(void **state) {
    (void)state;
    static const char *const local[] = {NULL, "localhost", "127.0.0.1", "127.9.9.9", "::1"};
    static const char *const exposed[] = {"0.0.0.0", "::", "192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1"};
    nf_llm_error error;
    for (int i = 0; i < NFI_COUNT(local); i++)
        assert_int_equal(nf_llm_server_check_address(local[i], NULL, &error), NF_OK);
    for (int i = 0; i < NFI_COUNT(exposed); i++) {
        assert_int_equal(nf_llm_server_check_address(exposed[i], NULL, &error), NF_ERR_ARGUMENT);
        assert_non_null(strstr(error.message, "needs an API key"));
        assert_int_equal(nf_llm_server_check_address(exposed[i], "", NULL), NF_ERR_ARGUMENT);
        assert_int_equal(nf_llm_server_check_address(exposed[i], "key", NULL), NF_OK);
    }
    assert_int_equal(nf_llm_server_check_address("name.example", "key", NULL), NF_ERR_ARGUMENT);
    assert_int_equal(nf_llm_server_check_address("", NULL, NULL), NF_ERR_ARGUMENT);
}

static void null_is_an_error_or_nothing(void **state) {
    (void)state;
    assert_null(nf_llm_server_new(NULL, NULL, NULL, NULL, NULL));
    assert_int_equal(nf_llm_server_run(NULL, NULL), NF_ERR_ARGUMENT);
    assert_int_equal(nf_llm_server_port(NULL), -1);
    assert_int_equal(nf_llm_server_max_length(NULL), -1);
    nf_llm_server_stop(NULL);
    nf_llm_server_free(NULL);
}

static void the_reserved_field_must_be_zero(void **state) {
    write_tiny_model(*state, "model", "llama", NULL);
    nf_llm_error error;
    nf_llm_model *model = load_tiny_model(*state, "model", NF_F32);
    nf_tokenizer *tokenizer = nf_tokenizer_load("model", &error);
    const nf_llm_server_opts opts = {.size = sizeof opts, .port = NF_LLM_ANY_PORT, .reserved = 1};
    assert_null(nf_llm_server_new(model, tokenizer, NULL, &opts, &error));
    assert_non_null(strstr(error.message, "reserved"));
    nf_tokenizer_free(tokenizer);
    nf_llm_model_free(model);
}

static void what_may_begin_a_stop_string_is_held_back(void **state) {
    (void)state;
    static const nfi_stops stops = {2, {4, 2}, {"aabc", "ab"}};
    static const struct {
        const char *text;
        size_t clear;
        bool found;
    } cases[] = {{"", 0, false}, {"xyb", 3, false}, {"xaaa", 2, false}, {"xaab", 2, true}, {"xaabc", 1, true}};
    for (int i = 0; i < NFI_COUNT(cases); i++) {
        bool found;
        assert_int_equal(nfi_stops_scan(&stops, cases[i].text, strlen(cases[i].text), &found), cases[i].clear);
        assert_int_equal(found, cases[i].found);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_loopback_is_served_without_a_key),
        cmocka_unit_test(null_is_an_error_or_nothing),
        FILE_TEST(the_reserved_field_must_be_zero),
        cmocka_unit_test(what_may_begin_a_stop_string_is_held_back),
    };
    choose_device("cpu");
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
