"""The `tutti` command: executes the binary that the package includes."""

import os
import signal
import sys
from pathlib import Path

from tutti import _core


def main() -> None:
    # Python ignores these, which the ranks would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(_core.__file__).parent / "bin" / "tutti", ["tutti", *sys.argv[1:]])


if __name__ == "__main__":
    main()
