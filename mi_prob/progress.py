"""Progress of long jobs. A job calls its `Report` with each further share of the work that is done."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

Report = Callable[[float], Any]


def silent(share: float) -> None:
    """Report to nobody."""


def part_of(report: Report, share: float) -> Report:
    """Progress on a step that is `share` of the whole."""
    return lambda done: report(done * share)


@contextmanager
def progress_bar(title: str, shown: bool | None) -> Iterator[Report]:
    """With `shown=None`, the bar appears in a terminal or a notebook only."""
    shown = (sys.stderr.isatty() or "ipykernel" in sys.modules) if shown is None else shown
    # The total is a little over 1, since shares add up with rounding.
    with tqdm(total=1 + 1e-9, desc=title, disable=not shown, leave=False, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        yield bar.update
