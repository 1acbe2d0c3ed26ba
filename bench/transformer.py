"""The small transformer that race_training.py times, and that the tests of libnccl train."""

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

TOKENS = 256
WIDTH = 256
HEAD_WIDTH = 32
LAYERS = 4
LENGTH = 64
BATCH = 16  # over all ranks


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.before_attention = nn.LayerNorm(WIDTH)
        self.before_network = nn.LayerNorm(WIDTH)

    def attend(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            layer(x).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        future = x.new_full((LENGTH, LENGTH), -torch.inf).triu(1)
        weights = (query @ key.mT / HEAD_WIDTH**0.5 + future).softmax(-1)
        merged: torch.Tensor = self.merge((weights @ value).transpose(1, 2).flatten(2))
        return merged

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attend(self.before_attention(x))
        change: torch.Tensor = self.down(functional.gelu(self.up(self.before_network(x))))
        return x + change


def make_model(device: torch.device, dtype: torch.dtype) -> nn.Sequential:
    """The same weights in every process."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(TOKENS, WIDTH),
        *(Block() for _ in range(LAYERS)),
        nn.LayerNorm(WIDTH),
        nn.Linear(WIDTH, TOKENS),
    ).to(device, dtype)


def blocks(model: nn.Module) -> list[Block]:
    return [module for module in model.children() if isinstance(module, Block)]


def replicate(model: nn.Module, mesh: DeviceMesh) -> nn.Module:
    return DistributedDataParallel(model, process_group=mesh.get_group())


def shard(model: nn.Module, mesh: DeviceMesh) -> nn.Module:
    for module in (*blocks(model), model):
        fully_shard(module, mesh=mesh)
    return model


def loss_of(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(scores.float().flatten(0, 1), targets.flatten())


class Trainer:
    """Learns to count, on share `part` of `parts` of each batch."""

    def __init__(self, model: nn.Module, part: int = 0, parts: int = 1) -> None:
        self.model = model
        self.device = next(model.parameters()).device
        self.rows = slice(part * BATCH // parts, (part + 1) * BATCH // parts)
        self.generator = torch.Generator().manual_seed(1)
        # Unlike Adam, it goes wrong if the gradients are scaled wrongly.
        self.optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    def next_batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        starts = torch.randint(TOKENS, (BATCH, 1), generator=self.generator)[self.rows]
        text = ((starts + torch.arange(LENGTH + 1)) % TOKENS).to(self.device)
        return text[:, :-1], text[:, 1:]

    def step(self) -> torch.Tensor:
        inputs, targets = self.next_batch()
        loss = loss_of(self.model(inputs), targets)
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.optimizer.step()
        return loss.detach()
