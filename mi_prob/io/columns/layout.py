"""How a table is laid out in its file."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from mi_prob._support.checks import check_count, preview
from mi_prob.io.columns.numbers import OTHER_MARK, Marks


@dataclass(frozen=True)
class Layout:
    """The options of `read_bags` that may differ between a file of instances and its table of labels."""

    header: bool
    sep: str | None
    decimal: str | None
    thousands: str | None
    encoding: str
    skip_rows: int
    sheet: str | int | None

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool):
            raise ValueError(
                f"header must be True or False; got {self.header!r}. For a header further down, use skip_rows=."
            )
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"There is no encoding {self.encoding!r}.") from None
        check_count(self.skip_rows, "skip_rows", least=0)
        if self.decimal not in (None, *OTHER_MARK):
            raise ValueError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        if self.thousands not in (None, " ", "'", *(OTHER_MARK.keys() - {self.decimal})):
            raise ValueError(f"thousands must be ',' or '.', and differ from decimal; got {self.thousands!r}.")
        if self.sep is not None and len(self.sep) != 1:
            raise ValueError(f"sep must be one character; got {self.sep!r}.")

    @property
    def marks(self) -> Marks:
        if self.thousands in OTHER_MARK:
            return Marks(OTHER_MARK[self.thousands], self.thousands)
        return Marks(self.decimal)

    def of_labels(self, changes: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(self)]
        if not isinstance(changes, Mapping) or changes.keys() - known:
            raise ValueError(f"labels_options= takes values for any of {preview(known)}; got {changes!r}.")
        return replace(self, **changes)
