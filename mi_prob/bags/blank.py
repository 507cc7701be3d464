"""Refuse a bag of nothing but NaN, of which a model would see the training mean and make a confident prediction."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from mi_prob._support.checks import preview
from mi_prob.bags.stored import StoredRows


class BlankBagsError(ValueError):
    def __init__(self, message: str, positions: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.positions = list(positions)


def refuse_blank(bags: Any, features: Any) -> None:
    """`features` are the bags' instances in a model's columns. Where a bag has several slides, each needs a number."""
    if bags._may_be_blank:
        return
    if isinstance(features, StoredRows):
        starts, is_blank = np.cumsum(features.sizes) - features.sizes, features.blank_files()
    else:
        starts = bags._offsets[:-1]
        if bags.slides is not None:
            starts = np.union1d(starts, 1 + np.flatnonzero(np.diff(bags.slides.codes)))
        is_blank = _blank_runs(features, starts)
    if not is_blank.any():
        return
    owners = np.searchsorted(bags._offsets, starts, side="right") - 1
    slides = [None] * len(starts) if bags.slides is None else bags.slides[starts]
    # A slide's rows need not be adjacent, so it may have several runs.
    runs = list(zip(owners, slides, strict=True))
    filled = {run for run, blank in zip(runs, is_blank, strict=True) if not blank}
    if blanks := [run for run in dict.fromkeys(runs) if run not in filled]:
        positions = [owner for owner, _ in blanks]
        raise BlankBagsError(_message(bags.ids[positions], [slide for _, slide in blanks]), positions)


def allowing_blank(bags: Any) -> Any:
    """The same bags, exempt from the refusal."""
    exempt = copy.copy(bags)
    exempt._may_be_blank = True
    return exempt


def _blank_runs(matrix: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A run's first number clears it, so healthy data costs one value per run."""
    suspects = np.arange(len(starts))
    for column in matrix.T:
        if not len(suspects := suspects[np.isnan(column[starts[suspects]])]):
            break
    is_blank, stops = np.zeros(len(starts), bool), np.append(starts[1:], len(matrix))
    is_blank[suspects] = [np.isnan(matrix[starts[run] : stops[run]]).all() for run in suspects]
    return is_blank


def _message(ids: np.ndarray, slides: list[Any]) -> str:
    if slides[0] is None:
        who = f"Bag {ids[0]} holds" if len(ids) == 1 else f"The bags {preview(ids, 20)} hold"
        remedy = f"leave such bags out, as in bags[bags.ids != {ids.tolist()[0]!r}]"
    else:
        who = f"Slide {slides[0]} of bag {ids[0]} holds"
        who = (
            who if len(ids) == 1 else f"The slides {preview(slides, 20)} of the bags {preview(dict.fromkeys(ids))} hold"
        )
        remedy = "leave such slides out of the table"
    return f"{who} nothing but missing values (NaN), which no model can use. Compute the features again, or {remedy}."
