#!/usr/bin/env bash
# Starts dist_test, or skips it for want of MPI or GPUs.
# Usage: run.sh /PATH/TO/PROGRAM LAUNCH RANKS DEVICE TRANSPORT [TEST]
source "$(dirname "$0")/common.sh"
program=$1 launch=$2 count=$3 device=$4 only=${6:-}

[[ $device != *cuda:0 ]] || need_gpus 1 "$program"
[[ $device != cuda:# ]] || need_gpus "$count" "$program"
if [[ $launch == mpi && $count -gt 1 ]]; then
    need_mpi
    set -- ranks "$count" "$@"
fi

# The ranks leave their files here, since one that has lost the others cannot tell when they are done with a file.
cd "$work"
status=0
"$@" 2>&1 | tee "$work/out" || status=$?
[[ -n $only ]] || exit $status
# A job that has lost a rank ends with an error of mpirun's, but it must end.
((status != 124)) || fail "the job hung"
! grep -q '^FAILED' "$work/out" && grep -qx "passed: $only" "$work/out"
