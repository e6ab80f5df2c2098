#include "graph/graph.h"
#include "learner.h"

#include <math.h>
#include <string.h>

enum { STEPS = 20, FEW_STEPS = 4 }; /* two ranks on one GPU take turns on it, slowly */
static const double TOLERANCE = 1e-4;

static void expect_same_on_all_ranks(rank *r, nf_tensor *t) {
    expect(r, distance(r->c, nf_all_gather(r->c, r->comm, t), t) == 0);
}

/* Returns the last loss. */
static double expect_same_steps(rank *r, learner *a, learner *b, int steps, double tolerance) {
    double loss = NAN;
    for (int i = 0; i < steps; i++) {
        loss = learner_step(a);
        expect(r, fabs(loss - learner_step(b)) <= tolerance);
    }
    expect(r, distance(r->c, learner_weights(a), learner_weights(b)) <= tolerance);
    return loss;
}

static void expect_as_one_rank(rank *r, habits habits, int steps) {
    learner one = learner_new(r->c, NULL, habits), many = learner_new(r->c, r->comm, habits);
    nf_tensor *unused = nf_module_get(r->c, many.model, "unused.weight"), *before = nf_clone(r->c, unused);
    const double first = expect_same_steps(r, &one, &many, 1, TOLERANCE);
    expect(r, expect_same_steps(r, &one, &many, steps - 1, TOLERANCE) < (steps == STEPS ? first / 2 : first));
    nf_tensor *norm = nf_optimizer_grad_norm(r->c, many.optimizer);
    expect(r, distance(r->c, norm, nf_optimizer_grad_norm(r->c, one.optimizer)) <= TOLERANCE);
    expect(r, distance(r->c, unused, before) == 0); /* a gradient of zeros would have let it decay */
    expect_same_on_all_ranks(r, learner_weights(&many));
    learner_free(&one);
    learner_free(&many);
}

static void matches_one_rank(rank *r) {
    expect_as_one_rank(r, (habits){0}, STEPS);
    expect_as_one_rank(r, (habits){.graph = true, .accumulates = true}, FEW_STEPS);
    expect_as_one_rank(r, (habits){.graph = r->number % 2}, FEW_STEPS);
}

static void matches_one_rank_when_sharded(rank *r) {
    expect_as_one_rank(r, (habits){.shard = true, .scales = true}, FEW_STEPS);
    expect_as_one_rank(r, (habits){.shard = true, .graph = true}, STEPS);
}

static void takes_a_parameter_that_one_rank_uses(rank *r) {
    expect_as_one_rank(r, (habits){.branches = true, .shard = true}, FEW_STEPS);
    expect_as_one_rank(r, (habits){.branches = true, .accumulates = true}, FEW_STEPS);
    learner captured = learner_new(r->c, r->comm, (habits){.branches = true, .graph = true});
    if (r->size > 1)
        expect_error(r, learner_step(&captured), NF_ERR_COMM, "same parameters on every rank");
    learner_free(&captured);
}

/* Sharding changes no bit, so the half types need no tolerance. */
static void shards_half_types(rank *r) {
    const habits all[] = {{.weights = NF_BF16}, {.autocast = NF_BF16}, {.autocast = NF_BF16, .graph = true}};
    nf_set_deterministic(r->c, 1);
    for (int i = 0; i < NFI_COUNT(all); i++) {
        habits sharded = all[i];
        sharded.shard = true;
        learner a = learner_new(r->c, r->comm, all[i]), b = learner_new(r->c, r->comm, sharded);
        expect_same_steps(r, &a, &b, 3, 0);
        expect_same_on_all_ranks(r, learner_weights(&b));
        learner_free(&a);
        learner_free(&b);
    }
    nf_set_deterministic(r->c, 0);
}

static void all_skip_a_step_that_overflows_on_one(rank *r) {
    learner l = learner_new(r->c, r->comm, (habits){.shard = true, .scales = true});
    nf_tensor *before = learner_weights(&l);
    nf_write(r->c, l.gain, &(float){r->number == r->size - 1 ? INFINITY : 1}, sizeof(float));
    learner_step(&l);
    expect(r, distance(r->c, learner_weights(&l), before) == 0);
    expect_values(r, nf_optimizer_loss_scale(r->c, l.optimizer), 512);
    learner_free(&l);
}

/* The ranks make different numbers of plain passes, which they could not if those sent anything. */
static void accumulates_without_sending(rank *r) {
    nf_ctx *c = r->c;
    nf_module *model = nf_module_new(c);
    nf_module_add_param(c, model, "w", nf_ones(c, NF_F32, NF_SCALAR));
    nf_data_parallel *parallel = nf_data_parallel_new(c, r->comm, model, NULL);
    nf_tensor *w = nf_module_get(c, model, "w");
    for (int pass = 0; pass < r->number; pass++)
        nf_backward(c, nf_mul_scalar(c, w, 2), NULL, 0);
    expect_values(r, nf_grad(c, w), 2 * r->number);
    for (int pass = 0; pass < 2; pass++) {
        nf_data_parallel_backward(c, parallel, w, NULL, 0);
        expect_values(r, nf_grad(c, w), r->size + pass);
    }
    nf_data_parallel_free(parallel);
    nf_module_free(model);
}

/* A graph keeps the order of the work: a bucket must come before a product of the backward pass. */
static void sends_while_backward_runs(rank *r) {
    learner l = learner_new(r->c, r->comm, (habits){.graph = true});
    learner_step(&l);
    expect_ok(r);
    bool sent = false, overlaps = false;
    for (size_t i = 0; i < l.graph->code.call_count; i++) {
        sent |= l.graph->code.calls[i]->op == NFI_OP_TASK;
        overlaps |= sent && l.graph->code.calls[i]->op == NFI_OP_MATMUL;
    }
    expect(r, r->size > 1 ? overlaps : !sent);
    learner_free(&l);
}

static nf_status pass_on(nf_ctx *c, nf_tensor *const *in, nf_tensor **out, void *user) {
    (void)user;
    out[0] = nf_clone(c, in[0]);
    return NF_OK;
}

static nf_status descend_inside(nf_ctx *c, nf_tensor *const *in, nf_tensor *const *out, nf_tensor *const *dout,
                                uint32_t wanted, nf_tensor **din, void *param) {
    (void)in, (void)out, (void)wanted;
    din[0] = dout[0];
    return nf_backward(c, param, dout[0], 0);
}

static void reduces_what_a_users_function_adds(rank *r) {
    nf_ctx *c = r->c;
    nf_module *model = nf_module_new(c);
    nf_module_add_param(c, model, "seen", nf_ones(c, NF_F32, NF_SCALAR));
    nf_module_add_param(c, model, "hidden", nf_ones(c, NF_F32, NF_SCALAR));
    const nf_data_parallel_opts opts = {.size = sizeof opts, .bucket_bytes = 1};
    nf_data_parallel *parallel = nf_data_parallel_new(c, r->comm, model, &opts);
    nf_tensor *seen = nf_module_get(c, model, "seen"), *hidden = nf_module_get(c, model, "hidden"), *y = NULL;
    const nf_function function = {sizeof function, .forward = pass_on, .backward = descend_inside, .user = hidden};
    nf_apply(c, &function, &seen, 1, &y, 1);
    nf_data_parallel_backward(c, parallel, nf_mul_scalar(c, y, 2 * r->number + 1), NULL, 0);
    expect_values(r, nf_grad(c, seen), r->size);
    expect_values(r, nf_grad(c, hidden), r->size);
    nf_data_parallel_free(parallel);
    nf_module_free(model);
}

static nf_status times_mean(nf_ctx *c, nf_tensor *const *in, nf_tensor **out, void *user) {
    const rank *r = user;
    nf_tensor *mean = nf_full(c, NF_F32, NF_SCALAR, 2 * r->number + 1);
    nf_all_reduce(c, r->comm, mean, NF_COMM_MEAN);
    out[0] = nf_mul(c, in[0], mean);
    return NF_OK;
}

static void recomputes_a_collective_and_refuses_a_stale_wrapper(rank *r) {
    nf_ctx *c = r->c;
    nf_module *model = nf_module_new(c);
    nf_module_add_param(c, model, "w", nf_ones(c, NF_F32, NF_SCALAR));
    nf_data_parallel *parallel = nf_data_parallel_new(c, r->comm, model, NULL);
    nf_tensor *w = nf_module_get(c, model, "w"), *y = NULL;
    nf_recompute(c, &(nf_function){sizeof(nf_function), .forward = times_mean, .user = r}, &w, 1, &y, 1);
    nf_data_parallel_backward(c, parallel, y, NULL, 0);
    expect_values(r, nf_grad(c, w), r->size);

    nf_module_cast(c, model, NF_F64);
    y = nf_neg(c, nf_module_get(c, model, "w"));
    expect_error(r, nf_data_parallel_backward(c, parallel, y, NULL, 0), NF_ERR_ARGUMENT, "make a new wrapper");
    nf_data_parallel_free(parallel);
    nf_module_free(model);
}

static void gives_each_rank_a_seed(rank *r) {
    nf_ctx *c = r->c;
    learner one = learner_new(c, NULL, (habits){0});
    nf_tensor *alone = nf_uniform(c, NF_F32, NF_DIMS(8), 0, 1);
    learner many = learner_new(c, r->comm, (habits){0});
    nf_tensor *own = nf_uniform(c, NF_F32, NF_DIMS(8), 0, 1), *all = nf_all_gather(c, r->comm, own);
    expect(r, (distance(c, own, alone) == 0) == (r->number == 0));
    for (int i = 0; i < r->size; i++)
        expect(r, (distance(c, own, nf_slice(c, all, 0, i, i + 1, 1)) == 0) == (i == r->number));
    learner_free(&one);
    learner_free(&many);
}

static double optimizer_bytes(rank *r, nf_tensor *param, bool shard) {
    const uint64_t before = memory_of(r->c).in_use;
    nf_optimizer *optimizer = nf_adamw_new(r->c, 0.9, 0.999, 1e-8);
    if (shard)
        nf_optimizer_shard(r->c, optimizer, r->comm);
    nf_optimizer_add_group(r->c, optimizer, &param, 1, 1e-3, 0);
    nf_optimizer_step(r->c, optimizer);
    const uint64_t bytes = memory_of(r->c).in_use - before;
    expect_error(r, nf_optimizer_shard(r->c, optimizer, r->comm), NF_ERR_ARGUMENT, "before adding");
    nf_optimizer_free(optimizer);
    return (double)bytes;
}

static void sharding_divides_the_optimizers_memory(rank *r) {
    nf_tensor *param = nf_param(r->c, nf_zeros(r->c, NF_F32, NF_DIMS(501, 501)));
    nf_backward(r->c, param, nf_detach(r->c, param), 0);
    const double ratio = optimizer_bytes(r, param, true) / optimizer_bytes(r, param, false);
    expect(r, fabs(ratio - 1.0 / r->size) < 0.001);
}

static void refuses_models_that_differ(rank *r) {
    const bool odd = r->number == 1;
    nf_module *model = nf_module_new(r->c);
    nf_module_add_param(r->c, model, "w", nf_ones(r->c, NF_F32, NF_DIMS(odd ? 2 : 3, odd ? 3 : 2)));
    if (r->size > 1)
        expect_error(r, nf_data_parallel_new(r->c, r->comm, model, NULL), NF_ERR_COMM, "different tensors");
    nf_module_free(model);
}

static void refuses_to_save_loaders_that_differ(rank *r) {
    char path[64];
    shared_path(r, path);
    const nf_loader_opts opts = {.size = sizeof opts, .flags = NF_LOADER_SHUFFLE, .seed = (uint64_t)r->number};
    nf_loader *loader = nf_loader_new(r->c, 2, &opts);
    nf_loader_add_tensor(r->c, loader, nf_ones(r->c, NF_F32, NF_DIMS(8)));
    nf_module *model = nf_module_new(r->c);
    const nf_training_state state = {.size = sizeof state, .module = model, .comm = r->comm, .loader = loader};
    if (r->size > 1)
        expect_error(r, nf_checkpoint_save(r->c, &state, path, NULL), NF_ERR_COMM, "shuffled by seed 0");
    nf_module_free(model);
    nf_loader_free(loader);
}

static void resumes_on_another_number_of_ranks(rank *r) {
    nf_ctx *c = r->c;
    char path[64];
    shared_path(r, path);
    for (int shard = 0; shard < 2; shard++) {
        const habits habits = {.shard = shard, .graph = true};
        learner one = learner_new(c, NULL, habits), many = learner_new(c, r->comm, habits);
        for (int i = 0; i < 2; i++)
            learner_step(&many);
        learner_save(&many, path);
        nf_tensor *drawn = nf_uniform(c, NF_F32, NF_DIMS(8), 0, 1);
        learner_load(&one, path);
        learner_load(&many, path);
        expect(r, distance(c, drawn, nf_uniform(c, NF_F32, NF_DIMS(8), 0, 1)) == 0);
        expect_same_steps(r, &one, &many, 2, TOLERANCE);

        learner_step(&one);
        nf_barrier(c, r->comm);
        if (r->number == 0)
            learner_save(&one, path);
        nf_barrier(c, r->comm);
        learner_load(&many, path);
        expect_same_steps(r, &one, &many, 2, TOLERANCE);
        expect_error(r, learner_save(&many, "/nonexistent/run"), r->number ? NF_ERR_COMM : NF_ERR_IO,
                     r->number ? "failed on rank 0" : "/nonexistent");
        many.comm = NULL;
        if (shard && r->size > 1)
            expect_error(r, learner_save(&many, path), NF_ERR_ARGUMENT, "is sharded");
        learner_free(&one);
        learner_free(&many);
    }
}

/* Only NCCL leaves a bad index pending while it sends. Elsewhere that rank fails before the others count on it. */
static void all_skip_a_batch_that_is_bad_on_one(rank *r) {
    if (strcmp(nf_comm_transport(r->comm), "NCCL") != 0)
        return;
    learner l = learner_new(r->c, r->comm, (habits){.graph = true});
    nf_tensor *before = learner_weights(&l);
    learner_feed(&l);
    if (r->number == 0)
        nf_assign(r->c, l.batch, nf_full(r->c, NF_I32, NF_SCALAR, 999));
    expect_error(r, learner_digest(&l), NF_ERR_INDEX, r->number ? "another rank found a bad index" : "999");
    expect(r, distance(r->c, learner_weights(&l), before) == 0);
    learner_step(&l);
    expect(r, distance(r->c, learner_weights(&l), before) > 0);
    expect_same_on_all_ranks(r, learner_weights(&l));
    learner_free(&l);
}

const rank_test training_tests[] = {
    TEST(matches_one_rank),
    TEST(matches_one_rank_when_sharded),
    TEST(takes_a_parameter_that_one_rank_uses),
    TEST(shards_half_types),
    TEST(all_skip_a_step_that_overflows_on_one),
    TEST(accumulates_without_sending),
    TEST(sends_while_backward_runs),
    TEST(reduces_what_a_users_function_adds),
    TEST(recomputes_a_collective_and_refuses_a_stale_wrapper),
    TEST(gives_each_rank_a_seed),
    TEST(sharding_divides_the_optimizers_memory),
    TEST(refuses_models_that_differ),
    TEST(refuses_to_save_loaders_that_differ),
    TEST(resumes_on_another_number_of_ranks),
    TEST(all_skip_a_batch_that_is_bad_on_one),
    {0},
};
