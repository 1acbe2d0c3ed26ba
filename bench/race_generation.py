#!/usr/bin/env python3
"""Race Tutti against Gloo in tensor-parallel generation: generate.py, with and without --gloo.

Each library runs with its ranks bound to cores and unbound, and its faster job counts. All jobs
stay alive and answer in turn, since a machine's speed drifts.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
PROMPT = "Seven musicians walked into the hall, and"
LIBRARIES = {"Gloo": [], "Tutti": ["--gloo"]}
BINDINGS = {"bound": [], "unbound": ["--no-bind"]}
PAUSE = 0.1  # seconds, in which the last job's threads fall asleep


class Job(subprocess.Popen[str]):
    def __init__(self, flags: list[str], options: argparse.Namespace) -> None:
        launcher = [sys.executable, "-m", "tutti", "run", "-n", str(options.ranks), *flags]
        program = [sys.executable, str(Path(__file__).with_name("generate.py")), options.model]
        arguments = [f"--tokens={options.tokens}", f"--dtype={options.dtype}"]
        super().__init__(
            launcher + program + arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.rates: list[float] = []
        self.tokens: list[int] = []

    def generate(self, prompt: list[int]) -> float:
        """Gives the tokens a second."""
        assert self.stdin and self.stdout
        time.sleep(PAUSE)
        print(json.dumps(prompt), file=self.stdin, flush=True)
        answer = json.loads(self.stdout.readline() or sys.exit("a job has failed"))
        self.tokens = answer["new"]
        return len(self.tokens) / float(answer["seconds"])

    def median(self) -> float:
        return statistics.median(self.rates)


def race(prompt: list[int], options: argparse.Namespace) -> None:
    jobs = {}
    with contextlib.ExitStack() as stack:
        for library, flag in LIBRARIES.items():
            for binding, more in BINDINGS.items():
                jobs[library, binding] = job = stack.enter_context(Job(flag + more, options))
                job.generate(prompt)
        for _ in range(options.rounds):
            for job in jobs.values():
                job.rates.append(job.generate(prompt))
    for name, job in jobs.items():
        spread = f"{min(job.rates):.1f} to {max(job.rates):.1f}"
        print(f"{', '.join(name):<16}{job.median():>7.1f} tokens a second ({spread})")
    gloo, ours = (max((jobs[name, b] for b in BINDINGS), key=Job.median) for name in LIBRARIES)
    speedup = statistics.median(a / b for a, b in zip(ours.rates, gloo.rates, strict=True))
    same = sum(a == b for a, b in zip(ours.tokens, gloo.tokens, strict=True))
    print(f"speed-up {speedup:.2f}x; {same} of {options.tokens} tokens are the same")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=positive, default=3)
    parser.add_argument("--threads", type=positive, default=1, help="for each rank, as in torchrun")
    parser.add_argument("--tokens", type=positive, default=32, help="in each answer")
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default=MODEL, help="a name or a folder")
    source.add_argument("--random", action="store_true", help="random weights, with no download")
    options = parser.parse_args()
    os.environ.pop("GLOO_DEVICE_TRANSPORT", None)
    os.environ.update(
        OMP_NUM_THREADS=str(options.threads),
        CUDA_VISIBLE_DEVICES="",  # transformers would take a GPU
        HF_HUB_DISABLE_PROGRESS_BARS="1",
    )
    print(
        f"PyTorch {torch.__version__}, transformers {transformers.__version__}, {options.model}"
        f"{' with random weights' * options.random}, {options.dtype}, "
        f"{options.ranks} ranks x {options.threads} threads",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        if options.random:
            transformers.logging.disable_progress_bar()
            torch.manual_seed(0)
            transformers.LlamaForCausalLM(transformers.LlamaConfig(**SHAPE)).save_pretrained(folder)
            options.model, prompt = folder, list(range(100, 108))
        else:
            prompt = transformers.AutoTokenizer.from_pretrained(options.model).encode(PROMPT)
        race(prompt, options)


if __name__ == "__main__":
    main()
