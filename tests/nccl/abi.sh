#!/bin/sh
# Usage: abi.sh LIBNCCL
# Compares the library's exports, sizes, values and signatures with NVIDIA's.
set -eu
here=$(dirname "$0")
. "$here/nvidia.sh"
find_nccl
cuda=${CUDA_HOME:-/usr/local/cuda}/include
[ -e "$cuda/cuda_runtime.h" ] || skip "nccl.h needs the CUDA headers, which are not in $cuda"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

exports() { nm -D --defined-only "$1" | awk '$3 ~ /^p?nccl/ {print $3}' | sort; }

cc -I"$here/../../compat/nccl" "$here/abi.c" -o "$work/ours"
c++ -x c++ -std=c++17 -DNCCL_OS_LINUX -I"$nccl/include" -I"$cuda" -I"$cuda/cccl" \
    -I"$here/../../compat/nccl" "$here/abi.c" -o "$work/theirs"
{ "$work/ours" && exports "$1"; } >"$work/ours.txt"
{ "$work/theirs" && exports "$nccl/lib/libnccl.so.2"; } >"$work/theirs.txt"
diff "$work/theirs.txt" "$work/ours.txt"
echo "$(wc -l <"$work/ours.txt") facts agree with $nccl"
