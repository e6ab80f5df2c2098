#include "server.h"

#include "common/cli.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

enum {
    ROW_GRANULE = 64, /* steps are padded to few sizes, since each size of product is planned when it is first met */
    LOOKAHEAD = 8,    /* the waiting requests whose adapters are copied ahead of time */
    PACE_STEPS = 64,  /* that the usual time of a step is a mean of: about as many as a request takes */
};

static double now(const server *s) {
    return s->clock() - s->began;
}

static int batch_of(const server *s) {
    return (int)s->d->plan.batch;
}

static int most_rows(const server *s) {
    return batch_of(s) + (int)s->d->plan.max_length;
}

/* ---- Joining and leaving ---- */

static void leave(server *s, int slot, request_state state) {
    nf_kv_cache_truncate(s->c, s->d->cache, slot, 0);
    nf_lora_release(s->c, s->d->store, s->slots[slot]->adapter);
    s->slots[slot]->state = state;
    s->slots[slot] = NULL;
    s->running--;
}

static bool will_be_late(const request *r, double time, double step) {
    return time + (r->wanted - r->generated) * step > r->deadline;
}

/* A waiting request is judged by the usual pace. One that is under way is given up only when the best would not do. */
static void turn_away_late(server *s, double time) {
    for (int slot = 0; slot < batch_of(s); slot++)
        if (s->slots[slot] && will_be_late(s->slots[slot], time, s->fastest_step))
            leave(s, slot, REQUEST_TOO_LATE);
    if (s->running == 0)
        s->usual_step = s->fastest_step;
    for (int i = s->next; i < s->traffic->count && s->traffic->requests[i].arrival <= time; i++) {
        request *r = &s->traffic->requests[i];
        if (r->state == REQUEST_WAITING && will_be_late(r, time, s->usual_step))
            r->state = REQUEST_TOO_LATE;
    }
}

/* Takes all the pages that the request will need, so that it cannot meet a full pool later. If the pool is full now,
 * it goes on waiting, unless there is no one to wait for. */
static void try_to_join(server *s, int slot, request *r) {
    nf_ctx *c = s->c;
    if (nf_lora_acquire(c, s->d->store, r->adapter) == NF_OK &&
        nf_kv_cache_reserve(c, s->d->cache, slot, r->prompt_length + r->wanted - 1) != NF_OK)
        nf_lora_release(c, s->d->store, r->adapter);
    if (nf_check(c) == NF_OK) {
        r->state = REQUEST_RUNNING;
        s->slots[slot] = r;
        s->running++;
    } else if (nf_check(c) != NF_ERR_MEMORY || s->running == 0) {
        r->state = REQUEST_FAILED;
        complain("request %d failed: %s", (int)(r - s->traffic->requests), nf_error_message(c));
    }
    nf_clear_error(c);
}

static void admit(server *s, double time) {
    int slot = 0;
    int64_t prompt_rows = 0;
    for (; s->next < s->traffic->count && nf_check(s->c) == NF_OK; s->next++) {
        request *r = &s->traffic->requests[s->next];
        if (r->state != REQUEST_WAITING)
            continue;
        if (r->arrival > time || s->running == batch_of(s) ||
            (prompt_rows > 0 && prompt_rows + r->prompt_length > s->d->plan.max_length))
            return;
        while (s->slots[slot])
            slot++;
        try_to_join(s, slot, r);
        if (r->state == REQUEST_WAITING)
            return;
        prompt_rows += r->state == REQUEST_RUNNING ? r->prompt_length : 0;
    }
}

/* Once for each request, so that in a tight pool they do not keep pushing one another out. */
static void prefetch(server *s) {
    const double time = now(s);
    for (int i = s->next, seen = 0; i < s->traffic->count && seen < LOOKAHEAD && nf_check(s->c) == NF_OK; i++) {
        request *r = &s->traffic->requests[i];
        if (r->arrival > time)
            return;
        if (r->state != REQUEST_WAITING)
            continue;
        if (!r->prefetched && nf_lora_prefetch(s->c, s->d->store, r->adapter) == NF_ERR_ARGUMENT)
            nf_clear_error(s->c); /* an unknown adapter is reported when its turn comes */
        r->prefetched = true;
        seen++;
    }
}

/* ---- A step ---- */

/* r is NULL for an idle row. */
static void add_row(step_rows *rows, int slot, const request *r, int position) {
    rows->sequences[rows->count] = r ? slot : NF_IDLE_ROW;
    rows->ids[rows->count] = r ? r->tokens[position] : 0;
    rows->adapters[rows->count++] = r ? r->adapter : NF_LORA_NONE;
}

static void pad_rows(server *s) {
    while (s->rows.count % ROW_GRANULE != 0 && s->rows.count < most_rows(s))
        add_row(&s->rows, 0, NULL, 0);
}

static void lay_out_rows(server *s) {
    step_rows *rows = &s->rows;
    rows->count = 0;
    for (int slot = 0; slot < batch_of(s); slot++) {
        const request *r = s->slots[slot] && s->slots[slot]->generated > 0 ? s->slots[slot] : NULL;
        rows->last_rows[slot] = slot;
        add_row(rows, slot, r, r ? r->prompt_length + r->generated - 1 : 0);
    }
    for (int slot = 0; slot < batch_of(s); slot++) {
        const request *r = s->slots[slot];
        for (int position = 0; r && r->generated == 0 && position < r->prompt_length; position++) {
            rows->last_rows[slot] = rows->count;
            add_row(rows, slot, r, position);
        }
    }
    if (rows->count > batch_of(s))
        pad_rows(s);
}

/* last_rows is NULL for all of them. */
static nf_tensor *predict(const server *s, nf_tensor *ids, nf_tensor *adapters, nf_tensor *last_rows) {
    nf_ctx *c = s->c;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *features = llama_features(c, &s->d->model, &(llama_step){s->d->cache, ids, s->d->store, adapters});
    nf_tensor *logits = llama_logits(c, &s->d->model, last_rows ? nf_embedding(c, features, last_rows) : features);
    return nf_scope_end(c, scope, nf_sample_tokens(c, logits, 0, NULL));
}

static nf_tensor *upload(nf_ctx *c, const int32_t *words, int count) {
    return nf_from_host(c, NF_I32, NF_DIMS(count), words, (size_t)count * sizeof *words);
}

/* Prefetches start after the step's own small uploads, which would queue behind them, and run beside the model. */
static bool run_rows(server *s) {
    nf_ctx *c = s->c;
    const step_rows *rows = &s->rows;
    const nf_scope scope = nf_scope_begin(c);
    nf_kv_cache_advance(c, s->d->cache, rows->sequences, rows->count);
    nf_tensor *ids = upload(c, rows->ids, rows->count), *adapters = upload(c, rows->adapters, rows->count);
    nf_tensor *last_rows = rows->count > batch_of(s) ? upload(c, rows->last_rows, batch_of(s)) : NULL;
    prefetch(s);
    nf_tensor *next_ids = s->graph_next_ids;
    if (last_rows) {
        next_ids = predict(s, ids, adapters, last_rows);
    } else {
        nf_assign(c, s->graph_ids, ids);
        nf_assign(c, s->graph_adapters, adapters);
        nf_graph_launch(c, s->graph);
    }
    nf_read(c, next_ids, s->next_ids, (size_t)batch_of(s) * sizeof *s->next_ids);
    nf_scope_end(c, scope, NULL);
    return nf_check(c) == NF_OK;
}

static void hand_out_tokens(server *s, double time) {
    for (int slot = 0; slot < batch_of(s); slot++) {
        request *r = s->slots[slot];
        if (!r)
            continue;
        if (s->next_ids[slot] < 0) {
            complain("request %d failed: its logits are not finite", (int)(r - s->traffic->requests));
            leave(s, slot, REQUEST_FAILED);
            continue;
        }
        r->first_token = r->generated == 0 ? time : r->first_token;
        r->last_token = time;
        r->tokens[r->prompt_length + r->generated++] = s->next_ids[slot];
        if (r->generated == r->wanted)
            leave(s, slot, time <= r->deadline ? REQUEST_SERVED : REQUEST_TOO_LATE);
    }
}

/* A step with prompts can take a hundred times as long as the others, so it is never taken for the fastest. */
static void learn_pace(server *s, double took) {
    if (s->rows.count == batch_of(s) && (s->fastest_step == 0 || took < s->fastest_step))
        s->fastest_step = took;
    s->usual_step = fmax(s->usual_step + (took - s->usual_step) / PACE_STEPS, s->fastest_step);
}

bool server_step(server *s) {
    const double began = now(s);
    turn_away_late(s, began);
    admit(s, began);
    if (s->running == 0) {
        s->fastest_step = s->usual_step = 0;                    /* or one slow step could turn everyone away for good */
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL); /* until the next arrival */
        return nf_check(s->c) == NF_OK;
    }
    lay_out_rows(s);
    if (!run_rows(s))
        return false;
    const double ended = now(s);
    hand_out_tokens(s, ended);
    learn_pace(s, ended - began);
    s->steps++;
    return nf_check(s->c) == NF_OK;
}

/* ---- A queue ---- */

void server_start(server *s, traffic *t) {
    s->traffic = t;
    s->next = 0;
    s->began = s->clock();
}

bool server_is_done(const server *s) {
    return s->running == 0 && s->next == s->traffic->count;
}

bool server_finish(server *s) {
    while (!server_is_done(s))
        if (!server_step(s))
            return false;
    return true;
}

/* A prompt of one token, and more and more idle rows. The first step has only those of the slots, which are idle. */
static bool warm_up(server *s) {
    int32_t token = 0;
    const request prompt = {.adapter = NF_LORA_NONE, .tokens = &token};
    traffic none = {0};
    server_start(s, &none);
    lay_out_rows(s);
    while (run_rows(s) && s->rows.count < most_rows(s)) {
        nf_kv_cache_truncate(s->c, s->d->cache, 0, 0);
        add_row(&s->rows, 0, s->rows.count == batch_of(s) ? &prompt : NULL, 0);
        pad_rows(s);
    }
    s->traffic = NULL;
    return nf_kv_cache_truncate(s->c, s->d->cache, 0, 0) == NF_OK;
}

bool server_open(server *s, nf_ctx *c, const deployment *d, double (*clock)(void)) {
    *s = (server){.c = c, .d = d, .clock = clock};
    const size_t batch = (size_t)batch_of(s), rows = (size_t)most_rows(s);
    s->slots = calloc(batch, sizeof(request *));
    s->next_ids = calloc(batch, sizeof(int32_t));
    s->rows = (step_rows){.sequences = calloc(rows, sizeof(int32_t)),
                          .ids = calloc(rows, sizeof(int32_t)),
                          .adapters = calloc(rows, sizeof(int32_t)),
                          .last_rows = calloc(batch, sizeof(int32_t))};
    if (!s->slots || !s->next_ids || !s->rows.sequences || !s->rows.ids || !s->rows.adapters || !s->rows.last_rows)
        return complain("out of memory");
    s->graph_ids = nf_zeros(c, NF_I32, NF_DIMS(batch_of(s)));
    s->graph_adapters = nf_zeros(c, NF_I32, NF_DIMS(batch_of(s)));
    nf_capture_begin(c, 0);
    s->graph_next_ids = predict(s, s->graph_ids, s->graph_adapters, NULL);
    s->graph = nf_capture_end(c);
    return s->graph && warm_up(s);
}

void server_close(server *s) {
    nf_graph_free(s->graph);
    free(s->slots);
    free(s->next_ids);
    free(s->rows.sequences);
    free(s->rows.ids);
    free(s->rows.adapters);
    free(s->rows.last_rows);
}
