# shellcheck shell=sh
# Finds NVIDIA's NCCL 2.32: in $NCCL_HOME, or else the wheel in build/venv. Sets $nccl to its folder.
skip() {
    echo "skipped: $1"
    exit 77
}

find_nccl() {
    for nccl in "${NCCL_HOME-}" "$here"/../../build/venv/lib/*/site-packages/nvidia/nccl; do
        grep -qs '^#define NCCL_MINOR 32$' "$nccl/include/nccl.h" && return
    done
    skip "NCCL 2.32 is not in NCCL_HOME, and nvidia-nccl-cu13 2.32 is not in build/venv"
}
