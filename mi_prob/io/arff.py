"""Read Weka's ARFF: relational files, where each row holds a whole bag, and flat ones with a row per instance."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags import Bags
from mi_prob.io.cells import as_labels
from mi_prob.io.frames import assign_roles, group_rows

# Weka's learners refuse a string attribute inside a bag, so instance ids travel in a comment above their bag.
IDS_COMMENT = "% instance ids: "
_IDS_COLUMN = "(instance ids)"

_QUOTED = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|[{{}}]|[^\s,{{}}'"%][^\s,{{}}%]*|['"]""")
_NEEDS_TOKENISER = re.compile(r"""['"%{}\s]|,,|^,|,$""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


@dataclass
class _Attribute:
    name: str
    kind: str
    levels: list[str] = field(default_factory=list)
    members: list[_Attribute] = field(default_factory=list)


def read_arff(file: Iterable[str], columns: dict[str, Any]) -> tuple[Bags, np.ndarray | None]:
    lines = ((number, line.strip()) for number, line in enumerate(file, start=1) if line.strip())
    attributes = _read_header(lines)
    relational = [attribute for attribute in attributes if attribute.kind == "relational"]
    if len(relational) > 1 or any(member.kind == "relational" for bag in relational for member in bag.members):
        raise ValueError("The file has several relational attributes; only one, the bag, can be read.")
    outer = [attribute for attribute in attributes if attribute.kind != "relational"]
    inner = relational[0].members if relational else []
    bag_position = attributes.index(relational[0]) if relational else None
    numbers, outer_rows, bags, instance_ids = _read_rows(lines, len(attributes), bag_position, len(inner))
    sizes = [len(bag) for bag in bags] if relational else [1] * len(numbers)
    bag_of_row = np.repeat(np.arange(len(numbers)), sizes)
    table = _typed_table(outer, outer_rows, numbers).iloc[bag_of_row]
    if relational:
        instances = _typed_table(inner, [row for bag in bags for row in bag], np.repeat(numbers, sizes))
        before, after = table.iloc[:, :bag_position], table.iloc[:, bag_position:]
        table = pd.concat([before, instances, after], axis=1)
        if bag_position == 0:
            table.insert(0, relational[0].name, bag_of_row)
        if list(map(len, instance_ids)) == sizes and columns["instance_id"] is None:
            table.insert(1, _IDS_COLUMN, [name for bag in instance_ids for name in bag])
            columns = {**columns, "instance_id": _IDS_COLUMN}
        columns = _relational_defaults(attributes, columns)
    elif columns["bag"] is None:
        raise ValueError("The file has no relational attribute. If each row is an instance, name its bag with bag=.")
    roles = assign_roles(list(table.columns), **columns)
    if roles.label is not None and table[roles.label].dtype.kind != "f":
        table[roles.label] = as_labels(table[roles.label].astype("string"))
    if table[roles.bag].dtype.kind == "f":
        table[roles.bag] = table[roles.bag].convert_dtypes()
    if not relational:
        return group_rows(table, roles)
    return group_rows(table, roles.with_covariates({attribute.name for attribute in outer}), bag_of_row)


def _relational_defaults(attributes: list[_Attribute], columns: dict[str, Any]) -> dict[str, Any]:
    """Weka's layout: the bag id first and the class last."""
    given = [wanted for option, wanted in columns.items() if option != "instance_labels"]
    named = [name for wanted in given for name in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    last = attributes[-1]
    defaults = {
        "bag": attributes[0].name,
        "label": None if last.kind == "relational" or last.name in named or -1 in named or "-1" in named else last.name,
    }
    return {**columns, **{option: name for option, name in defaults.items() if columns[option] is None}}


def _tokens(text: str, number: int) -> list[str]:
    if text and not _NEEDS_TOKENISER.search(text):
        return text.split(",")
    tokens = [token for token in _TOKEN.findall(text) if token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise ValueError(f"Line {number} opens a quotation that it does not close.")
    return tokens


def _unquote(token: str) -> str:
    if token[0] not in "'\"":
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _read_header(lines: Iterator[tuple[int, str]]) -> list[_Attribute]:
    scopes: list[list[_Attribute]] = [[]]
    for number, line in lines:
        tokens = _tokens(line, number)
        keyword = tokens[0].lower() if tokens else "@relation"
        if keyword == "@attribute":
            attribute = _read_attribute(tokens, number)
            scopes[-1].append(attribute)
            if attribute.kind == "relational":
                scopes.append(attribute.members)
        elif keyword == "@end" and len(scopes) > 1 and scopes[-1]:
            scopes.pop()
        elif keyword == "@data" and len(scopes) == 1 and scopes[0]:
            return scopes[0]
        elif keyword != "@relation":
            expected = "@attribute or @end" if len(scopes) > 1 else "@relation, @attribute or @data"
            raise ValueError(f"Line {number} starts with {tokens[0][:40]!r}, where ARFF needs {expected}.")
    raise ValueError("The file has no @data line.")


def _read_attribute(tokens: list[str], number: int) -> _Attribute:
    if len(tokens) < 3:
        raise ValueError(f"Line {number} needs a name and a type after @attribute.")
    name, kind, rest = _unquote(tokens[1]), tokens[2].lower(), tokens[3:]
    if kind == "{" and rest[-1:] == ["}"]:
        return _Attribute(name, "nominal", list(dict.fromkeys(map(_unquote, rest[:-1]))))
    if "{" in rest:
        raise ValueError(f"Line {number} gives attribute {name!r} a weight, and attribute weights are not supported.")
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, "numeric")
    if kind in ("string", "date", "relational"):
        return _Attribute(name, kind)
    raise ValueError(f"Line {number} gives attribute {name!r} the type {tokens[2]!r}, which is unknown or not closed.")


def _read_rows(
    lines: Iterator[tuple[int, str]], width: int, bag_position: int | None, bag_width: int
) -> tuple[list[int], list[list[str]], list[list[list[str]]], list[list[Any]]]:
    """Per row: its line, its values, the rows of its bag; and the instance ids that comments gave."""
    numbers, rows, bags, instance_ids = [], [], [], []
    for number, line in lines:
        if line.startswith(IDS_COMMENT + "["):
            instance_ids.append(json.loads(line.removeprefix(IDS_COMMENT)))
        if not (values := _values(line, number, width, "The row")):
            continue
        if bag_position is not None:
            text = values.pop(bag_position)
            parts = [] if text == "?" else _unquote(text).split("\n")
            bag = [_values(part.strip(), number, bag_width, "An instance") for part in parts]
            bags.append([instance for instance in bag if instance])
            if not bags[-1]:
                raise ValueError(f"Bag {_unquote((values or [''])[0] or '?')} in line {number} is empty.")
        numbers.append(number)
        rows.append(values)
    if not rows:
        raise ValueError("The file has no rows after @data.")
    return numbers, rows, bags, instance_ids


def _values(text: str, number: int, width: int, what: str) -> list[str]:
    values = _tokens(text, number)
    if values[:1] == ["{"]:
        raise ValueError(
            f"Line {number} is a sparse ARFF row, which is not supported; Weka's SparseToNonSparse converts it."
        )
    if values[-3:-2] == ["{"] and values[-1] == "}":
        if values[-2] not in ("1", "1.0"):
            raise ValueError(
                f"Line {number} has the ARFF weight {{{values[-2]}}}. Weights in files are not supported: "
                "remove them, and give bag weights to fit() as sample_weight."
            )
        values = values[:-3]
    if values and len(values) != width:
        raise ValueError(f"{what} in line {number} has {len(values)} values, but {width} attributes are declared.")
    return values


def _typed_table(attributes: list[_Attribute], rows: list[list[str]], numbers: Any) -> pd.DataFrame:
    columns = [
        _typed_column(attribute, tokens, numbers)
        for attribute, tokens in zip(attributes, zip(*rows, strict=True), strict=True)
    ]
    table = pd.DataFrame(dict(enumerate(columns)), index=range(len(rows)))
    return table.set_axis([attribute.name for attribute in attributes], axis=1).set_axis(pd.Index(numbers, name="line"))


def _typed_column(attribute: _Attribute, tokens: tuple[str, ...], numbers: Any) -> Any:
    meaning: dict[str, Any] = {}
    levels = set(attribute.levels)
    for token in dict.fromkeys(tokens):
        value = None if token == "?" else _unquote(token)
        try:
            if attribute.kind == "nominal" and value is not None and value not in levels:
                raise ValueError(value)
            meaning[token] = float(value or "nan") if attribute.kind == "numeric" else value
        except ValueError:
            wanted = "a number" if attribute.kind == "numeric" else f"among its levels {preview(attribute.levels)}"
            line = numbers[tokens.index(token)]
            raise ValueError(
                f"Attribute {attribute.name!r} holds {value!r} in line {line}, which is not {wanted}."
            ) from None
    values = [meaning[token] for token in tokens]
    return pd.Categorical(values, attribute.levels) if attribute.kind == "nominal" else pd.Series(values)
