"""A process group for torchft. Only this module needs that package."""

import functools
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future
from torchft import manager
from torchft.process_group import ProcessGroupWrapper, create_store_client

import tutti
from tutti.torch._bootstrap import group_options
from tutti.torch._reconfigure import ReconfigurableGroup
from tutti.torch._work import NO_TIMEOUT, Finished, Pending, Results

__all__ = ["ProcessGroupTutti"]


class _Deferred(Finished):
    """Work that passes its error to `report`, and does not raise it."""

    def __init__(self, work: Pending, report: Callable[[Exception], None]) -> None:
        super().__init__(work.results)
        self._work, self._report = work, report

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        try:
            self._work.wait(timeout)
        except Exception as error:
            self._report(error)
        return True

    def is_completed(self) -> bool:
        return self._work.is_completed()

    def get_future(self) -> Future[Results]:
        def results(_: object) -> Results:
            self.wait()
            return self.results

        return self._work.get_future().then(results)


class ProcessGroupTutti(ProcessGroupWrapper):
    """Takes the place of torchft's ProcessGroupGloo or ProcessGroupNCCL, for CPU and CUDA tensors.

    `timeout` limits a configuration, and each call's wait for a rank that lives.
    """

    def __init__(self, timeout: timedelta = timedelta(seconds=60)) -> None:
        self._group = ReconfigurableGroup(group_options(dist.HashStore(), 0, 1, "torchft", timeout))
        super().__init__(timeout, self._group)
        self._failure: Exception | None = None  # of the configuration, or deferred since
        self._configurations = 0

    def getBackendName(self) -> str:  # noqa: N802
        return "torchft-tutti"

    def configure(
        self,
        store_addr: str,
        replica_id: str,
        rank: int,
        world_size: int,
        quorum_id: int | None = None,
        group_rank: int | None = None,
        group_world_size: int | None = None,
        global_ranks: list[int] | None = None,
    ) -> None:
        """Fails the work in progress, and joins the ranks that pass this `host:port/prefix`."""
        if not 0 <= rank < world_size:
            raise tutti.ArgumentError(f"rank is {rank}, but world_size is {world_size}")
        if global_ranks and len(global_ranks) != world_size:
            raise tutti.ArgumentError(f"{len(global_ranks)} global ranks name {world_size} ranks")
        self._configurations += 1
        self._failure = None
        try:
            self._group.disconnect()
            self._group._set_group_desc("" if quorum_id is None else f"quorum {quorum_id}")
            store = create_store_client(store_addr, self._timeout)
            options = group_options(store, rank, world_size, "torchft", self._timeout)
            self._group.connect(options, global_ranks or [])
        except Exception as error:
            self._failure = error
            raise

    def allreduce(self, tensors: list[Tensor], opts: Any) -> Finished:
        """The manager learns of a failure from `errored` alone, as with NCCL.

        It asks before each commit. If it learns any earlier, torchft's DDP fails an assertion.
        """
        if sys._getframe(1).f_globals is not vars(manager):
            return super().allreduce(tensors, opts)
        defer = functools.partial(self._defer, self._configurations)
        try:
            work = super().allreduce(tensors, opts)
        except tutti.Error as error:
            defer(error)
            return Finished(tensors)
        return _Deferred(work, defer) if isinstance(work, Pending) else work

    def _defer(self, configuration: int, error: Exception) -> None:
        """A new configuration aborts the last one's work, which must not count against it."""
        if configuration == self._configurations:
            self._failure = self._failure or error

    def _opts_hook(self, opts: Any) -> Any:
        """torchft also takes an operator for the options."""
        if not isinstance(opts, dist.ReduceOp | dist.ReduceOp.RedOpType):
            return opts
        options = dist.AllreduceOptions()
        options.reduceOp = opts
        return options

    def errored(self) -> Exception | None:
        """The error that only a new configuration ends. It waits for the work on the GPU."""
        if self._failure or not self._group.is_connected():
            return self._failure
        try:
            self._group._runner.await_gpu()
            self._group._runner.raise_any_error()
        except tutti.Error as error:
            return error
        return None

    def abort(self, errored: bool = True) -> None:
        """Any thread may call it. It ends the other ranks' waits too."""
        self._group.abort()

    def shutdown(self) -> None:
        """Completes the work in progress and leaves. It can be configured again."""
        self._group.leave()

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._group.set_timeout(timeout)
