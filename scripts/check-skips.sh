#!/bin/sh
# Reads a line for each skipped test, with its reason, and prints them. If EXPECTED_SKIPS names a
# file of patterns, a line that matches none of them is a failure.
set -eu
skips=$(cat)
[ -n "$skips" ] || exit 0
printf 'Skipped:\n%s\n' "$skips"
[ -n "${EXPECTED_SKIPS-}" ] || exit 0
patterns=$(grep -v -e '^#' -e '^$' "$EXPECTED_SKIPS")
unexpected=$(printf '%s\n' "$skips" | grep -Ev -e "$patterns") || [ $? = 1 ]
[ -z "$unexpected" ] || {
    printf 'These skips are not in %s:\n%s\n' "$EXPECTED_SKIPS" "$unexpected"
    exit 1
}
