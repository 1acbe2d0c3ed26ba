#!/bin/sh
# Usage: lint.sh JOBS BUILD_FOLDER...
# Runs every linter, even after a failure. clang-tidy reads each C file with the flags of the
# first folder that compiles it; a file that none compiles borrows its neighbours' flags.
# Its static analyzer takes most of the time, in the few functions with more paths than it can
# follow. ANALYZER_NODES is how many states it explores in each function.
set -u
jobs=$1
shift

sources() {
    find include src cuda_loader compat python cli examples bench tests -type f \( "$@" \) | sort
}

folder_of() {
    file=$1
    shift
    for folder; do
        grep -qF "/$file\"" "$folder/compile_commands.json" && echo "$folder" && return
    done
    echo "$1"
}

# MPI's headers, for the race; as system headers, since they are not ours to lint.
mpi_flags=$(mpicc -show | tr ' ' '\n' | sed -n 's/^-I/--extra-arg=-isystem/p')

# Without Arm's gcc beside it, clang does not find Arm's libc headers by itself.
arm_flags="--extra-arg=--target=aarch64-linux-gnu --extra-arg=--sysroot=/usr/aarch64-linux-gnu"

status=0
sources -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' |
    xargs clang-format --dry-run --Werror || status=1
# shellcheck disable=SC2086 # a list of words
for file in $(sources -name '*.c'); do
    case $file in
    */neon.c) echo "-p $1 $arm_flags $file" ;;
    *) echo "-p $(folder_of "$file" "$@") $file" ;;
    esac
done | xargs -P "$jobs" -L 1 clang-tidy --quiet --extra-arg=-fno-caret-diagnostics \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-Qunused-arguments --extra-arg=-Icli \
    --extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang \
    "--extra-arg=max-nodes=${ANALYZER_NODES:-225000}" "--extra-arg=-I$PWD/include" $mpi_flags || status=1
ruff check --quiet || status=1
ruff format --check --quiet || status=1
mypy || status=1
exit $status
