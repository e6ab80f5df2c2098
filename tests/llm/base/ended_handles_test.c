/* A handle that has been freed is recognised: by the calls that take it, and by the objects that hold it. */
#include "llm/support/finetuning.h"
#include "llm/support/tiny_model.h"
#include "support/files.h"

#include <string.h>

static nf_llm_error error;

static void check_freed(bool failed, const char *what) {
    assert_true(failed);
    assert_int_equal(error.status, NF_ERR_ARGUMENT);
    if (!strstr(error.message, what) || !strstr(error.message, "has been freed"))
        fail_msg("expected that %s has been freed, in \"%s\"", what, error.message);
    error = (nf_llm_error){0};
}

static int ignore(int32_t id, const char *bytes, size_t size, void *user) {
    (void)id, (void)bytes, (void)size, (void)user;
    return 1;
}

static bool fails_to_generate(nf_llm_generator *generator) {
    return nf_llm_generate(generator, (int32_t[]){1}, 1, NULL, ignore, NULL, NULL, &error) != NF_OK;
}

static void tokenizers_and_templates(void **state) {
    write_tiny_model(*state, "model", "llama", NULL);
    const nf_chat_message message = {.role = "user", .content = "hi"};
    nf_tokenizer *tokenizer = nf_tokenizer_load("model", &error);
    nf_tokenizer_stream *stream = nf_tokenizer_stream_new(tokenizer, NULL, &error);
    nf_chat_template *chat = nf_chat_template_load("model", tokenizer, &error);
    nf_chat_prompt *prompt = nf_chat_render(chat, &message, 1, NULL, &error);
    assert_true(stream && nf_chat_prompt_text(prompt, NULL));

    nf_tokenizer_free(tokenizer);
    nf_tokenizer *successor = nf_tokenizer_load("model", &error);
    nf_tokenizer_free(tokenizer);
    assert_int_equal(nf_tokenizer_id(successor, "a"), 'a');
    nf_tokenizer_free(successor);
    assert_int_equal(nf_tokenizer_id(tokenizer, "a"), -1);
    assert_int_equal(nf_tokenizer_size(tokenizer), -1);
    check_freed(nf_tokenizer_encode(tokenizer, "a", 1, NULL, &(nf_tokenizer_encoding){0}, &error), "tokenizer");
    check_freed(!nf_tokenizer_decode(tokenizer, NULL, 0, NULL, NULL, &error), "tokenizer");
    check_freed(!nf_chat_template_load("model", tokenizer, &error), "tokenizer");
    check_freed(!nf_tokenizer_stream_push(stream, 1, NULL, &error), "stream's tokenizer");
    check_freed(!nf_chat_render(chat, &message, 1, NULL, &error), "template's tokenizer");

    for (int again = 0; again < 2; again++) {
        nf_tokenizer_stream_free(stream);
        nf_chat_template_free(chat);
        nf_chat_prompt_free(prompt);
    }
    check_freed(!nf_tokenizer_stream_finish(stream, NULL, &error), "stream");
    check_freed(!nf_chat_render(chat, &message, 1, NULL, &error), "template");
    assert_null(nf_chat_prompt_text(prompt, NULL));
}

static void models_generators_and_servers(void **state) {
    nf_ctx *c = *state;
    write_tiny_model(c, "model", "llama", NULL);
    nf_llm_model *model = load_tiny_model(c, "model", NF_F32);
    nf_tokenizer *tokenizer = nf_tokenizer_load("model", &error);
    nf_llm_generator *generator = nf_llm_generator_new(c, model, tokenizer, NULL, &error);
    const nf_llm_server_opts opts = {.size = sizeof opts, .host = "127.0.0.1", .port = NF_LLM_ANY_PORT, .batch = 1};
    nf_llm_server *server = nf_llm_server_new(model, tokenizer, NULL, &opts, &error);
    assert_non_null(server);
    assert_false(fails_to_generate(generator));

    nf_llm_model_free(model);
    nf_llm_model_free(model);
    assert_string_equal(nf_llm_model_type(model), "");
    assert_int_equal(nf_llm_model_vocabulary_size(model), -1);
    assert_int_equal(nf_llm_model_max_length(model), -1);
    check_freed(!nf_llm_generator_new(c, model, NULL, NULL, &error), "model");
    check_freed(!nf_llm_server_new(model, tokenizer, NULL, &opts, &error), "model");
    check_freed(nf_llm_generate_defaults(model, &(nf_llm_generate_opts){.size = sizeof(nf_llm_generate_opts)}, &error),
                "model");
    check_freed(fails_to_generate(generator), "generator's model");
    check_freed(nf_llm_server_run(server, &error), "server's model");

    for (int again = 0; again < 2; again++) {
        nf_llm_generator_free(generator);
        nf_llm_server_free(server);
    }
    nf_llm_server_stop(server);
    assert_int_equal(nf_llm_server_port(server), -1);
    check_freed(fails_to_generate(generator), "generator");
    check_freed(nf_llm_server_run(server, &error), "server");
    nf_tokenizer_free(tokenizer);
}

static void datasets_and_trainers(void **state) {
    nf_ctx *c = *state;
    write_tiny_model(c, "model", "llama", NULL);
    nf_llm_dataset *dataset = read_test_chats(32);
    nf_llm_trainer *trainer = start_run(c, dataset, "out", TRAINER_OPTS(.steps = 2));
    double loss;
    int32_t row[32];

    nf_llm_dataset_free(dataset);
    nf_llm_dataset_free(dataset);
    check_freed(nf_llm_dataset_row(dataset, 0, 0, row, row, row, &error), "dataset");
    check_freed(!nf_llm_trainer_new(c, "model", dataset, "other", NULL, &error), "dataset");
    check_freed(nf_llm_trainer_step(trainer, &loss, &error), "trainer's dataset");

    nf_llm_trainer_free(trainer);
    nf_llm_trainer_free(trainer);
    check_freed(nf_llm_trainer_evaluate(trainer, &loss, &error), "trainer");
    check_freed(nf_llm_trainer_checkpoint(trainer, &error), "trainer");
    check_freed(nf_llm_trainer_save(trainer, &error), "trainer");
    assert_int_equal(nf_llm_trainer_parameter_count(trainer), -1);
    assert_int_equal(nf_llm_trainer_step_count(trainer), -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(tokenizers_and_templates),
        FILE_TEST(models_generators_and_servers),
        FILE_TEST(datasets_and_trainers),
    };
    choose_device("cpu");
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
