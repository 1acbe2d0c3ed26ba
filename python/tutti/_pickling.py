"""Objects as bytes.

A rank that cannot pickle its object sends the reason instead, so that nobody waits for it in vain.
A call therefore pickles, communicates, and only then raises.
"""

import pickle
import traceback
from typing import Any

from tutti._errors import PickleError

_FAILED = b"\0"  # no pickle begins with it
_PROTOCOL = 5  # fixed, since the ranks' versions of Python may differ


def _summary(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


class Pickled:
    """What `rank` sends for an object."""

    def __init__(self, value: object, rank: int) -> None:
        self._rank = rank
        self._error: Exception | None = None
        try:
            self.payload = pickle.dumps(value, _PROTOCOL)
        except Exception as error:
            self._error = error
            self.payload = _FAILED + _summary(error).encode(errors="backslashreplace")

    def check(self) -> None:
        """Raises if pickling failed. Call it once the payload has been sent."""
        if self._error is not None:
            raise _not_pickled(self.payload, self._rank) from self._error


def _not_pickled(payload: bytes | memoryview, rank: int) -> PickleError:
    reason = str(payload[1:], errors="replace")
    return PickleError(f"rank {rank} could not pickle its object: {reason}", [rank])


def unpickled(payload: bytes | memoryview, sender: int) -> Any:
    if payload[:1] == _FAILED:
        raise _not_pickled(payload, sender)
    try:
        return pickle.loads(payload)
    except Exception as error:
        message = f"cannot unpickle the object from rank {sender}: {_summary(error)}"
        raise PickleError(message, [sender]) from error
