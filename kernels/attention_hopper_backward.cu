// Flash attention's backward pass on Hopper.
//
// A job is 128 keys of one kv head. Each of two consumer warpgroups owns 64 of them, and keeps their dk and dv in
// registers while the queries stream past. Scores are computed transposed, keys by queries, so that the weights and
// their gradients feed dv and dk straight from registers. dq needs both consumers' score gradients, which meet in
// shared memory. It is computed one step late, so that neither consumer waits for the other, and is added to an f32
// buffer.
//
// STAGES     the size of the ring of queries
// KV_STAGES  2 where there is room to load the next job's keys early
#include "attention_hopper_steps.cuh"

constexpr int KEYS = NFI_BACKWARD_KEYS;

struct Shared {
    Tile<KEYS, HEAD_SIZE> k[KV_STAGES], v[KV_STAGES];
    Tile<STEP_QUERIES, HEAD_SIZE> q[STAGES], d_o[STAGES];
    Tile<KEYS, STEP_QUERIES> dscores[2];
    union {
        Outbox<2> outbox;
        WarpDq dq;
    } staging[CONSUMER_WARPS];
    Statistics statistics[STAGES];
    JobBoard board;
    Ring<KV_STAGES> k_ring, v_ring;
    Ring<STAGES> query_ring;
    Barrier ragged_keys;
    // A consumer's warp arrives once it has written a step's dscores and has finished reading the previous step's.
    Barrier exchange;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launcher has allowed too little");

// A job takes its last `steps` steps from each head of its group.
DEVICE i64 first_flat_step(const Params &params, const Job &job, int member) {
    const Problem &p = params.problem;
    return ((i64)job.batch * p.heads + job.head * p.group + member + 1) * params.steps_per_head - job.steps;
}

DEVICE void produce_jobs_and_queries(const Params &params, Shared &shared) {
    const Problem &p = params.problem;
    JobCursor posting;
    Cursor<STAGES> at;
    for (u32 index = blockIdx.x; index < p.jobs; index = next_job_index(p)) {
        int rank;
        Job job = place_job(p, index, p.kv_heads, rank);
        job.first_row = rank * KEYS;
        const int first_query = max(job.first_row - job.reach + 1, 0);
        const bool seen = job.first_row < job.length && first_query < p.queries;
        job.steps = seen ? params.steps_per_head - first_query / STEP_QUERIES : 0;
        shared.board.post(posting, job);

        for (int member = 0; member < p.group; member++) {
            const Statistics *source =
                reinterpret_cast<const Statistics *>(params.statistics) + first_flat_step(params, job, member);
            HeadPlace place = {job.batch, job.head * p.group + member,
                               (params.steps_per_head - job.steps) * STEP_QUERIES};
            for (; place.row < p.queries; place.row += STEP_QUERIES, source++, at.advance()) {
                Barrier &full = shared.query_ring.claim(at);
                if (elected()) {
                    full.arrive_expecting(2 * shared.q[0].BYTES + sizeof(Statistics));
                    load_tile(shared.q[at.stage], params.q, place, full);
                    load_tile(shared.d_o[at.stage], params.d_o, place, full);
                    load_bytes(&shared.statistics[at.stage], source, sizeof(Statistics), full);
                }
            }
        }
    }
    shared.board.post(posting, Job{0, 0, 0, -1});
}

DEVICE void produce_keys(const Params &params, Shared &shared) {
    KeyLoader loader = {shared.ragged_keys};
    Cursor<KV_STAGES> at;
    for (JobCursor reading;; reading.advance()) {
        const Job job = shared.board.read(reading);
        shared.board.release(reading);
        if (job.steps < 0)
            return;
        if (job.steps == 0)
            continue;
        const HeadPlace place = {job.batch, job.head, job.first_row};
        loader.load(params.problem, job.length, shared.v[at.stage], params.v, place, shared.v_ring.claim(at));
        loader.load(params.problem, job.length, shared.k[at.stage], params.k, place, shared.k_ring.claim(at));
        at.advance();
    }
}

// Calls apply(i, statistic) for each of a thread's sums, with the statistic of its query.
template <class Apply> DEVICE void with_statistics(const f32 *statistics, Apply apply) {
#pragma unroll
    for (int first = 0; first < STEP_QUERIES / 2; first += 8) {
        const Vec<f32, 4> four = load_vec<4>(statistics + 2 * first + 2 * first_column());
#pragma unroll
        for (int i = 0; i < 8; i++)
            apply(first + i, four.items[i / 4 * 2 + i % 2]);
    }
}

struct Consumer {
    const Params &params;
    Shared &shared;
    const int warp; // among the consumers
    const int group;

    JobCursor job_at;
    Cursor<KV_STAGES> kv_at;
    Cursor<STAGES> query_at;
    u32 buffer = 0;   // of dscores, for the next step; also the parity of its phase of `exchange`
    int open_queries; // the warp's keys are all seen by the queries from this one on

    f32 dk[HEAD_SIZE / 2], dv[HEAD_SIZE / 2];

    __device__ __forceinline__ Consumer(const Params &params, Shared &shared, int warp)
        : params(params), shared(shared), warp(warp), group(warp / GROUP_WARPS) {}

    // The first query that sees one of the warp's 16 keys. Registers are too scarce to keep it in.
    __device__ __forceinline__ int first_to_see(int row) const {
        const Job &job = shared.board.jobs[job_at.stage];
        const int key = job.first_row + 16 * warp + row;
        return key < job.length ? key - job.reach + 1 : 1 << 30;
    }

    // The step's weights, and the gradients of its scores.
    __device__ __forceinline__ void differentiate(int query, u32 (&weights)[STEP_QUERIES / 4],
                                                  u32 (&dscores)[STEP_QUERIES / 4]) {
        const int stage = query_at.stage, first_key = 64 * group;
        f32 scores[STEP_QUERIES / 2], dweights[STEP_QUERIES / 2];
        shared.query_ring.await(query_at);
        begin_products();
        multiply<Element, HEAD_SIZE, OVERWRITE>(scores, by_rows(shared.k[kv_at.stage], first_key),
                                                by_rows(shared.q[stage]));
        commit_products();
        multiply<Element, HEAD_SIZE, OVERWRITE>(dweights, by_rows(shared.v[kv_at.stage], first_key),
                                                by_rows(shared.d_o[stage]));
        commit_products();

        await_products<1>(scores);
        with_statistics(shared.statistics[stage].lse, [&](int i, f32 lse) {
            scores[i] = fast_exp2(fmaf(scores[i], params.problem.scale_log2, -lse));
        });
        if (query < open_queries) {
            const int hidden[2] = {first_to_see(first_row_in_warp()) - query - first_column(),
                                   first_to_see(first_row_in_warp() + 8) - query - first_column()};
#pragma unroll
            for (int i = 0; i < STEP_QUERIES / 2; i++)
                scores[i] = column_of_sum(i) < hidden[row_of_sum(i)] ? 0 : scores[i];
        }
        pin(scores);
        await_products<0>(dweights);
        with_statistics(shared.statistics[stage].delta,
                        [&](int i, f32 delta) { dweights[i] = scores[i] * (dweights[i] - delta); });
        pack_sums<Element>(scores, weights);
        pack_sums<Element>(dweights, dscores);
    }

    // For the previous step.
    __device__ __forceinline__ void start_dq(f32 (&dq)[DQ_SUMS]) {
        multiply<Element, KEYS, OVERWRITE>(dq, by_columns(shared.dscores[buffer ^ 1], dq_row_slab(group)),
                                           by_columns(shared.k[kv_at.stage], dq_column_slab(group)));
        commit_products();
    }

    __device__ __forceinline__ void add_dq(const f32 (&dq)[DQ_SUMS], u32 flat_step) {
        WarpDq &staged = shared.staging[warp].dq;
#if DQ_MODE == 1
#pragma unroll
        for (int i = 0; i < DQ_SUMS; i += 4)
            asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(
                             &dq_of(params, flat_step, warp).quads[i / 4][threadIdx.x % WARP]),
                         "f"(dq[i]), "f"(dq[i + 1]), "f"(dq[i + 2]), "f"(dq[i + 3]));
        return;
#endif
        await_stores<0>();
#pragma unroll
        for (int i = 0; i < DQ_SUMS; i += 4)
            staged.quads[i / 4][threadIdx.x % WARP] = {dq[i], dq[i + 1], dq[i + 2], dq[i + 3]};
        publish_shared();
        __syncwarp();
        if (elected()) {
            add_floats(&dq_of(params, flat_step, warp).quads[0][0].x, &staged, sizeof staged);
            commit_stores();
        }
    }

    template <bool FIRST_STEP> __device__ __forceinline__ void step(int query, u32 previous_flat_step) {
        u32 weights[STEP_QUERIES / 4], dscores[STEP_QUERIES / 4];
        differentiate(query, weights, dscores);
        if constexpr (!FIRST_STEP)
            shared.exchange.wait(buffer ^ 1);
#pragma unroll
        for (int block = 0; block < STEP_QUERIES / 16; block++)
            store_block(block_address(shared.dscores[buffer].slabs[block / 4][16 * warp], block % 4),
                        dscores + 4 * block);

        f32 dq[DQ_SUMS];
        begin_products(dk, dv, weights, dscores);
        if constexpr (!FIRST_STEP)
            start_dq(dq);
        multiply<Element, STEP_QUERIES, ACCUMULATE>(dv, weights, by_columns(shared.d_o[query_at.stage]));
        multiply<Element, STEP_QUERIES, ACCUMULATE>(dk, dscores, by_columns(shared.q[query_at.stage]));
        commit_products();

        if constexpr (FIRST_STEP) {
            publish_shared();
        } else {
            await_products<1>(dq);
            add_dq(dq, previous_flat_step); // which publishes the dscores too
            if (DQ_MODE == 1)
                publish_shared();
        }
        shared.exchange.arrive_as_warp();
        buffer ^= 1;
        await_products<0>(dk, dv, weights, dscores);
        shared.query_ring.release(query_at);
        query_at.advance();
    }

    __device__ __forceinline__ void walk_queries(const Job &job, int steps) {
        const int start = (params.steps_per_head - steps) * STEP_QUERIES;
        u32 flat_step = warp_uniform((int)first_flat_step(params, job, 0));
        open_queries = warp_uniform(first_to_see(15));
        shared.v_ring.await(kv_at);
        shared.k_ring.await(kv_at);
        step<true>(start, 0);
        for (int left = steps * params.problem.group - 1, query = start; left > 0; left--) {
            const u32 previous = flat_step++;
            query += STEP_QUERIES;
            if (query >= params.problem.queries) { // on to the group's next head
                query = start;
                flat_step += params.steps_per_head - steps;
            }
            step<false>(query, previous);
        }
        shared.v_ring.release(kv_at);

        f32 dq[DQ_SUMS];
        shared.exchange.wait(buffer ^ 1);
        begin_products();
        start_dq(dq);
        await_products<0>(dq);
        shared.k_ring.release(kv_at);
        kv_at.advance();
        add_dq(dq, flat_step);
    }

    __device__ __forceinline__ void run() {
        for (;; job_at.advance()) {
            const Job &job = shared.board.read(job_at);
            const int steps = warp_uniform(job.steps);
            if (steps < 0)
                break;
            clear_sums(dk);
            clear_sums(dv);
            if (steps > 0)
                walk_queries(job, steps);

            const HeadPlace place = {job.batch, job.head, job.first_row + 16 * warp};
            shared.board.release(job_at);
            Outbox<2> &outbox = shared.staging[warp].outbox;
            await_stores<0>(); // dq filled both of its slots
            outbox.store_sums<Element>(params.dv, place, dv, 1, 1);
            outbox.store_sums<Element>(params.dk, place, dk, params.problem.scale, params.problem.scale,
                                       HEAD_SIZE / SLAB);
        }
        await_stores<0>();
    }
};

#ifdef ENTRY_attention_hopper_backward
extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    attention_hopper_backward(const __grid_constant__ Params params) {
    Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared());
    if (threadIdx.x == 0) {
        shared.board.init(CONSUMER_WARPS + 1);
        shared.k_ring.init(CONSUMER_WARPS);
        shared.v_ring.init(CONSUMER_WARPS);
        shared.query_ring.init(CONSUMER_WARPS);
        shared.ragged_keys.init(1);
        shared.exchange.init(CONSUMER_WARPS);
        publish_barriers();
    }
    __syncthreads();

    const int warp = warp_index();
    if (warp < GROUP_WARPS) {
        shrink_registers<24>();
        if (warp == 0)
            produce_jobs_and_queries(params, shared);
        else if (warp == 1)
            produce_keys(params, shared);
    } else {
        grow_registers<240>();
        Consumer(params, shared, warp - GROUP_WARPS).run();
    }
}
#endif
