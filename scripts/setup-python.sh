#!/bin/sh
# Usage: setup-python.sh [all]
# Makes the Python environments under build/envs: one with the build tools, one with the newest
# PyTorch, and with `all` one with the oldest that Tutti supports.
set -eu
cd "$(dirname "$0")/.."
envs=$PWD/build/envs
tools=$envs/tools/bin
# uv unpacks PyTorch's gigabytes several times faster than pip, and links what the two share.
export UV_CACHE_DIR="${UV_CACHE_DIR:-$envs/cache}" UV_HTTP_TIMEOUT="${UV_HTTP_TIMEOUT:-300}"

# add ENVIRONMENT ARGUMENT...
add() {
    folder=$envs/$1
    shift
    [ -d "$folder" ] || python3 -m venv --without-pip "$folder"
    "$tools/uv" pip install --quiet --python "$folder" --excludes "$envs/unused.txt" "$@"
}

[ -x "$tools/uv" ] || {
    python3 -m venv "$envs/tools"
    "$tools/pip" install --quiet --upgrade pip uv build pytest
}
echo triton >"$envs/unused.txt" # PyTorch's compiler for GPUs, of 700 MB
both="numpy pytest scikit-learn transformers accelerate lightning lightgbm"
torchft="torchft~=0.2.0 opentelemetry-sdk~=1.45.0" # it fails to import with a later SDK
# shellcheck disable=SC2086 # a list of words
{
    add newest --upgrade torch $both jax ml_dtypes mypy $torchft
    [ "${1-}" != all ] || add oldest 'torch==2.11.*' $both
}
