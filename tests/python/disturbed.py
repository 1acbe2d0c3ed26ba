"""Usage: disturbed.py FOLDER SEED KILLS

Runs examples/elastic.py. At steps that follow from the seed, the job waits until it is whole, and
then a rank is killed up to 5 ms later: rank 0 the first time.
"""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import tutti

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
import elastic

folder, seed, kills = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
whole = tutti.launcher().size
draws = random.Random(seed)
steps = sorted(draws.sample(range(2, elastic.STEPS - 10, 10), kills))
victims = {
    step: (draws.randrange(whole) if index else 0, draws.uniform(0, 0.005))
    for index, step in enumerate(steps)
}
train_one_step = elastic.Trainer.train_one_step


def disturbed_step(trainer, comm):
    # The step before each kill, and the last, are only made by a whole job with no kill pending.
    if trainer.step + 1 in (*steps, elastic.STEPS):
        pending = comm.allreduce(sum(timer.is_alive() for timer in timers))
        if pending or comm.size < whole:
            time.sleep(0.02)
            return
    rank, delay = victims.get(trainer.step, (None, 0))
    # A step may be made again, after a fault.
    if rank == comm.rank and not (mark := folder / str(trainer.step)).exists():
        mark.touch()
        timers.append(threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)))
        timers[-1].start()
    train_one_step(trainer, comm)


timers = []
elastic.Trainer.train_one_step = disturbed_step
elastic.main()
