#!/usr/bin/env bash
# train_gpt under mpirun. Usage: train_gpt.sh PROGRAM DIST_TEST matches|resumes|faults|one_gpu|two_gpus
source "$(dirname "$0")/common.sh"
need_mpi
dist_test=$2

awk 'BEGIN { for (x = 1; i < 9000; i++) { x = x * 16807 % 2147483647; printf "w%d ", x % 23 } }' >"$work/text"
train=("$1" --text "$work/text" --layers 2 --width 32 --heads 2 --context 24 --batch 8 --sample 8 --steps 20
    --log-every 1 --dtype f32)

# expect_curve FILE STEPS: its losses are those of $work/one. They are printed to 4 places, so may round apart by 1e-4.
expect_curve() {
    awk -v steps="$2" '!/^step|^held-out/ { next } { key = /^step/ ? $2 : $1; loss = /^step/ ? $4 : $3 }
        NR == FNR { one[key] = loss; next }
        { lines++; if ((loss - one[key]) ^ 2 > 1.01e-4 ^ 2) bad = 1 } END { exit bad || lines != steps + 1 }' \
        "$work/one" "$1" || fail "the losses are not one rank's: $(cat "$work/one" "$1")"
}

# expect_match TRANSPORT COUNT COMMAND...
expect_match() {
    ranks "${@:2}" >"$work/many"
    grep -a "^ranks:  $2 over $1," "$work/many" || fail "not $2 ranks over $1: $(cat "$work/many")"
    expect_curve "$work/many" 20
}

check_matches() {
    "${train[@]}" --device cpu >"$work/one"
    expect_match MPI 2 "${train[@]}" --device cpu
    expect_match MPI 4 "${train[@]}" --device cpu --shard --no-graph
    ! ranks 3 "${train[@]}" --device cpu &>"$work/out" || fail "3 ranks took a batch of 8"
    grep -q 'cannot be shared equally among 3 ranks' "$work/out" || fail "$(cat "$work/out")"
}

# Rank 1 is sent the signal once the checkpoint has got past step 0. Usage: interrupt SIGNAL
interrupt() {
    rm -f "$work"/run "$work"/pid.*
    : >"$work/out"
    ranks 2 bash -c 'echo $$ >"$0.$OMPI_COMM_WORLD_RANK"; exec "$@"' "$work/pid" "${train[@]}" --device cpu --shard \
        --steps 1000000 --save-every 1 --checkpoint "$work/run" &>"$work/out" &
    until grep -q '^step  *3/' "$work/out"; do
        kill -0 $! || fail "$(cat "$work/out")"
        sleep 0.05
    done
    kill "-$1" "$(cat "$work/pid.1")"
    local began=$SECONDS
    ! wait $! || fail "the job succeeded without rank 1"
    ((SECONDS - began < 30)) || fail "the job took $((SECONDS - began)) s to end"
}

expect_whole_checkpoint() {
    "${train[@]}" --device cpu --steps 1 --checkpoint "$work/run" | grep -a '^resumed after step [1-9]' ||
        fail "the checkpoint is not whole"
}

# A run keeps the schedule that it was saved with, which is that of the first five steps here.
check_resumes() {
    local run=("${train[@]}" --device cpu)
    "${run[@]}" --steps 5 --checkpoint "$work/alone" >/dev/null
    "${run[@]}" --checkpoint "$work/alone" >"$work/one"
    ranks 2 "${run[@]}" --steps 5 --checkpoint "$work/run" --shard >/dev/null
    ranks 4 "${run[@]}" --checkpoint "$work/run" --shard >"$work/many"
    expect_curve "$work/many" 15
}

check_faults() {
    interrupt KILL
    expect_whole_checkpoint
    NF_COMM_TIMEOUT=5 interrupt STOP
    grep -a 'no answer came within 5 s' "$work/out" || fail "$(cat "$work/out")"
    expect_whole_checkpoint

    ! NF_COMM_TIMEOUT=1 ranks 2 bash -c '((OMPI_COMM_WORLD_RANK == 0)) || exec sleep 1000; exec "$@"' - \
        "${train[@]}" --device cpu &>"$work/out" || fail "the job started without rank 1"
    grep -a 'MPI did not start within 1 s' "$work/out" || fail "$(cat "$work/out")"

    ! SLURM_STEP_NUM_TASKS=2 "${train[@]}" --device cpu &>"$work/out" || fail "srun's tasks each trained alone"
    grep -a 'srun --mpi=pmix' "$work/out" || fail "$(cat "$work/out")"

    : >"$work/libmpi.so.40"
    export LD_LIBRARY_PATH=$work${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    "${train[@]}" --device cpu --steps 1 >/dev/null || fail "one rank needs MPI"
    ! OMPI_COMM_WORLD_SIZE=2 "${train[@]}" --device cpu &>"$work/out" || fail "two ranks ran without MPI"
    grep -a 'several ranks need Open MPI' "$work/out" || fail "$(cat "$work/out")"
}

# NCCL takes two ranks on one GPU only if it thinks that they are on two machines.
check_one_gpu() {
    need_gpus 1 "$dist_test"
    local run=("${train[@]}" --device cuda:0) apart=(bash -c 'NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$@"' -)
    "${run[@]}" >"$work/one"
    expect_match NCCL 2 "${apart[@]}" "${run[@]}"
    expect_match NCCL 2 "${apart[@]}" "${run[@]}" --shard --no-graph
    expect_match MPI 2 "${run[@]}"
}

check_two_gpus() {
    need_gpus 2 "$dist_test"
    "${train[@]}" --device cuda >"$work/one"
    expect_match NCCL 2 "${train[@]}" --device cuda
    expect_match NCCL 2 "${train[@]}" --device cuda --shard
}

"check_$3"
