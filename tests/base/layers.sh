#!/bin/sh
# Usage: layers.sh CMAKE SCRIPT
# The build's check passes an include that points down, and names each one that does not.
set -eu
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

# check FILE HEADER
check() {
    rm -rf "${tree:?}"/*
    mkdir -p "$tree/$(dirname "$1")"
    printf '#include "%s"\n' "$2" >"$tree/$1"
    "$cmake" -DSOURCE="$tree" -P "$script" 2>&1
}

refuses() {
    if output=$(check "$1" "$2") || ! echo "$output" | grep -qF "src/$1"; then
        echo "$1 may include $2: $output"
        exit 1
    fi
}

cmake=$1
script=$2
check comm/a.c base/b.h
check gpu/exec/a.c gpu/device/b.h
refuses base/a.c comm/b.h
refuses gpu/device/a.h gpu/exec/b.h
refuses gpu/kernel/a.cu health/b.h
refuses net/a.c net/../comm/b.h
refuses unknown/a.c base/b.h
