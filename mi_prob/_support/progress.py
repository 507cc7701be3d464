"""Progress of long jobs. A job calls its `Report` with each further share of the work that is done."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from html import escape
from typing import Any

Report = Callable[[float], Any]

WATCHER: ContextVar[Callable[[str], AbstractContextManager[Report]] | None] = ContextVar("watcher", default=None)
"""The command sets this, to show every job in its own way."""


def silent(share: float) -> None:
    """Report to nobody."""


def part_of(report: Report, share: float) -> Report:
    """Progress on a step that is `share` of the whole."""
    return lambda done: report(done * share)


def watched(title: str) -> AbstractContextManager[Report]:
    """For a job that has no bar of its own."""
    return watcher(title) if (watcher := WATCHER.get()) else nullcontext(silent)


@contextmanager
def progress_bar(title: str, shown: bool | None) -> Iterator[Report]:
    """With `shown=None`, the bar appears in a terminal or a notebook only."""
    in_notebook = "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    if (in_notebook or WATCHER.get()) and shown is not False:
        with (WATCHER.get() or _in_notebook)(title) as report:
            yield report
        return
    from tqdm import tqdm  # The command's help does not wait for it.

    shown = sys.stderr.isatty() if shown is None else shown
    # The total is a little over 1, since shares add up with rounding.
    with tqdm(total=1 + 1e-9, desc=title, disable=not shown, leave=False, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        yield bar.update


@contextmanager
def _in_notebook(title: str) -> Iterator[Report]:
    """tqdm's text would stay behind in the cell as if it were a warning, and its widget needs a further package."""
    from IPython.display import DisplayHandle

    def bar(share: float) -> dict[str, str]:
        return {"text/html": f'{escape(title)} <progress value="{share:.2f}"></progress>'}

    handle, done = DisplayHandle(), 0.0

    def report(share: float) -> None:
        nonlocal done
        done += share
        if int(done * 50) > int((done - share) * 50):
            handle.update(bar(done), raw=True)

    handle.display(bar(0), raw=True)
    try:
        yield report
    finally:
        handle.update({"text/html": "", "text/plain": ""}, raw=True)
