"""Each way to install the Python package, into a clean environment and away from the checkout.

scripts/test-python.sh has built the sdist, and from that the wheel, with nvcc if there is one.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
NVCC_FOLDERS = [
    str(folder)
    for folder in [
        *map(Path, os.get_exec_path()),
        *(
            Path(os.environ.get(name, "/usr/local/cuda"), "bin")
            for name in ("CUDA_HOME", "CUDA_PATH")
        ),
        Path("/usr/local/cuda/bin"),
    ]
    if (folder / "nvcc").exists()
]

# With no other package installed, not even NumPy.
PROGRAM = """
import array, ctypes, sys, tutti
assert tutti.__file__.startswith(sys.prefix)
with tutti.init() as comm:
    numbers = array.array("i", [comm.rank + 1])
    print("sum " + str(comm.allreduce(numbers, out=numbers)[0]), flush=True)
assert ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(ctypes.c_int())) == 0
mapped = {line.split()[-1] for line in open("/proc/self/maps")}
libraries = [path for path in mapped if "/libtutti" in path or "/libnccl" in path]
assert len(libraries) == 2 and all(path.startswith(sys.prefix) for path in libraries), libraries
"""


def run(*command, **options):
    job = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def built(pattern):
    (path,) = (ROOT / "build/dist").glob(pattern)
    return path


def git_url():
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this tree is not a git checkout")
    return f"git+{ROOT.as_uri()}@{run('git', '-C', ROOT, 'rev-parse', 'HEAD').strip()}"


SOURCES = {"wheel": lambda: built("*.whl"), "sdist": lambda: built("*.tar.gz"), "git": git_url}


@pytest.mark.parametrize(
    ("source", "nvcc"), [("wheel", True), ("sdist", False), ("git", False), ("git", True)]
)
def test_install(tmp_path, source, nvcc):
    if source == "git" and nvcc and not NVCC_FOLDERS:
        pytest.skip("this machine has no nvcc")
    prefix = tmp_path.resolve() / "env"
    venv.create(prefix, symlinks=True)
    python, tutti = prefix / "bin/python", prefix / "bin/tutti"
    hidden = [] if nvcc else [f"-Ccmake.define.CMAKE_IGNORE_PATH={';'.join(NVCC_FOLDERS)}"]
    run(sys.executable, "-m", "pip", "--python", python, "install", *hidden, SOURCES[source]())

    away = {"cwd": tmp_path, "env": {"PATH": os.defpath, "TUTTI_IFACE": "lo"}}
    assert run(tutti, "run", "-n", "3", "--nccl", python, "-c", PROGRAM, **away).count("sum 6") == 3
    query = (
        "import importlib.metadata as m, tutti; print(m.version('tutti-ccl'), tutti.__version__)"
    )
    declared, actual = run(python, "-c", query, **away).split()
    assert declared == actual and actual in run(tutti, "--version", **away)
    problem = run(python, "-c", "import tutti; print(tutti.gpu_problem())", **away)
    assert ("no GPU kernels" not in problem) == (nvcc and bool(NVCC_FOLDERS)), problem
    assert list(prefix.glob("lib/*/site-packages/tutti/py.typed"))


def test_one_wheel_serves_every_python():
    assert "-cp311-abi3-" in built("*.whl").name


def test_the_sdist_has_no_built_files():
    with tarfile.open(built("*.tar.gz")) as sdist:
        assert not [name for name in sdist.getnames() if name.split("/")[1] in ("build", ".git")]
