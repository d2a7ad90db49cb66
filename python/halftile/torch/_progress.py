"""One line on standard error that says how far a long job is."""

from __future__ import annotations

import contextlib
import datetime
import sys
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress(activity: str, total: int, visible: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each of the `total` steps."""
    start, done, width = time.monotonic(), 0, 0

    def show() -> None:
        nonlocal width
        line = f"{activity}: {done} of {total}"
        if 0 < done < total:
            line += f", {datetime.timedelta(seconds=round((time.monotonic() - start) * (total - done) / done))} left"
        width = max(width, len(line))
        if visible:
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)

    def advance() -> None:
        nonlocal done
        done += 1
        show()

    show()
    try:
        yield advance
    finally:
        if visible:
            print(file=sys.stderr)
