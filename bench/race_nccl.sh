#!/bin/sh
# Runs every GPU race of docs/gpu.md. NCCL lets ranks share a GPU from version 2.32.
set -eu
if [ $# -ne 2 ]; then
    echo "usage: $0 BUILD_FOLDER LIBNCCL" >&2
    exit 2
fi
race=$1/bin/race_nccl
tutti=$1/bin/tutti
nccl=$2
export TUTTI_LOG=error NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_NVLS_ENABLE=0 CUDA_DEVICE_MAX_CONNECTIONS=32
others="broadcast allgather alltoall reduce_scatter"

# All ranks' NCCL kernels must fit on the GPU at once.
# shellcheck disable=SC2086
{
    "$race" --nccl "$nccl" --threads 2 allreduce $others
    NCCL_MAX_CTAS=32 "$race" --nccl "$nccl" --threads 4
    NCCL_MAX_CTAS=16 "$race" --nccl "$nccl" --threads 8 allreduce $others
}
# In short batches the threads' copies overlap only in part, which overstates their speed.
for ranks in 2 4 8; do
    "$race" --copy --threads $ranks --sizes 128M --time 1.5
    TUTTI_GPU_PATH=staged NCCL_MAX_CTAS=$((128 / ranks)) "$race" --nccl "$nccl" --threads $ranks
done
for ranks in 2 4; do
    "$tutti" run -n $ranks "$race" --nccl "$nccl" --kernels --sizes 8,1K,32K,1M,16M,128M --time 1
done
for ranks in 2 8; do
    "$race" --bf16 --threads $ranks --sizes 1M,16M,128M
    "$race" --tensors 200 --threads $ranks --sizes 256
done
"$tutti" run -n 2 "$race" --bf16 --kernels --sizes 1M,16M,128M
"$tutti" run -n 2 "$race" --tensors 200 --sizes 256
