"""Starts the `halftile` command, which lies beside the extension module. Only `quantize` is written in Python."""

import os
import signal
import sys
from pathlib import Path

from . import _core


def main() -> None:
    program = Path(_core.__file__).with_name("halftile")
    if sys.argv[1:2] == ["quantize"]:
        from . import _command

        sys.exit(_command.main(program, sys.argv[2:]))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that.
    os.execv(program, ["halftile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
