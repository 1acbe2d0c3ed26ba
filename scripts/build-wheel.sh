#!/bin/sh
# Builds the sdist into build/dist, and from it a wheel for glibc 2.28 or later that has its own
# OpenSSL. The compiler, the C library to link against and OpenSSL come from conda-forge.
set -eu
cd "$(dirname "$0")/.."
machine=$(uname -m)
tools=$PWD/build/envs/manylinux
subdir=linux-${machine#x86_}
packages="gcc_impl_$subdir=14 sysroot_$subdir=2.28 libopenssl-static=3 python=3.11 python-build
    auditwheel patchelf"

create_tools() {
    command -v micromamba >/dev/null || {
        echo "A wheel for other machines needs micromamba on the PATH, to get its compiler." >&2
        echo "To install Tutti on this machine, \`pip install .\` is enough." >&2
        exit 1
    }
    rm -rf "$tools"
    # shellcheck disable=SC2086 # a list of words
    micromamba create --quiet --yes --prefix "$tools" --override-channels -c conda-forge $packages
    # This gcc would make every binary search the folder of the tools for libraries.
    sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/lib/gcc/*/*/specs
    # A package's licence stays in micromamba's cache.
    unpacked=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' \
        "$tools"/conda-meta/libopenssl-static-*.json)
    cp "$unpacked/info/licenses/LICENSE.txt" "$tools/openssl-license.txt"
    echo "$packages" >"$tools/packages.txt"
}

[ "$(cat "$tools/packages.txt" 2>/dev/null)" = "$packages" ] || create_tools

# Of this machine's headers, the build sees only libfabric's, which conda-forge lacks. The library
# itself is loaded at run time, since a cluster's own has the providers for its network.
header=$(cc -M -include rdma/fabric.h -x c /dev/null | grep -o '[^ ]*/rdma/fabric\.h')
mkdir -p "$tools/fabric"
ln -sfn "$(dirname "$header")" "$tools/fabric/rdma"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Flags from the environment could tie the wheel to this machine's processor or libraries.
env -u CFLAGS -u CPPFLAGS -u LDFLAGS -u CPATH -u C_INCLUDE_PATH -u LIBRARY_PATH -u LD_RUN_PATH \
    CC="$tools/bin/$machine-conda-linux-gnu-gcc" "$tools/bin/python" -I -m build --outdir "$work" \
    "-Ccmake.define.OPENSSL_ROOT_DIR=$tools" \
    "-Ccmake.define.TUTTI_BUNDLED_OPENSSL_LICENSE=$tools/openssl-license.txt" \
    "-Ccmake.define.TUTTI_FABRIC_HEADERS=$tools/fabric"
rm -rf build/dist
PATH="$tools/bin:$PATH" "$tools/bin/python" -I -m auditwheel repair --only-plat \
    --plat "manylinux_2_28_$machine" --wheel-dir build/dist "$work"/*.whl
mv "$work"/*.tar.gz build/dist
