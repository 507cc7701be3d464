"""Metropolis moves between the places at which chains linger, such as modes or the far end of a long tail.

A hop shifts a chain by the difference between two places where some chains stayed earlier (ter Braak and Vrugt 2008).
It is as likely as the hop back, so each mode gets the weight that it has. It finds none that no chain has visited.
"""

import numpy as np

_DRAWS_PER_STAY = 16
# Each further direction makes it rarer for a hop to begin at one of its two places.
_DIRECTIONS = 3


def stays_in(positions: np.ndarray) -> np.ndarray:
    """(problems, stays, size): means of runs of (problems, chains, draws, size), in which quick movements cancel."""
    return positions.reshape(len(positions), -1, _DRAWS_PER_STAY, positions.shape[3]).mean(axis=2)


def places_of(stays: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """The stays along the directions in which they differ most, as each problem's preconditioner measures that."""
    return np.array(list(map(_along_slowest, stays, roots)))


def _along_slowest(stays: np.ndarray, root: np.ndarray) -> np.ndarray:
    centred = stays - stays.mean(axis=0)
    white = centred / root if root.ndim == 1 else np.linalg.solve(root, centred.T).T
    slowest = np.linalg.svd(white, full_matrices=False)[0][:, :_DIRECTIONS]
    return slowest @ (slowest.T @ centred)
