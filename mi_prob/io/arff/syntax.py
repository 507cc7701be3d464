"""ARFF's grammar: from lines of text to attributes, and rows of typed values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.bags.from_lists import DENSE_LIMIT_BYTES
from mi_prob.io.arff.dates import DEFAULT_PATTERN, date_parser

# Weka's learners refuse a string attribute inside a bag, so instance ids travel in a comment above their bag.
IDS_COMMENT = "% instance ids: "

_QUOTED = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_TOKEN = re.compile(rf"""{_QUOTED}|%.*|[{{}}]|[^\s,{{}}'"%][^\s,{{}}%]*|['"]""")
_NEEDS_TOKENISER = re.compile(r"""['"%{}\s]|,,|^,|,$""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}

Lines = Iterator[tuple[int, str]]
# A token for each attribute, or in a sparse row for some of their positions.
Row = list[str] | dict[int, str]


@dataclass
class Attribute:
    name: str
    kind: str
    levels: list[str] = field(default_factory=list)
    members: list[Attribute] = field(default_factory=list)
    date_pattern: str = DEFAULT_PATTERN


class Contents(NamedTuple):
    """The tables have a column per attribute, and the lines' numbers as their index."""

    attributes: list[Attribute]
    outer: pd.DataFrame
    inner: pd.DataFrame | None
    sizes: list[int]
    instance_ids: list[list[Any]]


def parse(file: Iterable[str]) -> Contents:
    attributes, lines = _read_header((number, line.strip()) for number, line in enumerate(file, 1) if line.strip())
    places = [place for place, attribute in enumerate(attributes) if attribute.kind == "relational"]
    members = attributes[places[0]].members if places else []
    if len(places) > 1 or any(member.kind == "relational" for member in members):
        raise ValueError("The file has several relational attributes; only one, the bag, can be read.")
    numbers, rows, bags, instance_ids = [], [], [], []
    for number, line in lines:
        if line.startswith(IDS_COMMENT + "["):
            instance_ids.append(json.loads(line.removeprefix(IDS_COMMENT)))
        if (row := _row(line, number, len(attributes), "The row")) is not None:
            numbers.append(number)
            rows.append(row)
            bags += [_bag(row, place, len(members), number) for place in places]
    if not rows:
        raise ValueError("The file has no rows after @data.")
    outer = _table(attributes, rows, np.array(numbers))
    if not places:
        return Contents(attributes, outer, None, [1] * len(rows), [])
    sizes = list(map(len, bags))
    inner = _table(members, list(chain.from_iterable(bags)), np.repeat(numbers, sizes))
    return Contents(attributes, outer, inner, sizes, instance_ids)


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


def _read_header(lines: Lines) -> tuple[list[Attribute], Lines]:
    """Also returns the lines of data, which begin with whatever follows @data on its own line."""
    scopes: list[list[Attribute]] = [[]]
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
            return scopes[0], chain([(number, line[len(keyword) :].strip())], lines)
        elif keyword != "@relation":
            expected = "@attribute or @end" if len(scopes) > 1 else "@relation, @attribute or @data"
            raise ValueError(f"Line {number} starts with {tokens[0][:40]!r}, where ARFF needs {expected}.")
    raise ValueError("The file has no @data line.")


def _read_attribute(tokens: list[str], number: int) -> Attribute:
    if len(tokens) < 3:
        raise ValueError(f"Line {number} needs a name and a type after @attribute.")
    name, kind = _unquote(tokens[1]), tokens[2].lower()
    rest = _without_weight(tokens[3:], f"Line {number} gives attribute {name!r}")
    if kind == "{" and rest[-1:] == ["}"]:
        return Attribute(name, "nominal", list(dict.fromkeys(map(_unquote, rest[:-1]))))
    if kind in ("numeric", "real", "integer"):
        return Attribute(name, "numeric")
    if kind == "date" and rest:
        return Attribute(name, kind, date_pattern=_unquote(rest[0]))
    if kind in ("string", "date", "relational"):
        return Attribute(name, kind)
    raise ValueError(f"Line {number} gives attribute {name!r} the type {tokens[2]!r}, which is unknown or not closed.")


def _without_weight(tokens: list[str], subject: str) -> list[str]:
    if tokens[-3:-2] != ["{"] or tokens[-1] != "}":
        return tokens
    if pd.to_numeric(_unquote(tokens[-2]), errors="coerce") != 1:
        raise ValueError(
            f"{subject} the ARFF weight {{{tokens[-2]}}}. Weights in files are not supported: "
            "remove them, and give bag weights to fit() as sample_weight."
        )
    return tokens[:-3]


def _row(text: str, number: int, width: int, what: str) -> Row | None:
    if not (tokens := _tokens(text, number)):
        return None
    tokens = _without_weight(tokens, f"Line {number} has")
    if tokens[:1] != ["{"]:
        if len(tokens) != width:
            raise ValueError(f"{what} in line {number} has {len(tokens)} values, but {width} attributes are declared.")
        return tokens
    places = [int(token) if token.isdecimal() else width for token in tokens[1:-1:2]]
    if tokens[-1] != "}" or len(tokens) % 2 or len(set(places)) < len(places) or max(places, default=0) >= width:
        raise ValueError(
            f"{what} in line {number} is sparse, so it needs {{position value, ...}} with distinct positions from 0 to "
            f"{width - 1}."
        )
    return dict(zip(places, tokens[2:-1:2], strict=True))


def _bag(row: Row, place: int, width: int, number: int) -> list[Row]:
    text, name = (row.get(each, "?") if isinstance(row, dict) else row[each] for each in (place, 0))
    parts = [] if text == "?" else _unquote(text).split("\n")
    instances = [_row(part.strip(), number, width, "An instance") for part in parts]
    if not (bag := [instance for instance in instances if instance is not None]):
        raise ValueError(f"Bag {_unquote(name) if place else '?'} in line {number} is empty.")
    return bag


def _table(attributes: list[Attribute], rows: list[Row], numbers: np.ndarray) -> pd.DataFrame:
    """Without the relational attribute."""
    if (size := 8 * len(rows) * len(attributes)) > DENSE_LIMIT_BYTES and any(isinstance(row, dict) for row in rows):
        raise ValueError(
            f"Bags are stored dense, and these sparse rows would need {size / 2**30:,.1f} GiB. Reduce the features "
            "first, for example with Weka's attribute selection."
        )
    dense = (row if isinstance(row, list) else map(row.get, range(len(attributes))) for row in rows)
    pairs = [pair for pair in zip(attributes, zip(*dense, strict=True), strict=True) if pair[0].kind != "relational"]
    table = pd.DataFrame({place: _column(*pair, numbers) for place, pair in enumerate(pairs)}, index=range(len(rows)))
    return table.set_axis([pair[0].name for pair in pairs], axis=1).set_axis(pd.Index(numbers, name="line"))


def _column(attribute: Attribute, tokens: tuple[str | None, ...], numbers: np.ndarray) -> Any:
    """None is a value that a sparse row leaves out: 0, or the first level. Text that is left out is missing."""
    convert, wanted, left_out, missing = _meaning_of(attribute)
    meaning: dict[str | None, Any] = {None: left_out, "?": missing}
    for token in dict.fromkeys(tokens):
        try:
            if token is not None and token != "?":
                meaning[token] = convert(_unquote(token))
        except (ValueError, KeyError):
            raise ValueError(
                f"Attribute {attribute.name!r} holds {_unquote(str(token))!r} in line {numbers[tokens.index(token)]}, "
                f"which is not {wanted}."
            ) from None
    values = [meaning[token] for token in tokens]
    return pd.Categorical.from_codes(values, attribute.levels) if attribute.kind == "nominal" else pd.Series(values)


def _meaning_of(attribute: Attribute) -> tuple[Any, str, Any, Any]:
    """How to convert a value, what it must be, and what stands for one that is left out and for one that is missing."""
    match attribute.kind:
        case "nominal":
            codes = {level: code for code, level in enumerate(attribute.levels)}
            return codes.__getitem__, f"among its levels {preview(codes)}", 0 if codes else -1, -1
        case "numeric":
            return lambda text: float(text or "nan"), "a number", 0.0, np.nan
        case "date":
            return date_parser(attribute.date_pattern), f"a date of the form {attribute.date_pattern}", 0.0, np.nan
    return str, "text", None, None
