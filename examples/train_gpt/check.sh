#!/usr/bin/env bash
# ctest's checks of train_gpt. Usage: check.sh PROGRAM learns|repeats|refuses|gpu
set -euo pipefail
program=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat "$(dirname "$0")"/*.c >"$work/text"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

train() {
    "$program" --text "$work/text" --layers 2 --width 32 --heads 2 --context 24 --batch 8 --sample 40 "$@"
}

losses() {
    train --log-every 1 "$@" | sed -n 's/^step .* loss \([0-9.]*\).*/\1/p'
}

# An untrained model scores ln 256 = 5.55, and the frequencies of this text's bytes alone give about 3.3.
expect_learning() {
    train --steps 120 "$@" | tee "$work/out"
    awk '/^step +1\// { first = $4 } /^held-out loss/ { last = $3 } END { exit !(first > 5.3 && last > 0 && last < 3.2) }' \
        "$work/out" || fail "the loss did not fall with $*"
    grep -q '^sample:' "$work/out" || fail "no sample"
}

expect_refusal() {
    local words=$1
    shift
    ! train --device cpu --steps 1 "$@" >"$work/out" 2>&1 || fail "accepted $*"
    grep -q "^train_gpt: .*$words" "$work/out" || fail "$* gave: $(cat "$work/out")"
}

check_learns() {
    expect_learning --device cpu
    expect_learning --device cpu --dtype bf16 --dropout 0.1
    # An untrained model draws every byte, control codes included.
    LC_ALL=C train --device cpu --steps 1 --sample 300 >"$work/out"
    ! LC_ALL=C grep -aq '[^[:print:][:blank:]]' "$work/out" || fail "the sample holds an unprintable byte"
}

check_repeats() {
    losses --device cpu --steps 5 --seed 7 >"$work/first"
    losses --device cpu --steps 5 --seed 7 | cmp - "$work/first" || fail "one seed gave two curves"
    losses --device cpu --steps 5 --seed 8 >"$work/other"
    ! cmp -s "$work/first" "$work/other" || fail "two seeds gave one curve"
}

check_refuses() {
    : >"$work/empty"
    echo "a few words" >"$work/short"
    expect_refusal "cannot open" --text "$work/missing"
    expect_refusal "cannot read" --text "$work"
    expect_refusal "is empty" --text "$work/empty"
    expect_refusal "too short" --text "$work/short"
    expect_refusal "whole number" --steps 0
    expect_refusal "whole number" --batch 1.5
    expect_refusal "whole number" --seed 99999999999999999999
    expect_refusal "whole number" --layers
    expect_refusal "above 0" --lr nan
    expect_refusal "below 1" --dropout=1
    expect_refusal "f32 or bf16" --dtype f8
    expect_refusal "does not divide" --heads 5
    expect_refusal "unknown option" --stpes 5
    expect_refusal "abacus" --device abacus
}

check_gpu() {
    if ! train --device cuda --steps 1 --text "$work/missing" 2>&1 | tee "$work/out"; then
        # With a usable GPU the program gets as far as the file.
        if ! grep -q "cannot open $work/missing" "$work/out"; then
            [[ ${NF_REQUIRE_GPU:-0} == 0 ]] || fail "NF_REQUIRE_GPU is set, and no GPU is usable"
            exit 77
        fi
    fi
    losses --device cpu --steps 20 --dtype f32 >"$work/cpu"
    losses --device cuda --steps 20 --dtype f32 >"$work/gpu"
    paste "$work/cpu" "$work/gpu" | awk '{ print } ($1 - $2) ^ 2 > 0.001 ^ 2 { bad = 1 } END { exit bad || NR != 20 }' ||
        fail "the GPU's f32 curve is not the CPU's"
    expect_learning --device cuda --dtype bf16
}

"check_$2"
