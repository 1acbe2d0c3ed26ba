#!/bin/sh
# Usage: test.sh BUILD_FOLDER...
# Runs every folder's tests, even after a failure, and ends with each one's summary.
set -u

# Older sanitizer runtimes cannot start under the wide address randomisation of newer kernels.
fixed_addresses="setarch $(uname -m) --addr-no-randomize"
$fixed_addresses true 2>/dev/null || fixed_addresses=""

status=0
for folder; do
    wrapper=""
    grep -q '^TUTTI_SANITIZE:STRING=.' "$folder/CMakeCache.txt" && wrapper=$fixed_addresses
    $wrapper ctest --test-dir "$folder" --parallel 2 --output-on-failure --no-tests=error \
        --output-log "$PWD/$folder/ctest.log" || status=1
done
for folder; do
    printf '\n== %s\n' "$folder"
    sed -n '/tests passed, /,$p' "$folder/ctest.log" | grep .
done
exit $status
