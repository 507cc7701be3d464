"""The ways to get a posterior. An estimator's `inference` is one of these, its name in lower case, or "map"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mi_prob._support.checks import check_count, check_positive, check_probability


@dataclass(frozen=True)
class NUTS:
    """The No-U-Turn sampler: exact in the long run, and it shows when it has failed.

    Parameters
    ----------
    draws, warmup : per chain
    chains : they run side by side on the machine's cores
    target_accept : higher means smaller steps and fewer divergences
        By default 0.8, or more for a model that is known to need it.
    max_tree_depth : a draw takes at most 2 to this power steps
    dense_mass : whether warm-up learns correlations; by default if there are at most 20 unknowns
    progress : whether to show a progress bar; by default only in a terminal or a notebook
    """

    draws: int = 1000
    warmup: int = 500
    chains: int = 4
    target_accept: float | None = None
    max_tree_depth: int = 10
    dense_mass: bool | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, least in {"draws": 10, "warmup": 1, "chains": 1, "max_tree_depth": 1}.items():
            check_count(getattr(self, name), name, least)
        if self.target_accept is not None:
            check_probability(self.target_accept, "target_accept")


@dataclass(frozen=True)
class Laplace:
    """A normal distribution at the posterior's mode, with its curvature. Positive unknowns are on a log scale.

    It costs little more than a point estimate, and is good when bags far outnumber unknowns.
    """

    draws: int = 2000
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_count(self.draws, "draws", 50)


@dataclass(frozen=True)
class SVI:
    """Stochastic variational inference: the closest normal distribution, found from minibatches of whole bags.

    Parameters
    ----------
    steps : of Adam, whose `learning_rate` falls to 0 along a cosine
    draws : how many to keep from the result
    max_instances : in one minibatch; a bag is never split, so this is raised to the largest bag's size
    full_rank : whether to learn correlations; by default if there are at most 500 unknowns
    progress : as in `NUTS`
    """

    steps: int = 4000
    draws: int = 2000
    max_instances: int = 4096
    learning_rate: float = 0.05
    full_rank: bool | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, least in {"steps": 1, "draws": 50, "max_instances": 1}.items():
            check_count(getattr(self, name), name, least)
        check_positive(self.learning_rate, "learning_rate")


Method = NUTS | Laplace | SVI
_BY_NAME: dict[str, Method | None] = {"map": None, "laplace": Laplace(), "nuts": NUTS(), "svi": SVI()}


def resolve_inference(inference: Any) -> Method | None:
    """None stands for a point estimate."""
    if isinstance(inference, Method):
        return inference
    if isinstance(inference, str) and inference in _BY_NAME:
        return _BY_NAME[inference]
    raise ValueError(
        f"inference must be 'map', 'laplace', 'nuts', 'svi' or settings such as mi.NUTS(draws=500); got {inference!r}."
    )
