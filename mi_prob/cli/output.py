"""Tables and JSON for the terminal, and tables in files."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.io.paths import as_path, replacing, writing
from mi_prob.io.table_writer import write_delimited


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


def write_csv(path: str, table: pd.DataFrame) -> str:
    """Returns a line that says so."""
    with writing(as_path(path)) as file:
        write_delimited(table, file, ",")
    return f"Wrote {len(table):,} rows of {preview(table.columns)} to {path}"


def write_figure(path: str, panels: Sequence[Callable[..., Any]], size: tuple[float, float]) -> str:
    """Each function draws on its `ax`, which has this size. Returns a line that says so."""
    from matplotlib.figure import Figure

    figure = Figure((size[0] * len(panels), size[1]), dpi=150, layout="constrained")
    for draw, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        draw(ax=ax)
    with replacing(as_path(path)) as draft:
        figure.savefig(draft)
    return f"Drew {path}"
