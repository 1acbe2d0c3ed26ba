"""The model and the data of the fine-tuning scripts."""

import hashlib
import os

import torch
from transformers import AutoModelForCausalLM

STEPS = 2
RATE = 1e-3


def load_model():
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()


def examples():
    """One for each step on each of two ranks."""
    rows = torch.randint(1000, (2 * STEPS, 6), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": row, "labels": row} for row in rows]


def report(label, model):
    digest = hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.detach().numpy())
    os.write(1, f"\n{label} {digest.hexdigest()}\n".encode())
