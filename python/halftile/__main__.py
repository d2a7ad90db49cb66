"""Starts the `halftile` command, which lies beside the extension module."""

import os
import signal
import sys
from pathlib import Path

from . import _core


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(Path(_core.__file__).with_name("halftile"), ["halftile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
