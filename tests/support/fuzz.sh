#!/bin/sh
# Usage: fuzz.sh RUNS SEEDS SOURCE...
# Builds a fuzz target with clang, and runs it. Each line of the file SEEDS is a printf format that
# gives one valid input, so that even a short run gets past the checks.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
runs=$1
seeds=$2
shift 2
if ! ls "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer* >/dev/null 2>&1; then
    echo "skipped: clang and its libFuzzer runtime are not installed"
    exit 77
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
clang -g -O1 -D_GNU_SOURCE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I"$root/include" -I"$root/src" -o "$folder/fuzz" "$@" -lssl -lcrypto

mkdir "$folder/corpus"
while read -r format; do
    # shellcheck disable=SC2059 # it is a format
    printf "$format" >"$(mktemp -p "$folder/corpus")"
done <"$seeds"

# Older sanitizer runtimes cannot start under the wide address randomisation of newer kernels.
fixed_addresses="setarch $(uname -m) --addr-no-randomize"
$fixed_addresses true 2>/dev/null || fixed_addresses=""
$fixed_addresses "$folder/fuzz" -seed=1 -runs="$runs" -max_len=512 "$folder/corpus"
