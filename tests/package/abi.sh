#!/bin/sh
# Usage: abi.sh LIBRARY
# Compares the soname, the exported symbols and the header's declarations with abi.txt. Programs
# that are already built rely on each of its lines: add lines, but change or remove none.
set -eu
here=$(dirname "$0")
export LC_ALL=C

header() { grep -v '^#include' "$here/../../include/tutti.h" | cc -E -P "$@" -x c -; }

symbols() { nm --dynamic --defined-only "$1" | awk '$2 != "A" { print $3 }' | sort; }

# One a line, however the header wraps them; and so are enumerators and fields.
declarations() {
    header | tr -s ' \n' ' ' | sed -E 's/([;{]|= [0-9a-fx]+,) /\1\n/g; s/ }/\n}/g; s/\( /(/g' |
        sed 's/^ //'
}

describe() {
    readelf --dynamic "$1" | sed -n 's/.*soname: \[\(.*\)\]/\1/p'
    symbols "$1"
    header -dM | grep '^#define TUTTI_' | grep -v -e TUTTI_VERSION -e 'TUTTI_H ' | sort
    declarations
}

if ! describe "$1" | diff -U1 "$here/abi.txt" -; then
    echo "The ABI has changed. If it only grew: $0 $1 | patch $here/abi.txt" >&2
    exit 1
fi

unmatched=$({
    symbols "$1" | sed 's/@.*//'
    declarations | sed -n '/^typedef/d; s/^[^(]*\(tutti_[a-z_]*\)(.*/\1/p'
} | sort | uniq -u)
if [ -n "$unmatched" ]; then
    echo "These are in only one of include/tutti.h and src/tutti.map: $unmatched"
    exit 1
fi
