#include "learner.h"

#include <math.h>

/* The odd sizes leave some elements over when a tensor is shared out. */
enum { VOCABULARY = 67, WIDTH = 70, QUARTERS = 4, TOKENS = 12, MOST_TENSORS = 16 };

static int ranks_of(const learner *l) {
    return l->comm ? nf_comm_size(l->comm) : 1;
}

static int first_quarter(const learner *l) {
    return l->comm ? nf_comm_rank(l->comm) * QUARTERS / ranks_of(l) : 0;
}

learner learner_new(nf_ctx *c, nf_comm *comm, habits habits) {
    learner l = {.c = c, .comm = comm, .habits = habits, .model = nf_module_new(c)};
    const nf_scope scope = nf_scope_begin(c);
    nf_seed(c, 5 + (uint64_t)first_quarter(&l));
    nf_module_add(c, l.model, "tokens", nf_embedding_new(c, VOCABULARY, WIDTH));
    nf_module_add(c, l.model, "unused", nf_linear_new(c, 5, 3, 0));
    nf_module_add(c, l.model, "frozen", nf_linear_new(c, WIDTH, WIDTH, 0));
    nf_module_add(c, l.model, "branch", nf_linear_new(c, WIDTH, WIDTH, 0));
    nf_module_add(c, l.model, "hidden", nf_linear_new(c, WIDTH, WIDTH, 0));
    nf_module_add(c, l.model, "head", nf_linear_new(c, WIDTH, VOCABULARY, 0));
    nf_module_add_buffer(c, l.model, "shift", nf_normal(c, NF_F32, NF_DIMS(WIDTH), 0, 0.1));
    nf_module_tie(c, l.model, "head.weight", nf_module_get(c, l.model, "tokens.weight"));
    nf_module_set_frozen(c, l.model, "frozen", 1);
    nf_module_cast(c, l.model, habits.weights ? habits.weights : NF_F32);
    const nf_data_parallel_opts small_buckets = {.size = sizeof small_buckets, .bucket_bytes = 4096};
    l.parallel = comm ? nf_data_parallel_new(c, comm, l.model, &small_buckets) : NULL;
    l.optimizer = nf_adamw_new(c, 0.9, 0.99, 1e-3); /* a large eps, so that the size of a gradient matters */
    if (comm && habits.shard)
        nf_optimizer_shard(c, l.optimizer, comm);
    nf_optimizer_add_module(c, l.optimizer, l.model, NF_STATE_PARAMS, 3e-3, 0.1);
    nf_optimizer_set_max_grad_norm(c, l.optimizer, 1);
    nf_optimizer_set_loss_scale(c, l.optimizer, habits.scales ? 1024 : 0, 0);
    l.batch = nf_retain(nf_zeros(c, NF_I32, NF_DIMS(QUARTERS, TOKENS + 1)));
    l.loss = nf_retain(nf_zeros(c, NF_F32, NF_SCALAR));
    l.gain = nf_retain(nf_ones(c, NF_F32, NF_SCALAR));
    nf_scope_end(c, scope, NULL);
    return l;
}

void learner_free(learner *l) {
    nf_graph_free(l->graph);
    nf_optimizer_free(l->optimizer);
    nf_data_parallel_free(l->parallel);
    nf_module_free(l->model);
    nf_release(l->batch);
    nf_release(l->loss);
    nf_release(l->gain);
}

static nf_tensor *through(const learner *l, const char *layer, nf_tensor *x) {
    return nf_forward(l->c, nf_module_child(l->c, l->model, layer), x);
}

nf_tensor *learner_loss(const learner *l, int quarter, bool branches) {
    nf_ctx *c = l->c;
    nf_tensor *row = nf_slice(c, l->batch, 0, quarter, quarter + 1, 1);
    nf_tensor *x = through(l, "frozen", through(l, "tokens", nf_slice(c, row, 1, 0, TOKENS, 1)));
    x = nf_add(c, branches ? through(l, "branch", x) : x, nf_module_get(c, l->model, "shift"));
    nf_tensor *logits = through(l, "head", nf_tanh(c, through(l, "hidden", x)));
    return nf_cast(c, nf_cross_entropy(c, logits, nf_slice(c, row, 1, 1, TOKENS + 1, 1), NULL), NF_F32);
}

static void descend(const learner *l) {
    nf_ctx *c = l->c;
    const int count = QUARTERS / ranks_of(l), first = first_quarter(l), passes = l->habits.accumulates ? 2 : 1;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *loss = NULL;
    nf_optimizer_zero_grad(c, l->optimizer);
    for (int pass = 1; pass <= passes; pass++) {
        loss = nf_zeros(c, NF_F32, NF_SCALAR);
        for (int quarter = first; quarter < first + count; quarter++)
            loss =
                nf_add(c, loss, learner_loss(l, quarter, l->habits.branches && quarter == QUARTERS - 1 && pass == 1));
        loss = nf_mul_scalar(c, loss, 1.0 / count);
        nf_tensor *scaled = nf_optimizer_scale_loss(c, l->optimizer, nf_mul(c, loss, l->gain));
        if (l->comm && pass == passes)
            nf_data_parallel_backward(c, l->parallel, scaled, NULL, 0);
        else
            nf_backward(c, scaled, NULL, 0);
    }
    nf_optimizer_step(c, l->optimizer);
    nf_assign(c, l->loss, nf_detach(c, loss));
    if (l->comm)
        nf_all_reduce(c, l->comm, l->loss, NF_COMM_MEAN);
    nf_scope_end(c, scope, NULL);
}

void learner_feed(learner *l) {
    int32_t tokens[QUARTERS][TOKENS + 1];
    for (int i = 0; i < QUARTERS; i++)
        for (int k = 0; k <= TOKENS; k++)
            tokens[i][k] = (int32_t)((l->steps * 29 + i * 17 + k * 3) % VOCABULARY);
    nf_write(l->c, l->batch, tokens, sizeof tokens);
    l->steps++;
}

double learner_digest(learner *l) {
    nf_ctx *c = l->c;
    nf_set_autocast(c, l->habits.autocast);
    if (l->habits.graph && !l->graph && nf_capture_begin(c, 0) == NF_OK) {
        descend(l);
        l->graph = nf_capture_end(c);
    }
    if (l->habits.graph)
        nf_graph_launch(c, l->graph);
    else
        descend(l);
    nf_set_autocast(c, 0);
    double loss = NAN;
    nf_read_scalar(c, l->loss, &loss);
    return loss;
}

double learner_step(learner *l) {
    learner_feed(l);
    return learner_digest(l);
}

nf_tensor *learner_weights(const learner *l) {
    nf_ctx *c = l->c;
    nf_tensor *tensors[MOST_TENSORS];
    const int count = nf_module_tensors(c, l->model, NF_STATE_ALL, tensors, MOST_TENSORS);
    for (int i = 0; i < count; i++)
        tensors[i] = nf_reshape(c, nf_cast(c, nf_detach(c, tensors[i]), NF_F32), NF_DIMS(-1));
    return nf_concat(c, tensors, count, 0);
}

static nf_training_state state_of(learner *l) {
    return (nf_training_state){.size = sizeof(nf_training_state),
                               .module = l->model,
                               .optimizers = &l->optimizer,
                               .optimizer_count = 1,
                               .position = &l->steps,
                               .position_count = 1,
                               .comm = l->comm};
}

nf_status learner_save(learner *l, const char *path) {
    const nf_training_state state = state_of(l);
    return nf_checkpoint_save(l->c, &state, path, NULL);
}

nf_status learner_load(learner *l, const char *path) {
    const nf_training_state state = state_of(l);
    nf_archive *archive = nf_archive_open(l->c, path);
    nf_checkpoint_load(l->c, &state, archive);
    nf_archive_free(archive);
    return nf_check(l->c);
}
