#!/bin/sh
# Runs the GPU races of docs/gpu.md. NCCL lets ranks share a GPU from version 2.32.
set -eu
if [ $# -lt 3 ]; then
    echo "usage: $0 BUILD_FOLDER LIBNCCL LIBCUBLAS [separate] [beside] [operators] [shared]" \
        "[machines]" >&2
    exit 2
fi
race=$1/bin/race_nccl
tutti=$1/bin/tutti
nccl=$2
cublas=$3
shift 3
[ $# -gt 0 ] || set -- separate beside operators shared machines
export TUTTI_LOG=error NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_NVLS_ENABLE=0 CUDA_DEVICE_MAX_CONNECTIONS=32

# All ranks' NCCL kernels must fit on the GPU at once.
blocks_for() {
    echo $(($1 > 4 ? 128 / $1 : 32))
}

# Kernels that wait for each other hang if they cannot run at once.
bounded() {
    timeout --foreground --verbose --kill-after 5 "${RACE_TIMEOUT:-90}" "$@"
}

# race_separate RANKS OPTION...: each rank acts as if it had a GPU of its own, with NCCL's blocks.
race_separate() {
    blocks=$(blocks_for "$1")
    bounded env TUTTI_GPU_PATH=staged NCCL_MAX_CTAS="$blocks" \
        "$race" --pooled --blocks "$blocks" --threads "$@"
}

separate() {
    for graphs in --graphs ""; do
        for ranks in 2 4 8; do
            for type in bf16 f32; do
                race_separate $ranks --nccl "$nccl" --type $type $graphs --time 0.01 \
                    --sizes 1K,4K,16K,64K,256K,1M,4M,16M,64M,128M \
                    allreduce allgather reduce_scatter sends
            done
        done
    done
}

beside() {
    for ranks in 2 4; do
        race_separate $ranks --nccl "$nccl" --beside "$cublas" --type bf16 --sizes 128M --time 0.3
    done
}

operators() {
    for pair in bf16,sum bf16,premul f32,premul i32,sum i64,sum f32,min bf16,max; do
        race_separate 4 --f32-sum --type "${pair%,*}" --op "${pair#*,}" --graphs --sizes 1K,128M \
            --time 0.03
    done
    # A ring passes partial sums on as f32.
    (
        export TUTTI_ALGO=ring TUTTI_ORDER=any
        race_separate 4 --f32-sum --type bf16 --graphs --sizes 128M --time 0.03
    )
}

shared() {
    for ranks in 2 8; do
        bounded env NCCL_MAX_CTAS="$(blocks_for $ranks)" "$race" --nccl "$nccl" --threads $ranks \
            --sizes 8,32K,2M,128M --time 0.05
    done
    for ranks in 2 4; do
        bounded "$tutti" run -n $ranks "$race" --nccl "$nccl" --kernels --sizes 8,1M,128M --time 0.4
    done
}

# One process for each shape, since NCCL takes seconds to start. A failure spares the other shapes.
machines() (
    export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 TUTTI_IFACE=lo
    status=0
    for shape in 2,1 2,4 4,2; do
        race_separate $((${shape%,*} * ${shape#*,})) --machines "${shape%,*}" --nccl "$nccl" \
            --nccl-with default \
            --nccl-with NCCL_SOCKET_NTHREADS=2,NCCL_NSOCKS_PERTHREAD=2 \
            --nccl-with NCCL_SOCKET_NTHREADS=4,NCCL_NSOCKS_PERTHREAD=1 \
            --type bf16 --sizes 1K,8K,32K,256K,1M,4M,16M,128M --time 0.12 \
            allreduce:f32 allreduce allgather reduce_scatter:f32 reduce_scatter next || status=1
    done
    exit $status
)

for part; do
    case $part in
    separate) separate ;;
    beside) beside ;;
    operators) operators ;;
    shared) shared ;;
    machines) machines ;;
    *) echo "$0: there is no race named $part" >&2 && exit 2 ;;
    esac
done
