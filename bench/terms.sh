#!/bin/sh
# Usage: terms.sh BIN host|gpu [OPTION...]
# The tables of docs/performance.md: for each job, bench/terms's ratio at each size.
set -eu
bin=$1
memory=$2
shift 2
export TUTTI_LOG=error # ranks that share a GPU would each get a warning

# row processes|threads|staged RANKS TERMS [OPTION...]
row() {
    how=$1 ranks=$2 terms=$3
    shift 3
    printf '%s, %s terms on %s %s:' "$how" "$terms" "$ranks" "$(echo "$*" | grep -o accumulate)"
    case $how in
    processes) "$bin/tutti" run -n "$ranks" "$bin/terms" --terms "$terms" "$@" ;;
    threads) "$bin/terms" --threads "$ranks" --terms "$terms" "$@" ;;
    staged) TUTTI_GPU_PATH=staged "$bin/terms" --threads "$ranks" --terms "$terms" "$@" ;;
    esac | awk 'NR > 2 { printf " %s (%s)", $5, $4 } END { print "" }'
}

if [ "$memory" = host ]; then
    for job in "2 4" "2 16" "3 12" "4 16" "8 32" "2 12" "4 12" "5 12" "8 60"; do
        # shellcheck disable=SC2086
        row processes $job "$@"
    done
    row processes 4 16 --accumulate "$@"
    row processes 5 12 --accumulate "$@"
else
    for how in threads staged processes; do
        for job in "2 8" "4 16" "2 12" "3 16" "5 12" "8 60"; do
            # shellcheck disable=SC2086
            row $how $job --gpu "$@"
        done
    done
    row threads 4 16 --gpu --accumulate "$@"
    row threads 5 12 --gpu --accumulate "$@"
fi
