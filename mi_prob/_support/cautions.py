"""Warnings about the user's data."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType

_GO_BETWEENS = ("mi_prob", "sklearn", "joblib")
_IS_RESAMPLING = ContextVar("is_resampling", default=False)

ONE_AT_A_TIME = threading.RLock()
"""Around a passing change to the whole process, such as its warning filters. Threads would restore each other's."""


def caution(message: str) -> None:
    """A `UserWarning` at the user's own line, so that Python shows it once and not for every fold."""
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


@contextmanager
def resampling() -> Iterator[None]:
    """Around work on parts of one data set, where a part is expected to lack something that another has."""
    token = _IS_RESAMPLING.set(True)
    try:
        yield
    finally:
        _IS_RESAMPLING.reset(token)


def is_resampling() -> bool:
    return _IS_RESAMPLING.get()


def already_checked() -> AbstractContextManager[None]:
    """Around further predictions for bags whose warnings have been given. They are as silent as a fold's."""
    return resampling()
