# Sourced by the scripts that start ranks. All of them stay on this machine's loopback interface.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export OMP_NUM_THREADS=1 NF_COMM_TIMEOUT=${NF_COMM_TIMEOUT:-100} NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

skip() {
    echo "skipped: $*"
    exit 77
}

need_mpi() {
    mpirun --version 2>/dev/null | grep 'Open MPI' >/dev/null && return
    [[ ${NF_REQUIRE_MPI:-0} == 0 ]] || fail "NF_REQUIRE_MPI is set, and Open MPI's mpirun is missing"
    skip "Open MPI's mpirun is missing"
}

# need_gpus COUNT PROGRAM, where PROGRAM is dist_test. NF_REQUIRE_GPU asks for one GPU, and never for two.
need_gpus() {
    (($("$2" gpus) >= $1)) && return
    [[ $1 != 1 || ${NF_REQUIRE_GPU:-0} == 0 ]] || fail "NF_REQUIRE_GPU is set, and no GPU is usable"
    skip "this needs $1 GPUs"
}

# ranks COUNT COMMAND...
# Open MPI keeps memory until exit, from plug-ins that it unloads, so leaks are left to the tests with threads.
ranks() {
    ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}detect_leaks=0 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        TMPDIR=$work OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo \
        timeout --foreground 200 mpirun --oversubscribe --bind-to none -n "$@" </dev/null
}
