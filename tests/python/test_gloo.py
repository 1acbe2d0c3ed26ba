"""Programs for Gloo, which never mention Tutti. ALL=1 adds more of those that load a model."""

import json
import os
import re
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tutti import _core

ALL = bool(os.environ.get("ALL"))
BENCH = Path(__file__).resolve().parents[2] / "bench"
UNCHANGED = Path(__file__).with_name("unchanged")
PYTHON = sys.executable
TUTTI_RUN = [PYTHON, "-m", "tutti", "run"]
ASK = {"GLOO_DEVICE_TRANSPORT": "tutti"}
ONE_RANK = """
import torch.distributed as dist
def init():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""


def run(*command, fails=False, stdin="", **variables):
    """Gives stdout and stderr. A variable of None is removed."""
    environment = os.environ | {"TUTTI_STATS": "1"} | variables
    environment = {name: value for name, value in environment.items() if value is not None}
    job = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=900, env=environment
    )
    assert bool(job.returncode) == fails, job.stdout + job.stderr
    return job.stdout, job.stderr


def allreduced(log):
    """Rank 0's calls and bytes, by Tutti's statistics."""
    rows = re.findall(r"tutti\[0\] stats: .*operation allreduce: calls=(\d+) bytes=(\d+)", log)
    return sum(int(calls) for calls, _ in rows), sum(int(size) for _, size in rows)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_every_kind_of_group(tmp_path):
    """The user's own sitecustomize still runs."""
    (tmp_path / "sitecustomize.py").write_text("import os; os.write(1, b'customized\\n')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    script = UNCHANGED / "groups.py"
    text, log = run(*TUTTI_RUN, "--gloo", "-n", "2", PYTHON, script, PYTHONPATH=path)
    assert text.count("all groups work") == 2 and text.count("customized") >= 3
    assert allreduced(log)[0] > 10


@pytest.mark.parametrize("flags", [["-n", "1"], ["-n", "2", "--nccl"]], ids=["nccl", "drop-in"])
def test_the_cuda_half_stays_with_nccl(gpu, flags):
    text, _ = run(*TUTTI_RUN, "--gloo", *flags, PYTHON, UNCHANGED / "with_nccl.py")
    assert text.count("both halves work") == int(flags[1])


def test_a_process_that_does_not_ask_is_untouched():
    program = f"""import sys
assert not [name for name in sys.modules if "tutti" in name or "torch" in name]
{ONE_RANK}
init()
import torch
assert isinstance(dist.group.WORLD._get_backend(torch.device("cpu")), dist.ProcessGroupGloo)
assert "tutti" not in sys.modules
"""
    run(PYTHON, "-c", program)


def test_a_python_without_tutti_refuses_to_make_a_group(tmp_path):
    """This one has a stand-in for PyTorch, which loads the entry points as PyTorch does."""
    venv.create(tmp_path / "env")
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/distributed.py").write_text(
        "class ProcessGroupGloo: pass\nis_available = is_gloo_available = lambda: True"
    )
    (tmp_path / "torch/__init__.py").write_text(
        "from importlib.metadata import entry_points\n"
        "for entry in entry_points(group='torch.backends'): entry.load()()"
    )
    program = "import torch.distributed as d; print('imported'); d.ProcessGroupGloo()"
    command = [Path(_core.__file__).parent / "bin/tutti", "run", "--gloo", "-n", "1"]
    python = tmp_path / "env/bin/python"
    text, log = run(*command, python, "-c", program, fails=True, PYTHONPATH=str(tmp_path))
    assert "imported" in text and f"{python} cannot import it (No module named 'tutti')" in log


def test_gloo_refuses_a_request_that_nothing_took():
    program = ONE_RANK + "init()"
    _, log = run(PYTHON, "-c", program, fails=True, TORCH_DEVICE_BACKEND_AUTOLOAD="0", **ASK)
    assert "unsupported gloo device" in log


def test_gloo_socket_ifname():
    program = f"""import ctypes, os, pytest, tutti.torch
{ONE_RANK}
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
os.environ["GLOO_SOCKET_IFNAME"] = "lo,l"
with pytest.raises(tutti.ArgumentError, match='GLOO_SOCKET_IFNAME names "l", .* are lo'):
    init()
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
init()
assert getenv(b"TUTTI_IFACE") == b"=lo"
os.environ["TUTTI_IFACE"] = "127.0.0.1"
dist.new_group()
assert getenv(b"TUTTI_IFACE") == b"127.0.0.1"
"""
    variables = {"TUTTI_IFACE": None, "TUTTI_TRANSPORT": "tcp", "GLOO_DEVICE_TRANSPORT": " Tutti"}
    run(PYTHON, "-c", program, **variables)


def launch(launcher, script, switched):
    """Starts two ranks."""
    port = free_port()
    accelerate = [PYTHON, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    torchrun = [PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = {
        "tutti run": [*TUTTI_RUN, "-n", "2", *["--gloo"] * switched, PYTHON],
        "torchrun": [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}"],
        "accelerate": [*accelerate, "--main_process_ip=127.0.0.1", f"--main_process_port={port}"],
        "python": [PYTHON],
    }[launcher]
    request = ASK if switched and launcher != "tutti run" else {}
    return run(*command, UNCHANGED / script, CUDA_VISIBLE_DEVICES="", **request)


@pytest.mark.parametrize(
    ("script", "launchers"),
    [
        ("with_trainer.py", ["tutti run", "torchrun"]),
        ("with_accelerate.py", ["accelerate", "tutti run"]),
        ("with_lightning.py", ["python", "tutti run"]),
    ][: None if ALL else 1],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fine_tuning_gives_the_weights_of_gloo(script, launchers):
    text, log = launch(launchers[0], script, switched=False)
    wanted = re.findall(r"result (\w{64})", text)
    assert len(wanted) == 2 and wanted[0] == wanted[1] and f"before {wanted[0]}" not in text
    assert allreduced(log) == (0, 0)
    for launcher in launchers[: None if ALL else 1]:
        text, log = launch(launcher, script, switched=True)
        assert re.findall(r"result (\w{64})", text) == wanted, launcher
        assert allreduced(log)[1] > 2 * 4 * 81e6, launcher  # two steps' gradients


@pytest.mark.parametrize("ranks", [2, 3] if ALL else [2])
def test_generation_gives_the_tokens_of_gloo(ranks):
    program = [PYTHON, BENCH / "generate.py", "HuggingFaceTB/SmolLM2-135M-Instruct", "--tokens=6"]
    (wanted, _), (text, log) = (
        run(*TUTTI_RUN, f"-n{ranks}", *flag, *program, stdin="[5, 600]", CUDA_VISIBLE_DEVICES="")
        for flag in ([], ["--gloo"])
    )
    tokens = json.loads(text)["new"]
    assert tokens == json.loads(wanted)["new"] and len(set(tokens)) > 2
    assert allreduced(log)[0] >= 6 * 30  # a call or two for each token and layer


if ALL:

    def test_the_race_runs():
        race = [PYTHON, BENCH / "race_generation.py", "--random", "-n2", "--tokens=2", "--rounds=1"]
        assert "2 of 2 tokens are the same" in run(*race)[0]
