"""ARFF's dates, whose formats are Java's. Like Weka, it reads one as the milliseconds since 1970."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

DEFAULT_PATTERN = "yyyy-MM-dd'T'HH:mm:ss"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DIRECTIVES = {
    **{"yyyy": "%Y", "y": "%Y", "yy": "%y", "M": "%m", "MM": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d", "dd": "%d"},
    **{"H": "%H", "HH": "%H", "h": "%I", "hh": "%I", "a": "%p", "m": "%M", "mm": "%M", "s": "%S", "ss": "%S"},
    **{"SSS": "%f", "D": "%j", "DDD": "%j", "E": "%a", "EEE": "%a", "EEEE": "%A", "Z": "%z", "X": "%z", "XXX": "%z"},
}


def date_parser(pattern: str) -> Callable[[str], float]:
    """A time without a zone is in UTC, so that a file means the same everywhere."""

    def translate(match: re.Match[str]) -> str:
        if match[1] is not None:
            return match[1] or "'"
        if match[0] not in _DIRECTIVES:
            raise ValueError(f"The date format {pattern!r} has the field {match[0]!r}, which is not supported.")
        return _DIRECTIVES[match[0]]

    directives = re.sub(r"'([^']*)'|([A-Za-z])\2*", translate, pattern)

    def milliseconds(text: str) -> float:
        if pattern == DEFAULT_PATTERN:
            text = text.removesuffix("Z")
        if "%f" in directives:  # Java reads a number of milliseconds, and Python a fraction of a second.
            text = re.sub(r"(?<=:\d\d[.,])\d+", lambda match: match[0].zfill(3), text)
        time = datetime.strptime(text, directives)
        return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) / timedelta(milliseconds=1)

    return milliseconds
