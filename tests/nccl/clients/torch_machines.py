"""PyTorch's ways to train across machines, which launch.py's --machines plays and verifies."""

import torch
import torch.distributed as dist
import transformer
from scenarios import RANK, RANKS, check_is_tuttis, run
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch_training import DEVICE, compare, ddp, fsdp2, summed, train

MICROBATCHES = 4  # 1F1B needs one for each stage


def start():
    torch.set_num_threads(1)
    torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl", device_id=DEVICE)
    assert summed(torch.ones(1, device=DEVICE)).item() == RANKS
    check_is_tuttis(dist.group.WORLD._get_backend(DEVICE)._comm_ptr())
    return f"PyTorch {torch.__version__}"


def own_stage(model):
    """An equal share of the blocks. The first stage has the embedding too, the last the head."""
    cuts = [1 + rank * transformer.LAYERS // RANKS for rank in range(1, RANKS)]
    bounds = [0, *cuts, len(model)]
    return model[bounds[RANK] : bounds[RANK + 1]]


class StageTrainer(transformer.Trainer):
    def __init__(self, stage):
        super().__init__(stage)
        self.schedule = Schedule1F1B(
            PipelineStage(stage, RANK, RANKS, DEVICE), MICROBATCHES, loss_fn=transformer.loss_of
        )

    def step(self):
        """Returns 0 on all but the last rank."""
        # A stage refuses strides other than those that it inferred.
        inputs, targets = (tensor.contiguous() for tensor in self.next_batch())
        losses = []
        self.optimizer.zero_grad()
        if RANK == 0:
            self.schedule.step(inputs)
        elif RANK == RANKS - 1:
            self.schedule.step(target=targets, losses=losses)
        else:
            self.schedule.step()
        self.optimizer.step()
        return torch.stack(losses).detach().mean() if losses else torch.zeros((), device=DEVICE)


def pipeline():
    trainer = StageTrainer(own_stage(transformer.make_model(DEVICE, torch.float32)))
    return compare(summed(train(trainer)), torch.float32)


def finish():
    dist.destroy_process_group()


run(start, ddp, fsdp2, pipeline, finish)
