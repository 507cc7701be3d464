"""A cohort's covariates, and the terms by which they might act on the labels and on the bags."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

# A numeric covariate with so few values, each in several bags, may well be a batch's number.
_MOST_LEVELS, _BAGS_PER_LEVEL = 12, 4
_ROWS_PER_CURVE, _MOST_WAVES = 10, 12
_FEWEST_KNOTS, _MOST_KNOTS, _BAGS_PER_KNOT = 4, 100, 3
_BAGS_PER_EFFECT = 2.5
_MOST_IN_PAIRS, _MOST_IN_THREES = 12, 6
_WIDEST_TERM, _MOST_CELLS = 200, 2**23


class Covariates(NamedTuple):
    numbers: np.ndarray
    """Standardised, and 0 where missing."""
    levels: np.ndarray
    """The codes of each nominal covariate, and of whether each numeric one is missing."""
    sizes: np.ndarray
    """Logarithms of such numbers as a bag's exposure. They get no term unless they prove to matter."""

    @classmethod
    def of(cls, table: pd.DataFrame, sizes: Sequence[np.ndarray] = ()) -> Covariates:
        numbers = []
        levels = []
        for _, column in table.items():
            few = column.nunique() <= min(_MOST_LEVELS, len(column) / _BAGS_PER_LEVEL)
            if few or column.dtype.kind not in "iuf" or column.nunique() <= 2 or _counts_batches(column):
                levels.append(pd.factorize(column, use_na_sentinel=False)[0])
            else:
                column = column.astype(float)
                numbers.append(((column - column.mean()) / column.std()).fillna(0).to_numpy())
                levels.append(column.isna().to_numpy(int))
        levels = [codes for codes in levels if np.ptp(codes)]
        logs = [_standardised(own) for own in map(np.log, sizes) if np.ptp(own) > 1e-9]
        shape = (-1, len(table))
        return cls(np.reshape(numbers, shape).T, np.array(levels, int).reshape(shape).T, np.reshape(logs, shape).T)

    def usual_terms(self, n_rows: int) -> np.ndarray:
        """Indicators and straight lines, and curves in each number's ranks as far as that many rows can afford them."""
        terms = [self.numbers, *map(indicators, self.levels.T)]
        if self.numbers.size and n_rows >= _ROWS_PER_CURVE * (self.numbers.shape[1] + 1):
            count = int(np.cbrt(n_rows / self.numbers.shape[1])) - 1
            terms += [np.c_[normal_scores(own), _waves(own, count)] for own in self.numbers.T]
        return np.hstack(terms)

    def further_terms(self, labels: np.ndarray, summary: np.ndarray) -> list[np.ndarray]:
        """Candidates, each of one or more columns. `summary` is a column that sums up the bags' instances."""
        responses = np.c_[labels, summary]
        numbers = [*self.numbers.T, *self.sizes.T]
        nominal = [indicators(codes) for codes in self.levels.T if codes.max() < _WIDEST_TERM]
        curved = numbers + _sums_of_effects([*numbers, *nominal], labels, summary)
        affordable = _MOST_CELLS // (3 * len(responses) * max(1, len(curved)))
        n_knots = max(_FEWEST_KNOTS, min(_MOST_KNOTS, len(responses) // _BAGS_PER_KNOT, affordable))
        terms = [column[:, None] for own in curved for column in _curves(own, n_knots).T]
        # Numbers that repeat may be the codes of sites.
        most_codes = min(_WIDEST_TERM, len(responses) // 2)
        terms += [indicators(own) for own in self.numbers.T if len(np.unique(own)) <= most_codes]
        return terms + list(_interactions(numbers, nominal, responses))


def indicators(codes: np.ndarray) -> np.ndarray:
    return (codes[:, None] == np.unique(codes)).astype(float)


def normal_scores(values: np.ndarray) -> np.ndarray:
    return special.ndtri(_ranks(values))


def _counts_batches(column: pd.Series) -> bool:
    """Whether it runs through 0 or 1, 2, 3, ... with two bags or more for each number."""
    values = np.sort(column.dropna().unique())
    return 2 * len(values) <= len(column) and any(np.array_equal(values, np.arange(len(values)) + k) for k in (0, 1))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def _ranks(values: np.ndarray) -> np.ndarray:
    """Between 0 and 1. Terms in them are the same whether a covariate comes as it is or as its logarithm."""
    return (stats.rankdata(values.round(9)) - 0.5) / len(values)


def _waves(values: np.ndarray, count: int) -> np.ndarray:
    return np.cos(np.pi * _ranks(values)[:, None] * np.arange(1, count + 1))


def _curves(values: np.ndarray, n_knots: int) -> np.ndarray:
    """Smooth curves, and a step and two hinges at each knot."""
    scores = normal_scores(values)
    knots = np.quantile(scores, np.arange(1, n_knots + 1) / (n_knots + 1), method="lower")
    beyond = scores[:, None] - np.unique(knots)
    smooth = np.c_[values, values**2, scores, scores**2, _waves(values, _MOST_WAVES)]
    return np.c_[smooth, beyond > 0, np.maximum(beyond, 0), np.minimum(beyond, 0)]


def _sums_of_effects(covariates: list[np.ndarray], labels: np.ndarray, summary: np.ndarray) -> list[np.ndarray]:
    """Under a link such as the logit, a mean bends with the sum of the covariates' effects."""
    if len(covariates) < 2:
        return []
    design = np.column_stack([np.ones(len(labels)), *covariates])
    # With fewer bags, the labels' fit would hold too much of the labels themselves.
    responses = np.c_[labels, summary] if len(design) >= _BAGS_PER_EFFECT * design.shape[1] else np.c_[summary]
    sums = (design @ np.linalg.lstsq(design, responses)[0]).T
    return [_standardised(own) for own in sums if own.std() > 1e-9]


def _interactions(numbers: list[np.ndarray], nominal: list[np.ndarray], responses: np.ndarray) -> Iterator[np.ndarray]:
    """Products of two covariates, and of three. Of many covariates, those that go most with the responses take part."""
    centred = responses - responses.mean(axis=0)
    centred /= centred.std(axis=0) + 1e-12

    def strength(forms: list[np.ndarray]) -> float:
        columns = forms[0] - forms[0].mean(axis=0)
        return np.max((columns.T @ centred) ** 2 / np.sum(columns**2, axis=0)[:, None])

    factors = [_forms(own) for own in numbers] + [[own] for own in nominal]
    factors.sort(key=strength, reverse=True)
    pairs = (forms for pair in combinations(factors[:_MOST_IN_PAIRS], 2) for forms in product(*pair))
    threes = combinations([forms[0] for forms in factors[:_MOST_IN_THREES]], 3)
    n_cells = 0
    for forms in chain(pairs, threes):
        width = prod(own.shape[1] for own in forms)
        if width <= _WIDEST_TERM and n_cells < _MOST_CELLS:
            n_cells += width * len(responses)
            term = reduce(_products, forms)
            yield term
            if 1 < width <= _MOST_LEVELS:
                yield from np.hsplit(term, width)


def _forms(values: np.ndarray) -> list[np.ndarray]:
    """In which a number takes part in interactions."""
    scores = normal_scores(values)
    return [own[:, None] for own in (scores, values, scores**2, 1.0 * (scores > 0))]


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)
