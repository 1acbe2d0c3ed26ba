"""An exception class for each status of the library."""

import re
from collections.abc import Iterable, Sequence

_GLOBAL_RANKS = re.compile(r" \(global ranks at fault: (\d+(?:, \d+)*)\)")


class Error(RuntimeError):
    """A failure in Tutti. `ranks` has the ranks at fault, if any are."""

    __module__ = "tutti"

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks: tuple[int, ...] = tuple(ranks)

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "tutti"


class ArgumentError(Error, ValueError):
    """A bad argument or setting. Nothing was sent, and the communicator still works.

    A refused collective counts as a call, so ranks that did make it get a MismatchError.
    """


class MismatchError(Error):
    """The ranks' calls or settings disagree."""


class PeerLostError(Error):
    """A rank died, stopped responding or left too early."""


class TimedOutError(Error):
    """A live rank did not make its call in time."""


class AbortedError(Error):
    """Some rank aborted or shrank the communicator."""


class ResourceError(Error):
    """The operating system refused a resource."""


class DeviceError(Error):
    """The GPU or its driver is missing or failed."""


class UnsupportedError(Error):
    """Valid, but beyond this build or a stated limit. The communicator still works."""


class PickleError(Error):
    """The object of the rank in `ranks` could not be pickled there, or unpickled here.

    No rank is left waiting in the call, and the communicator still works.
    """


_BY_STATUS: dict[int, type[Error]] = {
    2: ArgumentError,
    3: MismatchError,
    4: PeerLostError,
    5: TimedOutError,
    6: AbortedError,
    7: ResourceError,
    8: DeviceError,
    9: UnsupportedError,
}


def from_status(
    status: int, message: str, ranks: bytes, global_ranks: Sequence[int] | None
) -> Error:
    """The extension makes its exceptions with this."""
    error = _BY_STATUS[status](message, memoryview(ranks).cast("i"))
    if global_ranks:
        add_global_ranks(error, global_ranks)
    return error


def add_global_ranks(error: BaseException, global_ranks: Sequence[int]) -> None:
    """Puts the ranks at fault into the text, which is all that passes through PyTorch's futures."""
    if isinstance(error, Error) and error.ranks:
        listed = ", ".join(map(str, sorted(global_ranks[rank] for rank in error.ranks)))
        first, newline, rest = _GLOBAL_RANKS.sub("", str(error)).partition("\n")
        error.args = (f"{first} (global ranks at fault: {listed}){newline}{rest}",)


def global_ranks_in(text: str) -> list[int]:
    found = _GLOBAL_RANKS.search(text)
    return [int(rank) for rank in found[1].split(", ")] if found else []
