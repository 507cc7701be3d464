"""Tables and JSON for the terminal."""

import json
from typing import Any

import pandas as pd


def as_table(cells: pd.DataFrame) -> str:
    """Names to the left and figures to the right."""
    rows = [[cells.index.name, *cells.columns], *([str(name), *row] for name, row in cells.iterrows())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(table.reset_index().to_json(orient="records", double_precision=15))


def as_json(facts: dict[str, Any]) -> str:
    return json.dumps(facts, indent=2, default=str)
