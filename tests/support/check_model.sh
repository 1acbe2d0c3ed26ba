#!/bin/sh
# Usage: check_model.sh MODEL COMPILER
# Checks every state of a Spin model. Then, for each WITHOUT_ switch that the model mentions, checks
# that taking that step out of the protocol breaks an assertion or leaves a process waiting.
set -eu
model=$1
compiler=$2
if ! command -v spin >/dev/null; then
    echo "skipped: spin is not installed"
    exit 77
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp "$model" "$folder/model.pml"
cd "$folder"

# expect PATTERN [SPIN_OPTION]
expect() {
    spin -P"$compiler -E -x c" ${2:+"$2"} -a model.pml
    "$compiler" -w -DSAFETY -DNOFAIR -o pan pan.c
    ./pan -n -m100000 -w20 >report || true
    if ! grep -Eq "$1" report || grep -Eq 'depth too small|out of memory|invalid array' report; then
        cat report
        echo "${2:-the whole protocol}: expected /$1/"
        exit 1
    fi
    echo "${2:-the whole protocol}: $(grep -Eom1 "$1" report);$(grep 'states, stored' report)"
}

expect 'errors: 0$'
switches=$(grep -o 'WITHOUT_[A-Z_][A-Z_]*' model.pml | sort -u)
for switch in ${switches:?the model has no switches}; do
    expect '^pan:1: (assertion violated|invalid end state)' "-D$switch"
done
