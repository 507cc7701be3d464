"""Cohorts of large bags in which a few instances matter: donors' cells, and slides' tiles."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.special import expit

from mi_prob._support.checks import check_count, check_not_negative
from mi_prob.bags import Bags
from mi_prob.simulate.common import Simulation, Sizes, draw_sizes, finite

_KINDS, _TILE, _TISSUE_PATCHES = 6, 256, 9


def cells(
    n_bags: int = 80,
    n_features: int = 20,
    *,
    shares: tuple[float, float] = (0.002, 0.04),
    distance: float = 6.0,
    n_batches: int = 4,
    confounding: float = 1.0,
    sizes: Sizes = (200, 400),
    random_state: Any = None,
) -> Simulation:
    """Donors with six types of cell, and a rare state of one type that the ill have more of.

    The covariates "age" and "batch" each move both the odds of illness and the cells' features. `instance_labels` marks
    the cells in the rare state.

    Parameters
    ----------
    shares : the usual share of the rare state in a healthy and in an ill donor
        If they are equal, the cells say nothing beyond the covariates.
    distance : of the rare state from its type, where the noise in each feature is 1
    confounding : the strength of the covariates' effects; 0 for none
    """
    rng, usual = np.random.default_rng(random_state), _two_shares(shares)
    counts, strength = draw_sizes(n_bags, sizes, rng), check_not_negative(confounding, "confounding")
    centres = _centres(n_features, distance, rng)
    batch, age = rng.permutation(n_bags) % check_count(n_batches, "n_batches"), rng.integers(25, 80, n_bags)
    older = (age - 52) / 16
    y = (rng.random(n_bags) < expit(strength * (0.7 * older + np.linspace(-1, 1, n_batches)[batch]))).astype(int)
    shifts = rng.normal(0, 0.4, (n_batches, n_features))[batch] + older[:, None] * rng.normal(0, 0.2, n_features)
    shifts = strength * shifts + rng.normal(0, 0.2, shifts.shape)
    kinds = []
    for count, share in zip(counts, usual[y] * rng.lognormal(0, 0.4, n_bags), strict=True):
        ordinary = rng.choice(_KINDS, count, p=rng.dirichlet(np.full(_KINDS, 5.0)))
        kinds.append(np.where(rng.random(count) < share, _KINDS, ordinary))
    ids = _names("donor", n_bags)
    bags = Bags(
        _features(centres, kinds, shifts, rng),
        ids=ids,
        instance_ids=[_names(f"{name}_cell", count) for name, count in zip(ids, counts, strict=True)],
        covariates={"age": age, "batch": np.array(_names("batch", n_batches))[batch]},
    )
    return Simulation(bags, y, {"shares": usual}, instance_labels=[own == _KINDS for own in kinds])


def slides(
    n_bags: int = 80,
    n_features: int = 32,
    *,
    shares: tuple[float, float] = (0.03, 0.15),
    distance: float = 6.0,
    log_hazard_ratio: float | None = None,
    sizes: Sizes = (300, 600),
    random_state: Any = None,
) -> Simulation:
    """Slides of 256-pixel tiles with patches of six tissues, a stain of their own, and in every second one a lesion.

    The label is 1 for a slide with a lesion, whose tiles `instance_labels` marks. The bags have `coordinates`.

    Parameters
    ----------
    shares : the least and the most of a slide that a lesion covers
    distance : of the lesion from the tissue that it resembles, where the noise in each feature is 1
    log_hazard_ratio : if given, the label is a survival time in months instead, and a lesion has this effect on it
        The covariate "age" adds 0.03 a year. Each patient is followed for 24 to 96 months.
    """
    rng, (least, most) = np.random.default_rng(random_state), _two_shares(shares)
    counts, has_lesion = draw_sizes(n_bags, sizes, rng), np.arange(n_bags) % 2
    centres, places, kinds = _centres(n_features, distance, rng), [_section(count, rng) for count in counts], []
    for own, share in zip(places, has_lesion * (least + (most - least) * rng.random(n_bags)), strict=True):
        seeds = own[rng.integers(len(own), size=_TISSUE_PATCHES + 1)]
        away = cdist(own, seeds) + rng.random((len(own), len(seeds)))
        kinds.append(rng.integers(_KINDS, size=_TISSUE_PATCHES)[away[:, 1:].argmin(axis=1)])
        kinds[-1][np.argsort(away[:, 0])[: int(np.ceil(share * len(own)))]] = _KINDS
    features = _features(centres, kinds, rng.normal(0, 0.2, (n_bags, n_features)), rng)
    bags = Bags(features, ids=_names("slide", n_bags), coordinates=[_TILE * own for own in places])
    bags.tile_sizes = np.full(counts.sum(), float(_TILE))
    truth = [own == _KINDS for own in kinds]
    if log_hazard_ratio is None:
        return Simulation(bags, has_lesion, {}, instance_labels=truth)
    age, effect = rng.integers(40, 85, n_bags), finite(log_hazard_ratio, "log_hazard_ratio", 0)
    risks = effect * (has_lesion - 0.5) + 0.03 * (age - 62)
    times, ends = 40 * rng.exponential(size=n_bags) / np.exp(risks), rng.uniform(24, 96, n_bags)
    y = pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})
    params = {"log_hazard_ratio": effect}
    return Simulation(Bags(bags, covariates={"age": age}), y, params, instance_labels=truth, expected=risks)


def _two_shares(shares: Any) -> np.ndarray:
    if (found := finite(shares, "shares", 1)).shape != (2,) or not ((found >= 0) & (found <= 1)).all():
        raise ValueError(f"shares must be two numbers from 0 to 1; got {shares!r}.")
    return found


def _centres(n_features: int, distance: float, rng: np.random.Generator) -> np.ndarray:
    """The ordinary kinds, and last the one that matters, which lies `distance` from the first."""
    *ordinary, away = rng.normal(size=(_KINDS + 1, check_count(n_features, "n_features"))) * 6 / np.sqrt(n_features)
    return np.array([*ordinary, ordinary[0] + check_not_negative(distance, "distance") * away / np.linalg.norm(away)])


def _features(centres: np.ndarray, kinds: list[np.ndarray], shifts: np.ndarray, rng: np.random.Generator) -> list[Any]:
    pairs = zip(kinds, shifts, strict=True)
    return [rng.normal(centres[own] + shift).astype(np.float32) for own, shift in pairs]


def _section(count: int, rng: np.random.Generator) -> np.ndarray:
    """The places on a grid of a piece of tissue with a wavy outline."""
    reach = int(np.sqrt(count)) + 2
    grid = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    waves = np.cos(np.arctan2(*grid.T)[:, None] * [2, 3, 5] + rng.uniform(0, 2 * np.pi, 3)) @ [0.15, 0.1, 0.05]
    inside = grid[np.sort(np.argsort(np.hypot(*grid.T) / (1 + waves))[:count])]
    return inside - inside.min(axis=0)


def _names(stem: str, count: int) -> list[str]:
    return [f"{stem}_{number:0{len(str(count - 1))}}" for number in range(count)]
