#!/bin/sh
# Usage: no_barrier_spill.sh NVCC FATBIN
# Fails if a kernel spills a convergence barrier, which is a BMOV to any register but RZ. See
# warp_uniform in src/gpu/kernel/primitives.cuh. Also fails if one needs too much stack.
set -eu
skip() {
    echo "skipped: $1"
    exit 77
}
[ -x "$1" ] || skip "this build has no nvcc, and so no kernels"
PATH=$PATH:$(dirname "$(realpath "$1")")
for folder in "$(dirname "$0")"/../../build/venv/lib/*/site-packages/nvidia/cu*/bin; do
    PATH=$PATH:$folder
done
for tool in cuobjdump nvdisasm; do
    command -v $tool >/dev/null || skip "$tool is not installed; scripts/setup.sh ci installs it"
done

# Above 1 KiB a launch makes the driver enlarge the context's stack, and so wait for every kernel.
cuobjdump -res-usage "$2" | awk -F 'STACK:' '
    /Function / { kernel = $0 }
    NF > 1 { found = 1 }
    $2 + 0 > 1024 { print kernel " needs " $2 + 0 " bytes of stack"; failed = 1 }
    END { exit failed || !found }'

listing=$(mktemp)
trap 'rm -f "$listing"' EXIT
cuobjdump -sass "$2" >"$listing"
awk '
    /code for sm_/ { architecture = $3; architectures++ }
    /Function :/ { kernel = $3 " for " architecture; kernels++ }
    / BSSY/ { barriers++ }
    / BMOV/ && !/ BMOV[^ ]* RZ,/ { spills[kernel]++ }
    END {
        for (kernel in spills) {
            print kernel ": " spills[kernel] " BMOV instructions save or restore a barrier"
            failed = 1
        }
        print kernels + 0 " kernels for " architectures + 0 " architectures set " barriers + 0 " barriers"
        # A listing without barriers is in a format that this script does not know.
        exit failed || !kernels || !barriers
    }' "$listing"
