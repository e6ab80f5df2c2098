/* Usage: gpt2_parts_test FOLDER DEVICE. Makes FOLDER/old and FOLDER/new, and tests the tokenizer, the sampler and the
 * model on them. */
#include "tiny.h"

#include "common/cli.h"
#include "common/text.h"
#include "gpt2/decoder.h"
#include "gpt2/weights.h"
#include "llm/files.h"
#include "llm/sampler.h"
#include "llm/tokenizer.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { STYLES = 2, CHOICES = 5 };

static file_path folders[STYLES];
static const char *device;

static void expect_ids(const tokenizer *t, const char *text, const int64_t *ids, int count) {
    token_list tokens = {0};
    assert_true(tokenizer_encode(t, text, strlen(text), &tokens));
    assert_int_equal(tokens.count, count);
    for (int i = 0; i < count; i++)
        assert_int_equal(tokens.ids[i], ids[i]);
    free(tokens.ids);
}

static void text_is_split_and_merged(void **state) {
    (void)state;
    for (int style = 0; style < STYLES; style++) {
        tokenizer *t = tokenizer_load(folders[style].text);
        assert_non_null(t);
        assert_int_equal(tokenizer_size(t), TINY_TOKENS);
        expect_ids(t, "", NULL, 0);
        expect_ids(t, "the the", NF_DIMS('t', ID_HE, ID_SPACE_THE));
        expect_ids(t, "aaaaa", NF_DIMS(ID_AA, ID_AA, 'a'));
        expect_ids(t, "a1", NF_DIMS('a', '1'));
        expect_ids(t, "é's ''s", NF_DIMS(ID_E_ACUTE, ID_QUOTE_S, ' ', '\'', '\'', 's'));
        expect_ids(t, "a   t  ", NF_DIMS('a', ID_TWO_SPACES, ID_SPACE_T, ID_TWO_SPACES));
        expect_ids(t, "h<|endoftext|>e<|", NF_DIMS('h', ID_END, 'e', '<', '|'));
        expect_ids(t, "he\xff\xed\xa0\x80he\xc3", NF_DIMS(ID_HE, 0xff, 0xed, 0xa0, 0x80, ID_HE, 0xc3));
        tokenizer_free(t);
    }
}

/* The second half is one word, which would take minutes if merging were quadratic. */
static void any_bytes_come_back(void **state) {
    (void)state;
    static char text[1 << 19];
    uint64_t random_state = 1;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = i < sizeof text / 2 ? (char)(int)(random_fraction(&random_state) * 256) : 'a';
    tokenizer *t = tokenizer_load(folders[TINY_NEW].text);
    token_list tokens = {0};
    assert_true(tokenizer_encode(t, text, sizeof text, &tokens));
    size_t at = 0;
    for (size_t i = 0, size; i < tokens.count; i++, at += size) {
        const char *bytes = tokenizer_bytes(t, tokens.ids[i], &size);
        assert_true(at + size <= sizeof text && memcmp(bytes, text + at, size) == 0);
    }
    assert_int_equal(at, sizeof text);
    free(tokens.ids);
    tokenizer_free(t);
}

/* The shares need not add up to 1. */
static void expect_shares(sampler s, const double *shares) {
    enum { DRAWS = 20000 };
    const float logits[CHOICES] = {logf(2), logf(5), -INFINITY, logf(1), logf(2)};
    double drawn[CHOICES] = {0}, total = 0;
    for (int i = 0; i < DRAWS; i++)
        drawn[sampler_draw(&s, logits, CHOICES)]++;
    for (int i = 0; i < CHOICES; i++)
        total += shares[i];
    for (int i = 0; i < CHOICES; i++)
        assert_float_equal(drawn[i] / DRAWS, shares[i] / total, shares[i] == 0 ? 0 : 0.015);
}

static void draws_follow_the_settings(void **state) {
    (void)state;
    expect_shares((sampler){.temperature = 0, .top_p = 1}, (double[]){0, 1, 0, 0, 0});
    expect_shares((sampler){.temperature = 1, .top_p = 1}, (double[]){2, 5, 0, 1, 2});
    expect_shares((sampler){.temperature = 0.5, .top_k = 99, .top_p = 1}, (double[]){4, 25, 0, 1, 4});
    expect_shares((sampler){.temperature = 1, .top_k = 1, .top_p = 1}, (double[]){0, 1, 0, 0, 0});
    expect_shares((sampler){.temperature = 1, .top_k = 2, .top_p = 1}, (double[]){2, 5, 0, 0, 2});
    expect_shares((sampler){.temperature = 1, .top_p = 0.52}, (double[]){2, 5, 0, 0, 0});
    expect_shares((sampler){.temperature = 1, .top_k = 3, .top_p = 0.52}, (double[]){0, 1, 0, 0, 0});
    assert_int_equal(sampler_draw(&(sampler){0}, (float[]){1, NAN, 2}, 3), -1);
}

static void expect_close(float (*ours)[TINY_TOKENS], double (*expected)[TINY_TOKENS]) {
    for (int at = 0; at < TINY_POSITIONS; at++)
        for (int id = 0; id < TINY_TOKENS; id++)
            assert_true(fabs(ours[at][id] - expected[at][id]) < 1e-4);
}

static void expect_reference_logits(const char *folder) {
    static double expected[TINY_POSITIONS][TINY_TOKENS];
    static float ours[TINY_POSITIONS][TINY_TOKENS];
    int32_t ids[TINY_POSITIONS];
    for (int at = 0; at < TINY_POSITIONS; at++)
        ids[at] = at * 97 % TINY_TOKENS;
    tiny_logits(ids, TINY_POSITIONS, expected);

    nf_ctx *c = nf_ctx_new(device);
    gpt2 model = {0};
    assert_true(config_load(&model.config, folder) && weights_load(c, &model, folder, NF_F32, false));
    const gpt2_input whole = {.ids = nf_from_host(c, NF_I32, NF_DIMS(1, TINY_POSITIONS), ids, sizeof ids),
                              .positions = nf_arange(c, NF_I32, 0, TINY_POSITIONS, 1)};
    nf_read(c, gpt2_logits(c, &model, &whole), ours, sizeof ours);
    assert_true(healthy(c));
    expect_close(ours, expected);

    memset(ours, 0, sizeof ours);
    decoder d;
    decoder_init(&d, c, &model, TINY_POSITIONS);
    while (d.length < TINY_POSITIONS)
        decoder_feed(&d, ids + d.length, d.length % 10 == 0 && d.length < 20 ? 5 : 1, false, ours[d.length]);
    assert_true(healthy(c));
    expect_close(ours, expected);
    decoder_free(&d);
    weights_free(&model);
    nf_ctx_free(c);
}

static void logits_are_right_with_and_without_the_cache(void **state) {
    (void)state;
    for (int style = 0; style < STYLES; style++)
        expect_reference_logits(folders[style].text);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return EXIT_USAGE;
    device = argv[2];
    nf_ctx *c = nf_ctx_new(device);
    const bool usable = healthy(c);
    nf_ctx_free(c);
    if (!usable)
        return 77;
    for (int style = 0; style < STYLES; style++) {
        folders[style] = path_in(argv[1], style == TINY_OLD ? "old" : "new");
        if (!tiny_write(folders[style].text, (tiny_style)style))
            return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_split_and_merged),
        cmocka_unit_test(any_bytes_come_back),
        cmocka_unit_test(draws_follow_the_settings),
        cmocka_unit_test(logits_are_right_with_and_without_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
