#!/bin/sh
# Usage: test-aarch64.sh JOBS NATIVE_BUILD_FOLDER
# Cross-builds the product, tests the arithmetic under qemu-user, and compares its bits with those of
# the native build.
set -eu
cd "$(dirname "$0")/.."
build=$PWD/build/aarch64
root=$build/root
libraries=$root/usr/lib/aarch64-linux-gnu

# Unpacked, not installed: a second architecture would tie the system's packages to its versions.
if [ ! -e "$libraries/libssl.so" ]; then
    mkdir -p "$root/lists/partial"
    apt="apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oAPT::Sandbox::User=root
         -oDir::State::Lists=$root/lists -oDir::Cache=$root"
    $apt update
    (cd "$root" && $apt download '?architecture(arm64)?name("^libssl(-dev|3|3t64)$")')
    for package in "$root"/*.deb; do
        dpkg --extract "$package" "$root"
    done
fi

export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_SET_ENV=LD_LIBRARY_PATH=$libraries TUTTI_IFACE=lo
export PKG_CONFIG_LIBDIR="$libraries/pkgconfig"
# shellcheck disable=SC2086 # a list of words
cmake -S . -B "$build" -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64 \
    -DCMAKE_C_FLAGS="-isystem $root/usr/include/aarch64-linux-gnu" -DCMAKE_FIND_ROOT_PATH="$root" \
    -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY \
    -DTUTTI_CUDA=OFF -DTUTTI_PYTHON=OFF ${CMAKE_OPTIONS-}
tests='^(reduce_.*|api_collectives)$'
programs=$(ctest --test-dir "$build" --show-only --tests-regex "$tests" |
    sed -n 's/^ *Test *#[0-9]*: /test_/p')
# shellcheck disable=SC2086 # a list of words
cmake --build "$build" --parallel "$1" --target installable fingerprint $programs
ctest --test-dir "$build" --parallel "$1" --output-on-failure --no-tests=error --tests-regex "$tests"

"$2/bin/fingerprint" >"$build/native.txt"
for isa in neon portable; do
    TUTTI_ISA=$isa qemu-aarch64 "$build/bin/fingerprint" | diff "$build/native.txt" -
    echo "$isa has the native bits in $(wc -l <"$build/native.txt") reductions"
done
