#!/bin/sh
# Usage: test-python.sh [all]
# Builds the Python package, and tests it as installed, on the newest PyTorch. `all` adds the oldest
# supported PyTorch, the installs from source, each of which compiles the library again, and a few
# tests that start many PyTorch processes.
set -eu
cd "$(dirname "$0")/.."
scripts/setup-python.sh "$@"
export envs="$PWD/build/envs"
export UV_CACHE_DIR="${UV_CACHE_DIR:-$envs/cache}"
# Without cached bytecode, each rank would spend seconds compiling PyTorch.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX="$envs/bytecode"

if [ "${1-}" != all ]; then
    PYTEST_ADDOPTS=$(printf -- '--deselect=tests/python/%s ' \
        test_bootstrap.py::test_groups_that_name_other_partners \
        test_bootstrap.py::test_ids_that_were_exchanged_in_the_store \
        'test_elastic.py::test_through_kills_and_joins[2-2-4]' \
        'test_elastic.py::test_through_kills_and_joins[5-3-6]' \
        test_jobs.py::test_ddp_under_torchrun_on_two_machines test_jobs.py::test_the_race_runs)
    export PYTEST_ADDOPTS
fi

# A line for each run of pytest: its environment, its file and any options.
list_runs() {
    if [ "${1-}" = all ]; then
        echo tools tests/package/test_install.py
        printf 'oldest tests/python/test_%s.py\n' backend gloo jobs lifetime shrink tensors
    else
        echo "tools tests/package/test_install.py -k 'wheel or built_files'"
    fi
    echo tools tests/package/test_wheel.py
    printf 'newest %s\n' tests/python/test_*.py
}

# Without micromamba the wheel serves only this machine, and test_wheel.py is skipped.
build_wheel() {
    if command -v micromamba >/dev/null; then
        scripts/build-wheel.sh
    else
        "$envs/tools/bin/python" -m build --outdir build/dist
    fi
}

rm -rf build/dist "$envs/logs"
mkdir "$envs/logs"
build_wheel >"$envs/build.log" 2>&1 || { cat "$envs/build.log"; exit 1; }
for name in newest ${1:+oldest}; do
    "$envs/tools/bin/uv" pip install --quiet --python "$envs/$name" --reinstall build/dist/*.whl
    "$envs/$name/bin/python" -c "import torch; print('$name is PyTorch', torch.__version__)"
done

status=0
# shellcheck disable=SC2016 # the inner shell expands these
list_runs "$@" | xargs -P 3 -L 1 sh -c \
    '"$envs/$0/bin/python" -m pytest --quiet "$@" >"$envs/logs/$0-${1##*/}.log" 2>&1 || exit 1' ||
    status=1
for log in "$envs"/logs/*; do
    echo "== $(basename "$log" .log)"
    grep -v ^SKIPPED "$log"
done
sed -n 's/^SKIPPED //p' "$envs"/logs/* | scripts/check-skips.sh || status=1
exit $status
