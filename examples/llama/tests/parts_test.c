/* Usage: llama_parts_test FOLDER DEVICE. Puts weights beside the config.json in FOLDER/old and in FOLDER/new, and tests
 * the model on them. */
#include "reference.h"

#include "common/cli.h"
#include "llama/config.h"
#include "llama/weights.h"
#include "llm/files.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { SEQUENCES = 3, PAGE_TOKENS = 4 };

static file_path folders[STYLES];
static const char *device;

typedef struct {
    nf_ctx *c;
    llama model;
    nf_kv_cache *cache;
    int32_t texts[SEQUENCES][POSITIONS];
    double expected[SEQUENCES][POSITIONS][VOCABULARY];
    double tolerance;
} trial;

static nf_tensor *forward(const trial *t, nf_tensor *ids) {
    nf_tensor *features = llama_features(t->c, &t->model, &(llama_step){.cache = t->cache, .ids = ids});
    return nf_cast(t->c, llama_logits(t->c, &t->model, features), NF_F32);
}

/* Each row takes the next token of its sequence's text. With a graph, `ids` and `logits` are the graph's. */
static void expect_step(const trial *t, const int32_t *sequences, int rows, nf_graph *graph, nf_tensor *ids,
                        nf_tensor *logits) {
    static float ours[POSITIONS][VOCABULARY];
    int32_t next[POSITIONS] = {0};
    int64_t at[POSITIONS];
    for (int i = 0; i < rows; i++) {
        at[i] = i > 0 && sequences[i] == sequences[i - 1] ? at[i - 1] + 1 : nf_kv_cache_length(t->cache, sequences[i]);
        next[i] = sequences[i] == NF_IDLE_ROW ? 0 : t->texts[sequences[i]][at[i]];
    }
    nf_kv_cache_advance(t->c, t->cache, sequences, rows);
    if (graph) {
        nf_write(t->c, ids, next, (size_t)rows * sizeof *next);
        nf_graph_launch(t->c, graph);
    } else {
        logits = forward(t, nf_from_host(t->c, NF_I32, NF_DIMS(rows), next, (size_t)rows * sizeof *next));
    }
    nf_read(t->c, logits, ours, (size_t)rows * sizeof *ours);
    assert_true(healthy(t->c));
    for (int i = 0; i < rows; i++)
        for (int id = 0; sequences[i] != NF_IDLE_ROW && id < VOCABULARY; id++)
            if (!(fabs(ours[i][id] - t->expected[sequences[i]][at[i]][id]) < t->tolerance))
                fail_msg("token %d of sequence %d has the logit %g for %d, and not %g", (int)at[i], sequences[i],
                         ours[i][id], id, t->expected[sequences[i]][at[i]][id]);
}

/* Two prompts, and then one graph for all. Sequence 2 joins late, and each leaves when it is full. */
static void expect_reference_logits(style s, nf_dtype dtype, double tolerance) {
    static trial t;
    nf_ctx *c = t.c = nf_ctx_new(device);
    t.tolerance = tolerance;
    for (int i = 0; i < SEQUENCES; i++) {
        for (int at = 0; at < POSITIONS; at++)
            t.texts[i][at] = (at * 97 + i * 31) % VOCABULARY;
        reference_logits(s, t.texts[i], POSITIONS, t.expected[i]);
    }
    llama_config config;
    assert_true(llama_config_load(&config, folders[s].text) &&
                llama_load(c, &t.model, &config, folders[s].text, dtype));
    const nf_kv_cache_opts opts = llama_cache_opts(&t.model, SEQUENCES, POSITIONS);
    nf_page_pool *pool =
        nf_page_pool_new(c, SEQUENCES * POSITIONS / PAGE_TOKENS, PAGE_TOKENS * nf_kv_cache_token_bytes(&opts));
    t.cache = nf_kv_cache_new(c, pool, &opts);

    expect_step(&t, (int32_t[]){0, 0, 0, 0, 0, 0, 0, 1, 1}, 9, NULL, NULL, NULL);
    expect_step(&t, (int32_t[]){1, 0, 0, 0}, 4, NULL, NULL, NULL);
    nf_tensor *ids = nf_zeros(c, NF_I32, NF_DIMS(SEQUENCES));
    nf_capture_begin(c, 0);
    nf_tensor *logits = forward(&t, ids);
    nf_graph *graph = nf_capture_end(c);
    for (int step = 0; step < POSITIONS; step++) {
        int32_t sequences[SEQUENCES];
        for (int i = 0; i < SEQUENCES; i++)
            sequences[i] = nf_kv_cache_length(t.cache, i) == POSITIONS || (i == 2 && step < 5) ? NF_IDLE_ROW : i;
        expect_step(&t, sequences, SEQUENCES, graph, ids, logits);
    }
    nf_graph_free(graph);
    nf_kv_cache_free(t.cache);
    nf_page_pool_free(pool);
    llama_free(&t.model);
    nf_ctx_free(c);
}

static void logits_are_right_in_f32(void **state) {
    (void)state;
    expect_reference_logits(OLD, NF_F32, 1e-4);
    expect_reference_logits(NEW, NF_F32, 1e-4);
}

/* The logits reach about 4, where bf16's step is 0.03 and f16's is 0.004. */
static void logits_are_close_in_half_precision(void **state) {
    (void)state;
    expect_reference_logits(NEW, NF_BF16, 0.15);
    expect_reference_logits(OLD, NF_F16, 0.02);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return EXIT_USAGE;
    device = argv[2];
    require_test_device(device);
    reference_init();
    for (int s = 0; s < STYLES; s++) {
        folders[s] = path_in(argv[1], s == OLD ? "old" : "new");
        if (!reference_save(folders[s].text, (style)s))
            return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logits_are_right_in_f32),
        cmocka_unit_test(logits_are_close_in_half_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
