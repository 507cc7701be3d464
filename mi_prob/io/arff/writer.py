"""Write bags as relational ARFF."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mi_prob.bags import Bags
from mi_prob.bags.columns import matrix_to_columns
from mi_prob.io.arff.reader import unused_name
from mi_prob.io.arff.syntax import IDS_COMMENT

_ESCAPED = str.maketrans({"\\": r"\\", "'": r"\'", '"': r"\"", "%": r"\%", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def format_arff(bags: Bags, labels: dict[str, Any], relation: str, is_numeric: bool) -> Iterator[str]:
    """The lines of a relational file: bag id, covariates, bag, class. Without labels the class is left out."""
    covariates = pd.DataFrame(index=range(len(bags))) if bags.covariates is None else bags.covariates
    taken = {*bags.feature_names, *covariates.columns}
    id_name, bag_name = (unused_name(name, taken) for name in ("bag_id", "bag"))
    ids = [str(name) for name in bags.ids]
    before = [
        pd.Series(pd.Categorical(ids, list(dict.fromkeys(ids))), name=id_name),
        *(covariates[name] for name in covariates),
    ]
    names = [unused_name(name.replace("label", "class"), taken) for name in labels]
    after = [
        pd.Series(np.asarray(y, float) if is_numeric else pd.Categorical(y), name=name)
        for name, y in zip(names, labels.values(), strict=True)
    ]
    features = [column for _, column in matrix_to_columns(bags.instances, bags.feature_names, bags.levels).items()]

    yield f"@relation {_quote(relation)}\n\n"
    yield from map(_declare, before)
    yield f"@attribute {bag_name} relational\n"
    yield from ("  " + _declare(column) for column in features)
    yield f"@end {bag_name}\n"
    yield from map(_declare, after)
    yield "\n@data\n"
    instances = np.array([",".join(cells) for cells in zip(*map(_format_column, features), strict=True)], dtype=object)
    packed = ['"' + "\n".join(rows).translate(_ESCAPED) + '"' for rows in bags.split(instances)]
    instance_ids = None if bags.instance_ids is None else bags.split(bags.instance_ids)
    for position, cells in enumerate(
        zip(*map(_format_column, before), packed, *map(_format_column, after), strict=True)
    ):
        if instance_ids is not None:
            yield IDS_COMMENT + json.dumps(instance_ids[position].tolist(), default=str) + "\n"
        yield ",".join(cells) + "\n"


def _quote(value: Any) -> str:
    text = str(value)
    return text if re.fullmatch(r"[\w.+-]+", text) else f"'{text.translate(_ESCAPED)}'"


def _declare(column: pd.Series) -> str:
    kind = "{" + ",".join(map(_quote, column.cat.categories)) + "}" if column.dtype == "category" else "numeric"
    return f"@attribute {_quote(column.name)} {kind}\n"


def _format_column(column: pd.Series) -> list[str]:
    if column.dtype == "category":
        spelled = [*map(_quote, column.cat.categories), "?"]
        return [spelled[code] for code in column.cat.codes]
    return ["?" if value != value else repr(value).removesuffix(".0") for value in column.tolist()]
