#!/bin/sh
# Builds the Python package, and tests it as installed, on the oldest supported PyTorch and on the
# newest. Everything that it downloads stays under build/envs.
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

# check ENVIRONMENT ARGUMENT...: keeps the output until the end, since several run at once.
check() {
    name=$1
    shift
    "$envs/$name/bin/python" -m pytest --quiet "$@" >"$envs/$name.log" 2>&1
}

[ -x "$tools/uv" ] || {
    python3 -m venv "$envs/tools"
    "$tools/pip" install --quiet --upgrade pip uv build pytest
}
echo triton >"$envs/unused.txt" # PyTorch's compiler for GPUs, of 700 MB
{
    add oldest 'torch==2.11.*' numpy pytest scikit-learn
    add newest --upgrade torch numpy pytest scikit-learn jax ml_dtypes mypy
} &
downloads=$!
status=0
rm -rf build/dist
if "$tools/python" -m build --outdir build/dist >"$envs/tools.log" 2>&1; then
    check tools tests/package || status=1
else
    status=1
fi
cat "$envs/tools.log"
wait $downloads

for name in oldest newest; do
    add $name --reinstall build/dist/*.whl
done
check oldest tests/python/test_tensors.py tests/python/test_lifetime.py tests/python/test_backend.py tests/python/test_jobs.py &
oldest=$!
check newest tests/python || status=1
wait $oldest || status=1
for name in oldest newest; do
    "$envs/$name/bin/python" -c 'import importlib.metadata as m; print("== PyTorch", m.version("torch"))'
    cat "$envs/$name.log"
done
exit $status
