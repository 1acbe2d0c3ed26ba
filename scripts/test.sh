#!/bin/sh
# Usage: test.sh BUILD_FOLDER [CTEST_OPTION...]
# Runs a build's tests, and then lists those that were skipped, each with its reason.
set -u
folder=$1
shift
log=$PWD/$folder/ctest.log

# Older sanitizer runtimes cannot start under the wide address randomisation of newer kernels.
wrapper="setarch $(uname -m) --addr-no-randomize"
{ grep -q '^TUTTI_SANITIZE:STRING=.' "$folder/CMakeCache.txt" && $wrapper true 2>/dev/null; } ||
    wrapper=""

$wrapper ctest --test-dir "$folder" --output-on-failure --no-tests=error --output-log "$log" "$@"
status=$?

# The first file has each test's output, and the second ctest's list of those that did not run.
awk 'FILENAME == ARGV[1] && /^[0-9]+\/[0-9]+ Test: / { test = $3 }
     FILENAME == ARGV[1] && sub(/^skipped: /, "") { reason[test] = $0 }
     FILENAME == ARGV[2] && $2 == "-" && $4 == "(Skipped)" { print $3 ": " reason[$3] }
     FILENAME == ARGV[2] && $2 == "-" && $4 == "(Disabled)" { print $3 ": disabled" }' \
    "$folder/Testing/Temporary/LastTest.log" "$log" | "$(dirname "$0")/check-skips.sh" || status=1
exit $status
