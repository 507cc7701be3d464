"""What is known of each bag as a whole, as a checked table in the bags' order."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from mi_prob._support import checks
from mi_prob._support.frames import as_pandas
from mi_prob._support.per_bag import align_by_id, holds_ids
from mi_prob.bags.columns import caution_of_spellings_in, check_names, columns_to_matrix, matrix_to_columns


def _matched_column(column: Any, bags: Any, name: str) -> Any:
    """pandas would join columns by their ids, and put any list beside them in the order that results."""
    has_ids = isinstance(column, Mapping) or (isinstance(column, pd.Series) and holds_ids(column.index))
    return align_by_id(column, bags, f"values of {name}").array if has_ids and bags.has_ids else column


def check_covariates(covariates: Any, bags: Any) -> pd.DataFrame | None:
    if covariates is None:
        return None
    if isinstance(covariates, Mapping):
        covariates = {name: _matched_column(column, bags, name) for name, column in covariates.items()}
    frame, ids = align_by_id(pd.DataFrame(as_pandas(covariates)), bags, "covariates"), bags.ids
    if len(frame) != len(ids):
        raise ValueError(f"Got {len(frame)} rows of covariates for {len(ids)} bags.")
    index = pd.Index(ids, name="bag")
    names = check_names([name if isinstance(name, str) else f"u{name}" for name in frame.columns], frame.shape[1])
    matrix, levels = columns_to_matrix(frame := frame.set_axis(names, axis=1))
    caution_of_spellings_in(frame)
    if cell := checks.first_huge_cell(matrix):
        raise ValueError(checks.huge_message(ids[cell[0]], f"covariate {names[cell[1]]!r}", matrix[cell]))
    return matrix_to_columns(matrix, names, levels).set_axis(index) if names else None
