"""The wheel for other machines: what it needs of a system, and what it brings along.

scripts/build-wheel.sh has built it, and has left glibc 2.28 and a Python for that among its tools.
"""

import os
import platform
import re
import shutil
import sys
import venv

import pytest
from test_install import ROOT, built, run

TOOLS = ROOT / "build/envs/manylinux"
MACHINE = platform.machine()
GLIBC = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
BINARIES = ["_core.abi3.so", "bin/tutti", "lib/libtutti.so.0", "lib/tutti/libnccl.so.2"]

pytestmark = pytest.mark.skipif(
    not shutil.which("micromamba"), reason="the manylinux wheel needs micromamba"
)

# It needs many TLS records, and leaves the names of the mapped files in `mapped`.
SUM = """
import array, tutti
with tutti.init(timeout=60) as comm:
    numbers = array.array("i", [comm.rank + 1] * 100000)
    assert set(comm.allreduce(numbers, out=numbers)) == {3}
    mapped = open("/proc/self/maps").read()
"""
TLS = {"TUTTI_TRANSPORT": "tcp", "TUTTI_TLS": "1"}

# An OpenSSL that reads this has no algorithms.
CRIPPLING_CONFIG = "openssl_conf = a\n[a]\nproviders = b\n[b]\nnull = c\n[c]\nactivate = 1\n"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("env").resolve()
    venv.create(prefix, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", built("*.whl"))
    (folder,) = prefix.glob("lib/*/site-packages/tutti")
    return folder


@pytest.fixture
def run_job(package, tmp_path):
    """Runs a program on two ranks. `loader` is a command that starts each process."""

    def run_job(program, settings, python=package.parents[3] / "bin/python", loader=()):
        env = {"PATH": os.defpath, "TUTTI_IFACE": "lo", "XDG_CONFIG_HOME": str(tmp_path)}
        launcher = [*loader, package / "bin/tutti", "run", "-n", "2"]
        rank = [*loader, python, "-B", "-c", f"{program}\nprint('finished')"]
        assert run(*launcher, *rank, cwd=tmp_path, env=env | settings).count("finished") == 2

    return run_job


def test_its_tag_and_contents(package):
    assert built("*.whl").name.endswith(f"-cp311-abi3-manylinux_2_28_{MACHINE}.whl")
    files = [path for path in package.parent.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert sorted(binaries) == [package / name for name in BINARIES]
    (license_file,) = package.parent.glob("tutti_ccl-*.dist-info/licenses/openssl/LICENSE")
    assert "Apache License" in license_file.read_text()


@pytest.mark.parametrize("name", BINARIES)
def test_it_needs_only_glibc(package, name):
    text = run("readelf", "--wide", "--dynamic", "--dyn-syms", package / name)
    needed = re.findall(r"Shared library: \[(.*)\]", text)
    assert {n for n in needed if not n.startswith("ld-linux")} <= GLIBC | {"libtutti.so.0"}
    assert max(map(int, re.findall(r"@GLIBC_2\.(\d+)", text))) <= 28
    # On another machine, anyone might create a folder of the one that built the wheel.
    for paths in re.findall(r"Library r(?:un)?path: \[(.*)\]", text):
        assert all(path.startswith("$ORIGIN") for path in paths.split(":")), paths
    assert not re.findall(r" (?:SSL|EVP|OPENSSL|CRYPTO|SHA256)_\w+", text)


def test_tls_uses_nothing_of_the_systems_openssl(run_job, tmp_path):
    config = tmp_path / "openssl.cnf"
    config.write_text(CRIPPLING_CONFIG)
    check = "assert 'libssl' not in mapped and 'libcrypto' not in mapped"
    run_job(SUM + check, TLS | {"OPENSSL_CONF": str(config)})


def test_tls_beside_pythons_openssl(run_job):
    before = "import os, sys; sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW); import ssl"
    after = "assert 'libssl' in mapped and ssl.create_default_context().get_ciphers()"
    run_job(before + SUM + after, TLS)


def test_the_systems_libfabric(run_job):
    run_job(SUM + "assert 'libfabric' in mapped", {"TUTTI_TRANSPORT": "fabric"})


def test_on_the_oldest_glibc(run_job, package):
    libraries = TOOLS / f"{MACHINE}-conda-linux-gnu/sysroot/lib64"
    loader = [libraries / "ld-2.28.so", "--inhibit-cache", "--library-path", libraries]
    check = f"""
import ctypes, os
assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
nccl = ctypes.CDLL({str(package / BINARIES[-1])!r})
assert nccl.ncclGetUniqueId(ctypes.create_string_buffer(128)) == 0
"""
    for settings in {}, TLS:
        found = {"PYTHONPATH": str(package.parent), "LD_BIND_NOW": "1"}
        run_job(SUM + check, settings | found, TOOLS / "bin/python", loader)
