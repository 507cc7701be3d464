"""Forward selection of the terms that explain any of several responses."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, special

_LEVEL, _MOST_TERMS, _LEAST_FREEDOM = 0.002, 60, 8
# Beyond so many candidates the level is lowered, or chance alone would fill the model.
_TERMS_AT_FULL_LEVEL = 300


def select_terms(
    terms: Sequence[np.ndarray],
    responses: Sequence[np.ndarray],
    residuals: Callable[[np.ndarray], np.ndarray],
    freedom: int,
    level: float = _LEVEL,
    most_share: float = 1 / 3,
) -> list[np.ndarray]:
    """Take the term with the least p-value for any response, for as long as that is below the level.

    A term's columns count together, and so do a response's. `residuals` takes out of a term what is in the model
    already, which leaves `freedom` degrees of freedom. The responses are such residuals. The terms that are taken use
    at most `most_share` of that freedom.
    """
    if not terms or freedom < _LEAST_FREEDOM:
        return []
    widths = np.array([own.shape[1] for own in terms])
    columns = residuals(np.hstack(terms))
    left = np.hstack(responses)
    counts = np.array([own.shape[1] for own in responses])
    firsts = counts.cumsum() - counts
    room = int(most_share * freedom)
    level /= max(1, len(terms) / _TERMS_AT_FULL_LEVEL)
    chosen: list[np.ndarray] = []
    while room > 0 and len(chosen) < _MOST_TERMS:
        explained, ranks = _sums_of_squares(columns, widths, left)
        totals = np.add.reduceat(np.sum(left**2, axis=0), firsts)
        shares = np.add.reduceat(explained, firsts, axis=1) / (totals + 1e-12) * (ranks <= room)[:, None]
        best, p_value = _most_significant(shares.round(9), ranks, counts, freedom)
        if p_value > level:
            break
        new = orthonormal(columns[:, widths[:best].sum() :][:, : widths[best]])
        columns -= new @ (new.T @ columns)
        left -= new @ (new.T @ left)
        freedom -= new.shape[1]
        room -= new.shape[1]
        chosen.append(terms[best])
    return chosen


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of columns whose entries are about 1 in size, or were until a projection left only rounding errors."""
    columns = columns[:, np.any(np.abs(columns) > 1e-9, axis=0)]
    if not columns.size:
        return columns
    vectors, lengths, _ = linalg.svd(columns, full_matrices=False, lapack_driver="gesvd")
    return vectors[:, lengths > 1e-6]


def _most_significant(shares: np.ndarray, ranks: np.ndarray, counts: np.ndarray, freedom: int) -> tuple[int, float]:
    """A term and its F test's p-value, from the shares that the terms explain of responses with `counts` columns."""
    # Among terms of one rank, the largest share has the least p-value.
    leaders = np.unique([np.argmax(shares * (ranks == rank)[:, None], axis=0) for rank in np.unique(ranks)])
    shares = np.minimum(shares[leaders], 1)
    ranks = ranks[leaders, None]
    p_values = special.betainc(np.maximum(freedom - ranks, 1) * counts / 2, ranks * counts / 2, 1 - shares).min(axis=1)
    # The shares decide among p-values that underflow.
    best = np.lexsort((-np.max(shares / ranks, axis=1), p_values))[0]
    return int(leaders[best]), float(p_values[best])


def _sums_of_squares(columns: np.ndarray, widths: np.ndarray, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(terms, responses): what each term explains. And its rank, or 1 if nothing is left of it."""
    starts = widths.cumsum() - widths
    products = columns.T @ responses
    squares = np.einsum("ij,ij->j", columns, columns)
    explained = products[starts] ** 2 / np.where(squares > 1e-8, squares, np.inf)[starts, None]
    ranks = np.ones(len(widths), int)
    for width in np.unique(widths[widths > 1]):
        places = starts[widths == width, None] + np.arange(width)
        blocks = columns.T[places]
        variances, axes = np.linalg.eigh(blocks @ blocks.transpose(0, 2, 1))
        counts = variances > 1e-8
        along = axes.transpose(0, 2, 1) @ products[places]
        explained[widths == width] = np.sum(along**2 / np.where(counts, variances, np.inf)[..., None], axis=1)
        ranks[widths == width] = np.maximum(counts.sum(axis=1), 1)
    return explained, ranks
