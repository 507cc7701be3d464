"""Say on standard error how long work is getting on: in one line of a terminal, or a line at a time in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mi_prob._support.progress import WATCHER, Report, silent

# Seconds between updates. Shorter work says nothing.
_IN_A_TERMINAL, _IN_A_LOG = 2.0, 10.0


class _Watcher:
    """It follows the outermost job, whose share stands for any inside it."""

    def __init__(self) -> None:
        self.title: str | None = None
        self.done = 0.0

    @contextmanager
    def __call__(self, title: str) -> Iterator[Report]:
        if self.title is not None:
            yield silent
            return
        self.title, self.done = title, 0.0
        try:
            yield self._advance
        finally:
            self.title, self.done = None, 0.0

    def _advance(self, share: float) -> None:
        self.done += share

    def speak_until(self, ended: threading.Event) -> None:
        """In a thread, since one step of a job may take minutes."""
        started, in_terminal = time.monotonic(), sys.stderr.isatty()
        while not ended.wait(_IN_A_TERMINAL if in_terminal else _IN_A_LOG):
            share = f", {min(self.done, 0.99):.0%} done" if self.done > 0 else ""
            line = f"mi-prob: {self.title or 'working'}{share} ({time.monotonic() - started:.0f} s)"
            print(line, end="\033[K\r" if in_terminal else "\n", file=sys.stderr, flush=True)
        clear_line()


def clear_line() -> None:
    if sys.stderr.isatty():
        print("\033[K", end="", file=sys.stderr, flush=True)


@contextmanager
def showing_progress(quiet: bool) -> Iterator[None]:
    watcher, ended = _Watcher(), threading.Event()
    speaker, token = threading.Thread(target=watcher.speak_until, args=[ended], daemon=True), WATCHER.set(watcher)
    if not quiet:
        speaker.start()
    try:
        yield
    finally:
        WATCHER.reset(token)
        ended.set()
        if not quiet:
            speaker.join()
