/* The server on a tiny model, against generation with merged weights, one request at a time.
 * Usage: serve_test cpu|cuda */
#include "serve_lora/server.h"

#include "common/cli.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { BATCH = 4, MAX_LENGTH = 72, PAGE_BYTES = 16 * 2 * 2 * 2 * 8 * sizeof(float), ADAPTERS = 2000 };

static const llama_config tiny = {.layers = 2,
                                  .width = 32,
                                  .hidden = 48,
                                  .heads = 4,
                                  .kv_heads = 2,
                                  .head_size = 8,
                                  .vocabulary = 97,
                                  .positions = MAX_LENGTH,
                                  .eps = 1e-5,
                                  .rope_base = 10000};

typedef struct {
    deployment d;
    server s;
    traffic t;
} fixture;

/* Each step takes one second, and so does a wait for the next arrival. */
static double ticks;
static double clock_of_steps(void) {
    return ticks;
}

static void open_fixture(nf_ctx *c, fixture *f, int64_t pages, int64_t requests) {
    const deployment_plan plan = {.config = tiny,
                                  .dtype = NF_F32,
                                  .batch = BATCH,
                                  .max_length = MAX_LENGTH,
                                  .pool_bytes = pages * PAGE_BYTES,
                                  .adapters = ADAPTERS,
                                  .rank = 7,
                                  .mixed_ranks = true,
                                  .drawn = 11};
    const traffic_plan queue = {.requests = requests,
                                .adapters = ADAPTERS,
                                .vocabulary = tiny.vocabulary,
                                .mean_prompt = 12,
                                .mean_wanted = 8,
                                .zipf = 1};
    const bool opened = deployment_open(c, &f->d, &plan) && server_open(&f->s, c, &f->d, clock_of_steps);
    assert_true(healthy(c));
    assert_true(opened && traffic_make(&f->t, &queue));
}

static void close_fixture(fixture *f) {
    server_close(&f->s);
    traffic_free(&f->t);
    deployment_close(&f->d);
}

/* The tokens that a model with no adapters generates, as far as they agree with the request's. */
static int agreeing_tokens(nf_ctx *c, const deployment *d, const llama *model, const request *r) {
    static const int32_t first_sequence[MAX_LENGTH];
    const int length = r->prompt_length + r->generated - 1;
    int32_t predicted[MAX_LENGTH];
    nf_kv_cache_advance(c, d->cache, first_sequence, length);
    nf_tensor *ids = nf_from_host(c, NF_I32, NF_DIMS(length), r->tokens, (size_t)length * sizeof(int32_t));
    nf_tensor *logits = llama_logits(c, model, llama_features(c, model, &(llama_step){.cache = d->cache, .ids = ids}));
    nf_read(c, nf_cast(c, nf_argmax(c, logits, 1, 0), NF_I32), predicted, (size_t)length * sizeof(int32_t));
    nf_kv_cache_truncate(c, d->cache, 0, 0);
    assert_true(healthy(c));
    int count = 0;
    while (count < r->generated && predicted[r->prompt_length - 1 + count] == r->tokens[r->prompt_length + count])
        count++;
    return count;
}

static traffic_summary serve_and_compare(nf_ctx *c, fixture *f, int64_t pages) {
    server_start(&f->s, &f->t);
    for (; !server_is_done(&f->s); ticks++)
        assert_true(server_step(&f->s));
    assert_int_equal(nf_page_pool_available(f->d.pool), pages);
    int like_the_base = 0;
    for (const request *r = f->t.requests; r < f->t.requests + f->t.count; r++) {
        if (r->state != REQUEST_SERVED)
            continue;
        const nf_scope scope = nf_scope_begin(c);
        llama merged = r->adapter == NF_LORA_NONE ? (llama){0} : deployment_merged(c, &f->d, r->adapter);
        assert_int_equal(agreeing_tokens(c, &f->d, merged.blocks ? &merged : &f->d.model, r), r->wanted);
        like_the_base += merged.blocks && agreeing_tokens(c, &f->d, &f->d.model, r) == r->wanted;
        llama_free(&merged);
        nf_scope_end(c, scope, NULL);
    }
    traffic_summary summary;
    assert_true(traffic_summarise(&f->t, &summary));
    assert_true(like_the_base <= summary.served / 4);
    return summary;
}

/* The pool is too small for a full batch of the larger adapters, so requests also wait for pages. */
static void results_are_those_of_merged_weights(void **state) {
    enum { PAGES = 18, REQUESTS = 30 };
    fixture f;
    open_fixture(*state, &f, PAGES, REQUESTS);
    f.t.requests[2].adapter = NF_LORA_NONE;
    f.t.requests[5].wanted = 1;
    for (int i = 20; i < REQUESTS; i++)
        f.t.requests[i].arrival = 100 + 2 * i;
    const traffic_summary summary = serve_and_compare(*state, &f, PAGES);
    assert_int_equal(summary.served, REQUESTS);
    assert_true(f.t.requests[20].first_token == 140);
    assert_true(f.s.steps < summary.new_tokens * 2 / 3);
    nf_lora_stats stats = {.size = sizeof stats};
    nf_get_lora_stats(*state, f.d.store, &stats);
    assert_true(stats.loads > 2 * stats.resident);
    close_fixture(&f);
}

static void a_bad_request_fails_alone(void **state) {
    enum { PAGES = 5, REQUESTS = 8 };
    fixture f;
    open_fixture(*state, &f, PAGES, REQUESTS);
    for (int i = 0; i < REQUESTS; i++)
        f.t.requests[i].adapter = 11 * i;
    f.t.requests[1].adapter = ADAPTERS;
    f.t.requests[3].wanted = MAX_LENGTH;
    f.t.requests[4].adapter = 6; /* of rank 7, which with its keys and values is more than the whole pool */
    f.t.requests[4].wanted = 40;
    const traffic_summary summary = serve_and_compare(*state, &f, PAGES);
    assert_int_equal(summary.served, REQUESTS - 3);
    assert_true(f.t.requests[1].state == REQUEST_FAILED && f.t.requests[3].state == REQUEST_FAILED &&
                f.t.requests[4].state == REQUEST_FAILED);
    close_fixture(&f);
}

static double tick = 0.5;
static double ticking_clock(void) {
    return ticks += tick;
}

static void late_requests_are_turned_away(void **state) {
    enum { PAGES = 64, REQUESTS = 7 };
    fixture f;
    open_fixture(*state, &f, PAGES, REQUESTS);
    request *r = f.t.requests;
    for (int i = 0; i < REQUESTS; i++)
        r[i].wanted = 4;
    f.s.clock = ticking_clock; /* a step reads it three times, so it takes 1 s, and they start 2.5 s apart */
    r[0].deadline = 0;         /* past from the start */
    r[1].deadline = 7;         /* joins, and falls behind */
    r[5].deadline = 8;         /* there is no slot for it in time */
    r[6].deadline = 100;
    const traffic_summary summary = serve_and_compare(*state, &f, PAGES);
    assert_true(summary.served == 4 && summary.too_late == 3);
    assert_true(r[0].state == REQUEST_TOO_LATE && r[0].generated == 0);
    assert_true(r[1].state == REQUEST_TOO_LATE && r[1].generated == 2);
    assert_true(r[5].state == REQUEST_TOO_LATE && r[5].generated == 0);
    assert_true(summary.last_token.p99 == r[6].last_token && summary.last_token.median == r[2].last_token);
    close_fixture(&f);
}

/* The first step has the prompts, and the second stands for a stall of the machine. */
static void a_slow_step_does_not_shut_the_server(void **state) {
    enum { PAGES = 64, REQUESTS = 6 };
    for (int slow = 0; slow < 2; slow++) {
        fixture f;
        open_fixture(*state, &f, PAGES, REQUESTS);
        request *r = f.t.requests;
        r[REQUESTS - 1].arrival = 500;
        for (int i = 0; i < REQUESTS; i++) {
            r[i].wanted = 4;
            r[i].deadline = r[i].arrival + 300;
        }
        f.s.clock = ticking_clock;
        server_start(&f.s, &f.t);
        for (int step = 0; !server_is_done(&f.s); step++) {
            tick = step == slow ? 50 : 0.5;
            assert_true(server_step(&f.s));
        }
        for (int i = slow == 0 ? 0 : REQUESTS - 1; i < REQUESTS; i++)
            assert_int_equal(r[i].state, REQUEST_SERVED);
        close_fixture(&f);
    }
}

int main(int argc, char **argv) {
    const char *device = argc == 2 ? argv[1] : "cpu";
    require_test_device(device);
    nf_ctx *c = nf_ctx_new(device);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(results_are_those_of_merged_weights, c),
        cmocka_unit_test_prestate(a_bad_request_fails_alone, c),
        cmocka_unit_test_prestate(late_requests_are_turned_away, c),
        cmocka_unit_test_prestate(a_slow_step_does_not_shut_the_server, c),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nf_ctx_free(c);
    return failures != 0;
}
