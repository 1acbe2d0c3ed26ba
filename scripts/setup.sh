#!/bin/sh
# Usage: setup.sh build|install|deb|wheel|test|python|clang|aarch64|lint|ci|all
# Installs what that job needs and this machine lacks. With nothing missing it uses no network.
set -eu
cd "$(dirname "$0")/.."
missing=""
optional=""

has() { command -v "$1" >/dev/null; }

# need PACKAGE CHECK...: notes the Debian package unless the check succeeds.
need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
}

# want PACKAGE CHECK...: likewise, for a package whose absence only leaves a feature or a test out.
want() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || optional="$optional $package"
}

links() {
    program=$(mktemp)
    echo '#include <stdio.h>
int main(void) { return 0; }' | ${CC:-cc} -x c - -o "$program" "$@"
    result=$?
    rm -f "$program"
    return $result
}

has_fuzzer() { ls "$(clang -print-resource-dir)"/lib/*/libclang_rt.fuzzer*; }

need_build() {
    need build-essential links
    need cmake has cmake
    need libssl-dev links -include openssl/ssl.h -lssl
}

need_install() {
    need_build
    want libfabric-dev links -include rdma/fabric.h
}

has_python_headers() {
    test -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h"
}

need_deb() {
    need_install
    need dpkg-dev has dpkg-shlibdeps
    need file has file
}

need_wheel() {
    need build-essential links
    need libfabric-dev links -include rdma/fabric.h
}

need_python() {
    need_build
    ! has micromamba || need_wheel
    need git has git
    need python3-dev has_python_headers
    need python3-venv python3 -m ensurepip --version
}

need_test() {
    need_install
    want iproute2 test -x /sbin/tc
    need pkg-config has pkg-config
    need python3 has python3
}

need_clang() {
    need_build
    need clang has clang
}

need_aarch64() {
    need_build
    need gcc-aarch64-linux-gnu has aarch64-linux-gnu-gcc
    need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
    need qemu-user has qemu-aarch64
}

need_lint() {
    need_build
    need libfabric-dev links -include rdma/fabric.h
    need libc6-dev-arm64-cross test -e /usr/aarch64-linux-gnu/include/stdio.h
    need clang-format has clang-format
    need clang-tidy has clang-tidy
    need libopenmpi-dev has mpicc
    need python3-dev has_python_headers
    { has ruff && has mypy; } || need python3-venv python3 -m ensurepip --version
}

need_mpi() {
    need openmpi-bin has mpirun.openmpi
    need libopenmpi-dev has mpicc.openmpi
    need mpich has mpirun.mpich
    need libmpich-dev test -e "/usr/include/$(uname -m)-linux-gnu/mpich/mpi.h"
    need libpmix-dev pkg-config --exists pmix
}

need_slurm() {
    need munge has munge
    need slurm-client has srun
    need slurmctld test -x /usr/sbin/slurmctld
    need slurmd test -x /usr/sbin/slurmd
}

need_ci() {
    need ninja-build has ninja
    need spin has spin
    need iproute2 test -x /sbin/tc
    need libclang-rt-14-dev has_fuzzer
    need groff-base has groff
    need_clang
    need_mpi
    need_deb
    need_test
    need_python
    need_lint
}

need_all() {
    need_ci
    need_slurm
    need_aarch64
}

install_packages() {
    sudo=""
    [ "$(id -u)" = 0 ] || sudo="sudo -n"
    echo "Installing:$1"
    # shellcheck disable=SC2086 # both are lists of words
    has apt-get && $sudo apt-get update -qq &&
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $1
}

"need_$1"
if [ -n "$missing" ] && ! install_packages "$missing"; then
    echo "Some tools are missing, and could not be installed. On Debian or Ubuntu, run:" >&2
    echo "    sudo apt-get install$missing" >&2
    echo "Elsewhere, install their equivalents (build-essential is a C compiler and make)." >&2
    exit 1
fi
if [ -n "$optional" ] && ! install_packages "$optional"; then
    echo "Going on without:$optional" >&2
fi
if [ "$1" = lint ] && ! { has ruff && has mypy; }; then
    python3 -m venv build/venv
    build/venv/bin/pip install --quiet ruff mypy numpy
fi
if [ "$1" = all ] && has micromamba; then
    for mpi in openmpi mpich; do
        [ -x build/envs/$mpi/bin/mpirun ] ||
            micromamba create --quiet --yes --prefix "$PWD/build/envs/$mpi" -c conda-forge "$mpi=5"
    done
fi
# The rest is for tests that need the CUDA toolkit.
{ [ "$1" = ci ] || [ "$1" = all ]; } && has nvcc || exit 0
# The drop-in's declarations are tested against NVIDIA's.
if ! ls build/venv/lib/*/site-packages/nvidia/nccl >/dev/null 2>&1; then
    python3 -m venv build/venv
    build/venv/bin/pip install --quiet --no-deps nvidia-nccl-cu13==2.32.3
fi
# The kernels' machine code is checked with these, which a minimal toolkit lacks.
if ! { has cuobjdump && has nvdisasm; } &&
    ! ls build/venv/lib/*/site-packages/nvidia/cu*/bin/nvdisasm >/dev/null 2>&1; then
    python3 -m venv build/venv
    build/venv/bin/pip install --quiet --no-deps nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
fi
