"""Trains a classifier of scikit-learn's handwritten digits, and ends with the same weights on any
number of ranks, whichever of them are killed and replaced on the way. It uses no checkpoint.

tutti run -n 4 --replace 10 python examples/elastic.py
"""

import hashlib

import torch
from sklearn.datasets import load_digits
from torch import nn

import tutti

STEPS = 100
MICRO_BATCHES = 12  # a step's, over all ranks
EXAMPLES = 8  # in a micro-batch


class Trainer:
    def __init__(self) -> None:
        torch.set_num_threads(1)  # a micro-batch's bits may depend on it
        torch.manual_seed(0)
        digits = load_digits()
        self.images, self.labels = (
            torch.tensor(digits.data).float() / 16,
            torch.tensor(digits.target),
        )
        self.model = nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 10)
        )
        self.weights = list(self.model.parameters())
        self.optimizer = torch.optim.AdamW(self.weights, lr=0.01)
        self.mean = tutti.Accumulator([weight.detach() for weight in self.weights], "avg")
        self.step = 0

    def train_one_step(self, comm: tutti.Communicator) -> None:
        for number in self.mean.begin(comm, MICRO_BATCHES):
            # The examples and the dropout follow from the micro-batch, and not from the rank.
            torch.manual_seed(self.step * MICRO_BATCHES + number)
            batch = torch.randint(len(self.images), (EXAMPLES,))
            loss = nn.functional.cross_entropy(self.model(self.images[batch]), self.labels[batch])
            self.mean.add(list(torch.autograd.grad(loss, self.weights)))
        for weight, gradient in zip(self.weights, self.mean.allreduce(), strict=True):
            weight.grad = gradient
        self.optimizer.step()
        self.step += 1

    def take_state_of_rank_0(self, comm: tutti.Communicator) -> None:
        """Newcomers have none, and a fault can leave some ranks a step ahead of the others."""
        own = (self.step, self.model.state_dict(), self.optimizer.state_dict())
        self.step, model, optimizer = comm.broadcast_object(own)
        self.model.load_state_dict(model)
        self.optimizer.load_state_dict(optimizer)
        if comm.rank == 0:
            print(f"step {self.step}: {comm.size} ranks", flush=True)


def main() -> None:
    trainer = Trainer()
    comm = tutti.init()  # a replacement waits here for `grow`
    in_step = False
    while not in_step or trainer.step < STEPS:
        try:
            (trainer.train_one_step if in_step else trainer.take_state_of_rank_0)(comm)
            successor = comm.grow()
        except (tutti.PeerLostError, tutti.AbortedError):
            successor = comm.shrink()
        in_step = successor is None
        if successor:
            comm.close()
            comm = successor

    digest = hashlib.sha256(b"".join(w.detach().numpy().tobytes() for w in trainer.weights))
    accuracy = (trainer.model.eval()(trainer.images).argmax(dim=1) == trainer.labels).float().mean()
    print(f"rank {comm.rank}: accuracy {accuracy:.3f}, weights {digest.hexdigest()[:16]}")
    comm.close()


if __name__ == "__main__":
    main()
