"""k-means on scikit-learn's 1,797 handwritten digits, of which each rank holds a share.

tutti run -n 4 python examples/kmeans.py
"""

import numpy as np
from sklearn.datasets import load_digits

import tutti

CLUSTERS = 10


def main() -> None:
    with tutti.init() as comm:
        points = np.array_split(load_digits().data, comm.size)[comm.rank]
        centres = comm.broadcast(points[:CLUSTERS])
        for step in range(1, 300):
            distances = np.square(points[:, None] - centres).sum(axis=2)
            members = np.eye(CLUSTERS)[distances.argmin(axis=1)]
            with tutti.group():  # the three travel as one
                sums = comm.allreduce(members.T @ points)
                counts = comm.allreduce(members.sum(axis=0))
                inertia = comm.allreduce(distances.min(axis=1).sum())
            moved = np.where(counts[:, None] > 0, sums / counts.clip(1)[:, None], centres)
            # All ranks have the same bits, so all stop at the same step.
            if np.array_equal(moved, centres):
                if comm.rank == 0:
                    print(f"{comm.size} ranks, {step} steps: inertia {inertia:.3f}")
                break
            centres = moved


if __name__ == "__main__":
    main()
