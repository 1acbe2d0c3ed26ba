#!/bin/sh
# Usage: transcript.sh PROGRAM host|gpu|nvidia
# Compares what the program prints with 2 and 4 processes, on Tutti or on NVIDIA's library, with
# transcript.txt.
set -eu
here=$(dirname "$0")
. "$here/nvidia.sh"
memory=gpu
preload=""
case $2 in
host) memory=host ;;
nvidia) find_nccl && preload=$nccl/lib/libnccl.so.2 ;;
esac
[ $memory = host ] || [ "${TESTS_GPU_SIMULATED-}" ] || nvidia-smi -L >/dev/null 2>&1 ||
    skip "there is no GPU"
export NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_NVLS_ENABLE=0 NCCL_MAX_CTAS=4 NCCL_SOCKET_IFNAME=lo
for ranks in 2 4; do
    LD_PRELOAD=$preload "$1" $memory $ranks || echo "the program failed"
done | diff "$here/transcript.txt" -
