"""Rank-normalised R-hat and effective sample sizes (Vehtari and others 2021), of all entries at once.

They equal ArviZ's. A sampler asks for them again and again, and ArviZ takes one entry at a time and seconds to import.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special
from sklearn.utils import gen_batches

MOST_R_HAT = 1.01
_CELLS_PER_PASS = 2**17


class Convergence(NamedTuple):
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def convergence(draws: np.ndarray) -> Convergence:
    """Of (chains, draws, entries). R-hat and the bulk's size are NaN for an entry that never moves."""
    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    parts = gen_batches(draws.shape[2], max(1, _CELLS_PER_PASS // draws[..., 0].size))
    with np.errstate(divide="ignore", invalid="ignore"):
        return Convergence(*np.hstack([_of_entries(draws[..., part]) for part in parts]))


def _of_entries(draws: np.ndarray) -> np.ndarray:
    draws, half = np.ascontiguousarray(draws.transpose(2, 0, 1)), draws.shape[1] // 2
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    bulk, ordered = _normal_scores(halves)
    median = (ordered[:, ordered.shape[1] // 2 - 1] + ordered[:, ordered.shape[1] // 2]) / 2
    folded, _ = _normal_scores(np.abs(halves - median[:, None, None]))
    edges = np.quantile(np.sort(draws.reshape(len(draws), -1)), [0.05, 0.95], axis=1)
    tails = [_ess((halves <= edge[:, None, None]).astype(np.float32)) for edge in edges]
    # An entry that nearly always has its largest value has no tail to estimate.
    tail = np.nan_to_num(tails, nan=halves[0].size).min(axis=0)
    return np.array([np.fmax(_r_hat(bulk), _r_hat(folded)), _ess(bulk), tail])


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And each entry's draws in order. Ties, as from rejections, share their mean rank."""
    flat = draws.reshape(len(draws), -1)
    count, order = flat.shape[1], (flat.argsort() + flat.shape[1] * np.arange(len(flat))[:, None]).ravel()
    ordered = flat.ravel()[order].reshape(flat.shape)
    firsts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    runs = np.diff(firsts, append=flat.size)
    table = special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    scores = np.empty(flat.size)
    scores[order] = np.repeat(table[2 * (firsts % count) + runs - 1], runs)
    return scores.reshape(draws.shape), ordered


def _r_hat(draws: np.ndarray) -> np.ndarray:
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(1 - 1 / draws.shape[2] + draws.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence."""
    count, chains, length = draws.shape
    if length < 3:
        return np.full(count, np.nan)
    means, padded = draws.mean(axis=2, keepdims=True), fft.next_fast_len(2 * length, real=True)
    power = np.mean(np.abs(fft.rfft(draws - means, padded)) ** 2, axis=1, dtype=float)
    covariance = fft.irfft(power, padded)[:, :length].T / length
    pooled = covariance[0] + means[..., 0].var(axis=1, ddof=1)
    rho = 1 - (covariance[0] * length / (length - 1) - covariance) / pooled
    rho[0] = 1
    even, odd = np.moveaxis(rho[: (length - 1) // 2 * 2].reshape(-1, 2, rho.shape[1]), 1, 0)
    counts = np.logical_and.accumulate(even + odd > 0)[:-1]
    last = np.take_along_axis(even, counts.sum(axis=0, keepdims=True), axis=0)[0]
    time = 2 * np.sum(np.minimum.accumulate(even + odd)[:-1] * counts, axis=0) - 1 + np.maximum(last, 0)
    return np.where(pooled > 0, chains * length / np.maximum(time, 1 / np.log10(chains * length)), np.nan)
