#!/bin/sh
# Usage: fuzz.sh [RUNS]
# Builds the control messages' fuzz target with clang, and runs it.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
if ! ls "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer* >/dev/null 2>&1; then
    echo "skipped: clang and its libFuzzer runtime are not installed"
    exit 77
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
clang -g -O1 -D_GNU_SOURCE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -I"$root/include" -I"$root/src" -o "$folder/fuzz" \
    "$root/tests/shm/fuzz_message.c" "$root/src/shm/ipc_message.c"

# One valid message of each length, so that even a short run gets past the checks.
mkdir "$folder/corpus"
printf 'tutti\0\0\001' >"$folder/corpus/welcome"
printf 'tutti\0\0\002%032d' 0 >"$folder/corpus/map_host"
printf 'tutti\0\0\003%0128d' 0 >"$folder/corpus/map_gpu"
printf 'tutti\0\0\004%040d' 0 >"$folder/corpus/mapped"

# Older sanitizer runtimes cannot start under the wide address randomisation of newer kernels.
fixed_addresses="setarch $(uname -m) --addr-no-randomize"
$fixed_addresses true 2>/dev/null || fixed_addresses=""
$fixed_addresses "$folder/fuzz" -seed=1 -runs="${1:-500000}" -max_len=256 "$folder/corpus"
