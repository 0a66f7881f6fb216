"""What the package tells its user besides results: warnings, progress, and missing extras."""

import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack
from typing import Any

SECONDS_BEFORE_PROGRESS = 2


def warn(text: str) -> None:
    """Give a warning that points at the first caller outside the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    ours = list(takewhile(lambda module: module.startswith("fsdr_gpu."), modules))
    warnings.warn(text, UserWarning, stacklevel=len(ours) + 1)


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Add the install command to an `ImportError` from the enclosed imports."""
    try:
        yield
    except ImportError as error:
        msg = f'{feature} needs an extra: pip install "fsdr-gpu[{extra}]". ({error})'
        raise ImportError(msg) from error


class Progress:
    """Counts the rows that threads finish. On a terminal, it shows a bar once the work is slow.

    tqdm's own `delay` is not used, since making a bar starts a thread even if it never shows.
    """

    def __init__(self, title: str, n_rows: int) -> None:
        self._title, self._n_rows, self._n_done = title, n_rows, 0
        self._start, self._lock = time.monotonic(), threading.Lock()
        self._bar: Any = None

    def advance(self, n_rows: int) -> None:
        """Count `n_rows` more as done."""
        # `sys.stderr` may be None, as under pythonw, or a logger's wrapper that can only write.
        is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
        with self._lock:
            self._n_done += n_rows
            if self._bar is not None:
                self._bar.update(n_rows)
            elif is_terminal and time.monotonic() - self._start >= SECONDS_BEFORE_PROGRESS:
                from tqdm import tqdm

                self._bar = tqdm(
                    desc=self._title,
                    total=self._n_rows,
                    initial=self._n_done,
                    unit="row",
                    leave=False,
                )

    def close(self) -> None:
        """Remove the bar."""
        if self._bar is not None:
            self._bar.close()
