"""A timer that wakes a thread, and that another can start and stop without waking it."""

import ctypes
import os
import struct
import time

_SETTING = struct.Struct("4l")  # an itimerspec

# Python has these only from 3.13. They do not block, so PyDLL may keep the GIL.
_libc = ctypes.PyDLL(None, use_errno=True)


class Timer:
    def __init__(self) -> None:
        self._descriptor = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._descriptor < 0:
            number = ctypes.get_errno()
            raise OSError(number, f"tutti cannot create a timer: {os.strerror(number)}")

    def start(self, nanoseconds: int) -> None:
        """From 1 to under a second. It replaces the earlier setting, expired or not."""
        _libc.timerfd_settime(self._descriptor, 0, _SETTING.pack(0, 0, 0, nanoseconds), None)

    def stop(self) -> None:
        self.start(0)

    def wait(self) -> None:
        os.read(self._descriptor, 8)

    def close(self) -> None:
        os.close(self._descriptor)
