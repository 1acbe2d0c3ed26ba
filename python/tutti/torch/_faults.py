"""The ranks at fault, for errors that have lost their class on the way through PyTorch."""

import torch.distributed as dist

import tutti
from tutti._errors import global_ranks_in
from tutti.torch._bootstrap import backend_of


def _in_exception(error: BaseException | None) -> list[int]:
    seen = set()
    while error is not None and id(error) not in seen:
        if ranks := global_ranks_in(str(error)):
            return ranks
        seen.add(id(error))
        error = error.__cause__
    return []


def faulty_ranks(source: BaseException | dist.ProcessGroup | None = None) -> list[int]:
    """The global ranks at fault in an exception, or in a group's error. There may be none.

    The exception may have come through DDP or a future, or be raised `from` one that has. Without
    an argument, the default group is asked.
    """
    if isinstance(source, BaseException):
        return _in_exception(source)
    runner = backend_of(source)._runner
    runner.check_usable()
    try:
        runner.raise_any_error()
    except tutti.Error as error:
        return _in_exception(error)
    return []
