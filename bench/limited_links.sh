#!/bin/sh
# Usage: limited_links.sh BUILD_FOLDER [HOSTS [RANKS_EACH [MEGABITS [MEBIBYTES]]]]
# Times an all-reduce between network namespaces whose links are limited in each direction, and
# compares that with what the links allow. The defaults are 4 hosts of 2 ranks, 1000 and 64.
#
# The bound: of S bytes, any all-reduce over H hosts sends 2 S (H - 1) / H from the average host.
# The limit counts whole Ethernet frames, so TCP's data gets 1448 of every 1514 bytes.
set -eu
build=${1:?name the build folder}
hosts=${2:-4} each=${3:-2} megabits=${4:-1000} mebibytes=${5:-64}
if [ -z "${HOST_0:-}" ]; then
    exec "$build/bin/with_hosts" "$hosts" "$megabits" "$0" "$@"
fi

TUTTI_SECRET=$(od -An -N16 -tx1 /dev/urandom)
export TUTTI_SECRET WORLD_SIZE=$((hosts * each)) MASTER_ADDR=10.77.0.1 MASTER_PORT=29500
run_rank() {
    RANK=$1 LOCAL_RANK=$(($1 % each)) nsenter --net="$(printenv "HOST_$(($1 / each))")" \
        "$build/bin/tutti" bench allreduce --sizes "${mebibytes}M" --time 5 --json
}
for rank in $(seq $((WORLD_SIZE - 1))); do
    run_rank "$rank" &
done
result=$(run_rank 0)
wait

echo "$result" | python3 -c '
import json, sys
hosts, megabits, mebibytes = map(int, sys.argv[1:])
measured = json.load(sys.stdin)["results"][0]["time_us"] / 1e3
bare = 2 * (mebibytes << 20) * (hosts - 1) / hosts * 8 / megabits / 1e3
for name, bound in ("with TCP headers", bare * 1514 / 1448), ("at the bare bit rate", bare):
    print(f"{measured:.0f} ms; the bound {name} is {bound:.0f} ms: {bound / measured:.1%}")
' "$hosts" "$megabits" "$mebibytes"
