#!/usr/bin/env python3
"""Tensor-parallel generation on cores: a plain transformers program, for any launcher.

Rank 0 reads a prompt from each line of stdin, as a JSON list of tokens, and answers with a line.
"""

import argparse
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.distributed import DistributedConfig


def next_prompt() -> list[int]:
    line = [sys.stdin.readline() if dist.get_rank() == 0 else ""]
    dist.broadcast_object_list(line)
    return list(json.loads(line[0] or "[]"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--dtype", default="float32")
    options = parser.parse_args()
    ranks = int(os.environ["WORLD_SIZE"])
    config = AutoConfig.from_pretrained(options.model)
    if config.num_key_value_heads % ranks:  # a head cannot be split, so every rank does all heads
        plan = config.base_model_tp_plan
        config.base_model_tp_plan = {key: plan[key] for key in plan if "self_attn" not in key}
    dist.init_process_group("gloo")
    model = AutoModelForCausalLM.from_pretrained(
        options.model,
        config=config,
        dtype=options.dtype,
        distributed_config=DistributedConfig(tp_size=ranks),
    )
    while prompt := next_prompt():
        tokens = torch.tensor([prompt])
        start = time.perf_counter()
        tokens = model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            do_sample=False,
            min_new_tokens=options.tokens,
            max_new_tokens=options.tokens,
        )
        answer = {"seconds": time.perf_counter() - start, "new": tokens[0, len(prompt) :].tolist()}
        if dist.get_rank() == 0:
            print(json.dumps(answer), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
