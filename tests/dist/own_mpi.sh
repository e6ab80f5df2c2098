#!/usr/bin/env bash
# Usage: own_mpi.sh PROGRAM
source "$(dirname "$0")/common.sh"
need_mpi
ranks 2 "$1"
