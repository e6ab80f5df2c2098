#include "rank.h"

#include <math.h>

static nf_tensor *numbers(const rank *r, nf_dtype dtype, int64_t count, int owner) {
    return nf_cast(r->c, nf_arange(r->c, NF_I64, owner, owner + (double)count, 1), dtype);
}

static nf_tensor *own_numbers(const rank *r, nf_dtype dtype, int64_t count) {
    return nf_clone(r->c, numbers(r, dtype, count, r->number));
}

static void reduces_every_dtype(rank *r) {
    const double n = r->size, sum = n * (n - 1) / 2;
    for (nf_dtype dtype = NF_F32; dtype <= NF_I64; dtype++) {
        const double results[][2] = {
            [NF_COMM_SUM] = {sum, sum + n}, {sum / n, sum / n + 1}, [NF_COMM_MAX] = {n - 1, n}, {0, 1}};
        for (nf_comm_op op = NF_COMM_SUM; op <= NF_COMM_MIN; op++) {
            if (op == NF_COMM_MEAN && dtype > NF_BF16)
                continue;
            nf_tensor *t = own_numbers(r, dtype, 2);
            nf_all_reduce(r->c, r->comm, t, op);
            expect_values(r, t, results[op][0], results[op][1]);
        }
    }
    nf_tensor *any = nf_full(r->c, NF_BOOL, NF_SCALAR, r->number == r->size - 1);
    nf_all_reduce(r->c, r->comm, any, NF_COMM_MAX);
    expect_values(r, any, 1);
}

static void keeps_hard_values(rank *r) {
    nf_tensor *large = nf_full(r->c, NF_F16, NF_DIMS(1), 60000); /* whose sum is no f16 */
    nf_all_reduce(r->c, r->comm, large, NF_COMM_MEAN);
    expect_values(r, large, 60000);
    for (int owner = 0; owner < r->size; owner++) {
        nf_tensor *t = nf_full(r->c, NF_F32, NF_DIMS(1), r->number == owner ? NAN : 1);
        nf_all_reduce(r->c, r->comm, t, owner % 2 ? NF_COMM_MAX : NF_COMM_MIN);
        expect_values(r, t, NAN);
    }
}

static void broadcasts_from_any_rank(rank *r) {
    for (int root = 0; root < r->size; root++) {
        nf_tensor *t = own_numbers(r, root % 2 ? NF_BF16 : NF_U8, 3);
        nf_broadcast(r->c, r->comm, t, root);
        expect_values(r, t, root, root + 1, root + 2);
    }
}

static nf_tensor *column_of(const rank *r, nf_tensor *six) {
    return nf_slice(r->c, nf_clone(r->c, nf_reshape(r->c, six, NF_DIMS(3, 2))), 1, 1, 2, 1);
}

static void gathers_a_strided_column(rank *r) {
    nf_tensor *all = nf_all_gather(r->c, r->comm, column_of(r, own_numbers(r, NF_F32, 6)));
    expect(r, nf_dim(all, 0) == r->size && nf_dim(all, 1) == 3 && nf_dim(all, 2) == 1);
    for (int i = 0; i < r->size; i++)
        expect_values(r, nf_slice(r->c, all, 0, i, i + 1, 1), i + 1, i + 3, i + 5);
}

static void writes_only_a_views_elements(rank *r) {
    const double n = r->size, sum = n * (n - 1) / 2, own = r->number;
    nf_tensor *t = own_numbers(r, NF_F32, 5);
    nf_all_reduce(r->c, r->comm, nf_slice(r->c, t, 0, 0, 5, 4), NF_COMM_SUM);
    nf_broadcast(r->c, r->comm, nf_slice(r->c, t, 0, 1, 3, 1), r->size - 1);
    expect_values(r, t, sum, n, n + 1, own + 3, sum + 4 * n);
}

static void scatters_reductions(rank *r) {
    const double n = r->size, sum = n * (n - 1) / 2, own = r->number;
    for (nf_dtype dtype = NF_F32; dtype <= NF_BF16; dtype++) {
        nf_tensor *x = nf_transpose(r->c, nf_reshape(r->c, own_numbers(r, dtype, 2 * r->size), NF_DIMS(2, -1)), 0, 1);
        nf_tensor *part = nf_reduce_scatter(r->c, r->comm, x, NF_COMM_SUM);
        expect(r, nf_shape(part, NULL, 0) == 1 && nf_tensor_dtype(part) == dtype);
        expect_values(r, part, sum + n * own, sum + n * (own + n));
        expect_values(r, nf_reduce_scatter(r->c, r->comm, x, NF_COMM_MEAN), sum / n + own, sum / n + own + n);
        expect_values(r, nf_reduce_scatter(r->c, r->comm, x, NF_COMM_MIN), own, own + n);
    }
}

static void takes_empty_tensors(rank *r) {
    nf_tensor *none = nf_zeros(r->c, NF_F32, NF_DIMS(r->size, 0));
    nf_all_reduce(r->c, r->comm, none, NF_COMM_SUM);
    nf_all_reduce(r->c, r->comm, none, NF_COMM_MAX);
    nf_broadcast(r->c, r->comm, none, 0);
    expect(r, nf_numel(nf_all_gather(r->c, r->comm, none)) == 0);
    expect(r, nf_numel(nf_reduce_scatter(r->c, r->comm, none, NF_COMM_MEAN)) == 0);
}

/* Longer than one message through the host. */
static void takes_large_tensors(rank *r) {
    nf_ctx *c = r->c;
    const int64_t part = (2 << 20) / r->size + 3, count = part * r->size;
    nf_tensor *x = own_numbers(r, NF_F64, count), *first = numbers(r, NF_F64, count, 0);
    nf_tensor *mean = nf_add_scalar(c, first, (r->size - 1) / 2.0);
    nf_tensor *own = nf_reduce_scatter(c, r->comm, nf_reshape(c, x, NF_DIMS(r->size, part)), NF_COMM_MEAN);
    expect(r, distance(c, nf_reshape(c, nf_all_gather(c, r->comm, own), NF_DIMS(count)), mean) == 0);
    nf_tensor *copy = nf_clone(c, x);
    nf_all_reduce(c, r->comm, x, NF_COMM_MEAN);
    nf_broadcast(c, r->comm, copy, 0);
    expect(r, distance(c, x, mean) == 0 && distance(c, copy, first) == 0);
}

static void replays_in_a_graph(rank *r) {
    nf_ctx *c = r->c;
    nf_tensor *t = nf_ones(c, NF_F32, NF_DIMS(1));
    nf_capture_begin(c, 0);
    nf_all_reduce(c, r->comm, t, NF_COMM_SUM);
    nf_tensor *total = nf_sum(c, nf_all_gather(c, r->comm, nf_add_scalar(c, t, r->number)), NF_ALL_AXES, 0);
    nf_graph *graph = nf_capture_end(c);
    expect_values(r, t, 1);
    for (int launch = 1; launch <= 2; launch++) {
        nf_graph_launch(c, graph);
        expect_values(r, total, pow(r->size, launch + 1) + r->size * (r->size - 1) / 2.0);
    }
    if (r->size > 1)
        expect_error(r, r->number ? nf_barrier(c, r->comm) : nf_graph_launch(c, graph), NF_ERR_COMM, "called barrier");
    nf_graph_free(graph);
}

static void refuses_calls_that_differ(rank *r) {
    nf_ctx *c = r->c;
    const bool odd = r->number == r->size - 1;
    if (r->size == 1)
        return;
    nf_tensor *t = nf_ones(c, NF_F32, NF_DIMS(2)), *other = nf_ones(c, NF_F32, NF_DIMS(1, 2));
    expect_error(r, nf_all_reduce(c, r->comm, odd ? other : t, NF_COMM_SUM), NF_ERR_COMM, "of f32 [1, 2]; every rank");
    expect_error(r, nf_all_gather(c, r->comm, odd ? nf_ones(c, NF_F32, NF_DIMS(9)) : t), NF_ERR_COMM, "[2], but rank");
    expect_error(r, nf_all_gather(c, r->comm, nf_cast(c, t, odd ? NF_I32 : NF_F32)), NF_ERR_COMM, "of i32");
    expect_error(r, nf_all_reduce(c, r->comm, t, odd ? NF_COMM_MEAN : NF_COMM_SUM), NF_ERR_COMM, "(mean)");
    expect_error(r, nf_broadcast(c, r->comm, t, odd), NF_ERR_COMM, "from rank 1");
    expect_values(r, t, 1, 1);
    nf_all_reduce(c, r->comm, t, NF_COMM_SUM);
    expect_values(r, t, r->size, r->size);
}

static void refuses_bad_arguments(rank *r) {
    nf_ctx *c = r->c;
    nf_tensor *t = nf_ones(c, NF_F32, NF_DIMS(r->size + 1)), *param = nf_param(c, t);
    expect_error(r, nf_all_reduce(c, NULL, t, NF_COMM_SUM), NF_ERR_ARGUMENT, "communicator is NULL");
    expect_error(r, nf_all_reduce(c, r->comm, NULL, NF_COMM_SUM), NF_ERR_ARGUMENT, "NULL");
    expect_error(r, nf_all_reduce(c, r->comm, t, 0), NF_ERR_ARGUMENT, "op is 0");
    expect_error(r, nf_all_reduce(c, r->comm, nf_ones(c, NF_I32, NF_SCALAR), NF_COMM_MEAN), NF_ERR_DTYPE, "i32");
    expect_error(r, nf_all_reduce(c, r->comm, param, NF_COMM_SUM), NF_ERR_AUTOGRAD, "needs gradients");
    expect_error(r, nf_all_gather(c, r->comm, param), NF_ERR_AUTOGRAD, "needs gradients");
    expect_error(r, nf_broadcast(c, r->comm, nf_reshape(c, t, NF_DIMS(-1)), 0), NF_ERR_READ_ONLY, "read-only");
    expect_error(r, nf_broadcast(c, r->comm, t, r->size), NF_ERR_ARGUMENT, "root");
    expect_error(r, nf_reduce_scatter(c, r->comm, t, NF_COMM_SUM), NF_ERR_SHAPE, "a slice for each");
    expect_error(r, nf_all_gather(c, r->comm, nf_ones(c, NF_F32, NF_DIMS(1, 1, 1, 1, 1, 1, 1, 1))), NF_ERR_SHAPE, "9");
    expect_error(r, nf_comm_set_timeout(c, r->comm, 0), NF_ERR_ARGUMENT, "seconds");
    expect_error(r, nf_comm_join(c, (char[NF_COMM_ID_BYTES]){0}, 2, 2, NULL), NF_ERR_ARGUMENT, "rank");
    nf_capture_begin(c, 0);
    nf_barrier(c, r->comm);
    expect_error(r, nf_capture_end(c), NF_ERR_CAPTURE, "barrier");
    nf_ctx *elsewhere = nf_ctx_new("sim:63");
    expect(r, nf_barrier(elsewhere, r->comm) == NF_ERR_DEVICE);
    nf_ctx_free(elsewhere);
    nf_barrier(c, r->comm);
}

const rank_test collective_tests[] = {
    TEST(reduces_every_dtype),          TEST(keeps_hard_values),
    TEST(broadcasts_from_any_rank),     TEST(gathers_a_strided_column),
    TEST(writes_only_a_views_elements), TEST(scatters_reductions),
    TEST(takes_empty_tensors),          TEST(takes_large_tensors),
    TEST(replays_in_a_graph),           TEST(refuses_calls_that_differ),
    TEST(refuses_bad_arguments),        {0},
};
