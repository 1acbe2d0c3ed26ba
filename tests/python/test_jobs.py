"""The examples and the race, started as their users would."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
DDP = str(ROOT / "examples/ddp.py")


def output_of(*command):
    job = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if job.returncode == 77:
        pytest.skip(job.stdout + job.stderr)
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def number_after(label, text):
    return float(re.search(rf"{label} ([\d.]+)", text)[1])


def test_kmeans_agrees_with_scikit_learn():
    from sklearn.cluster import KMeans
    from sklearn.datasets import load_digits

    points = load_digits().data
    wanted = KMeans(10, init=points[:10], n_init=1, tol=0).fit(points).inertia_
    example = [sys.executable, ROOT / "examples/kmeans.py"]
    text = output_of(sys.executable, "-m", "tutti", "run", "-n", "3", *example)
    assert number_after("3 ranks, .* inertia", text) == pytest.approx(wanted, rel=1e-8)


def test_lightgbm_learns_from_all_ranks(tmp_path):
    import lightgbm
    from sklearn.datasets import load_digits

    example = [sys.executable, ROOT / "examples/boosting.py", tmp_path / "model.txt"]
    text = output_of(sys.executable, "-m", "tutti", "run", "-n", "3", *example)
    model = lightgbm.Booster(model_file=tmp_path / "model.txt")
    assert {
        tree["tree_structure"]["internal_count"] for tree in model.dump_model()["tree_info"]
    } == {1500}
    images, labels = load_digits(return_X_y=True)
    settings = {"objective": "multiclass", "num_class": 10, "num_leaves": 8, "verbose": -1}
    alone = lightgbm.train(settings, lightgbm.Dataset(images[:1500], labels[:1500]), 30)
    ours, wanted = (each.predict(images[1500:]).argmax(axis=1) for each in (model, alone))
    accuracy = (ours == labels[1500:]).mean()
    assert number_after("3 ranks: held-out accuracy", text) == pytest.approx(accuracy, abs=0.001)
    assert accuracy > (wanted == labels[1500:]).mean() - 0.03 and (ours == wanted).mean() > 0.9


def test_ddp_under_torchrun():
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    text = output_of(*TORCHRUN, *loopback, "--nproc-per-node=2", DDP)
    assert number_after("2 ranks: held-out accuracy", text) > 0.88


def test_ddp_under_torchrun_on_two_machines():
    """The machines are network namespaces, with one rank on the first and two on the second."""
    if not (with_hosts := shutil.which("with_hosts")):
        pytest.skip("the build's with_hosts is not in PATH")
    torchrun = shlex.join([*TORCHRUN, "--nnodes=2", "--master-addr=10.77.0.1"])
    first, second = (
        f"nsenter --net=$HOST_{node} {torchrun} --node-rank={node} --nproc-per-node={node + 1} "
        + shlex.quote(DDP)
        for node in range(2)
    )
    text = output_of(with_hosts, "2", "0", "sh", "-c", f"{first} & {second} && wait $!")
    assert number_after("3 ranks: held-out accuracy", text) > 0.88


def test_the_race_runs():
    text = output_of(sys.executable, ROOT / "bench/race_torch.py", "--time=0", "--largest=2")
    assert "all-reduce, 2 MiB" in text and "DDP" in text
