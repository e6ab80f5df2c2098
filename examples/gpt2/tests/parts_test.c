/* Usage: gpt2_parts_test FOLDER DEVICE. Makes FOLDER/old and FOLDER/new, and tests the tokenizer and the
 * model on them. */
#include "tiny.h"

#include "common/cli.h"
#include "common/text.h"
#include "gpt2/decoding.h"
#include "gpt2/weights.h"
#include "llm/files.h"
#include "llm/tokenizer.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { STYLES = 2 };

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
    decoder d = {.c = c, .model = gpt2_for_decoding(&model)};
    decoder_init(&d);
    for (int at = 0, count; at < TINY_POSITIONS; at += count) {
        count = at % 10 == 0 && at < 20 ? 5 : 1;
        nf_write(c, d.token, ids + at, sizeof *ids);
        nf_tensor *logits = count == 1 ? decoder_step(&d) : decoder_feed(&d, ids + at, count, false);
        nf_read(c, logits, ours[at], (size_t)count * sizeof *ours);
    }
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
    require_test_device(device);
    for (int style = 0; style < STYLES; style++) {
        folders[style] = path_in(argv[1], style == TINY_OLD ? "old" : "new");
        if (!tiny_write(folders[style].text, (tiny_style)style))
            return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_split_and_merged),
        cmocka_unit_test(any_bytes_come_back),
        cmocka_unit_test(logits_are_right_with_and_without_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
