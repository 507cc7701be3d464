"""A user's model as a `Problem`: its starts, its params, and the names of its sites' axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mi_prob.batch import Dataset, Encoding, Fold, Layout
from mi_prob.inference.calls import Call
from mi_prob.inference.problem import Problem
from mi_prob.inference.sites import Params
from mi_prob.inference.tracing import site_shapes, site_values
from mi_prob.models.wrapping import initial_params, own_observation, wrapped
from mi_prob.outcomes import Outcome


@dataclass(frozen=True)
class UserProblem(Problem):
    init: dict[str, np.ndarray]
    given_dims: dict[str, Sequence[str]]
    param_names: tuple[str, ...]
    blank: "_Blank"

    @classmethod
    def of(
        cls, model: Any, arguments: Any, outcome: Outcome, encoding: Encoding, init: Any, dims: Any, sampled: bool
    ) -> Self:
        blank = _Blank(encoding, outcome)
        names = tuple(site_shapes(_looking_at(initial_params, model, arguments, blank)))
        hyper = {"model": model, "arguments": arguments, "outcome": outcome, "has_params": bool(names), "fixed": {}}
        return cls(wrapped, hyper | {"sampled": sampled}, outcome, init, dims, names, blank)

    def starts(self, target: Any, folds: Sequence[Fold]) -> list[Params]:
        """Each start has its own seed for the params."""
        starts, solver = [self.init] * target.solver.n_starts, target.solver
        if self.param_names:
            seeds = np.random.default_rng(solver.seed).integers(2**31, size=solver.n_starts)
            calls = (
                _looking_at(initial_params, self.hyper["model"], self.hyper["arguments"], self.blank, seed)
                for seed in seeds
            )
            starts = [site_values(call) | self.init for call in calls]
        return [{name: np.stack([start[name] for start in starts]) for name in starts[0]}] * len(folds)

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        n_draws = len(next(iter(params.values())))
        fixed = {name: np.broadcast_to(value, (n_draws, *value.shape)) for name, value in self.hyper["fixed"].items()}
        return self.outcome.reported(params) | fixed

    @property
    def records_bag_scores(self) -> bool:
        return not self._declares_y

    def level(self, fold: Fold) -> Any:
        level = self.outcome.level(fold)
        return level if level and not self._declares_y else 0.0

    def instance_scores(self, recorded: np.ndarray, fold: Fold) -> np.ndarray:
        """They are on the scale of the bags' scores."""
        return super().instance_scores(recorded + self.level(fold), fold)

    @cached_property
    def _declares_y(self) -> bool:
        return bool(site_shapes(_looking_at(own_observation, self.hyper["model"], self.hyper["arguments"], self.blank)))

    def dims(self, params: Params, encoding: Encoding) -> Mapping[str, Sequence[str | None]]:
        axes = {"feature": encoding.features.encoded_names, "covariate": encoding.covariates.encoded_names}
        lengths = {name: len(labels) for name, labels in (axes | self.outcome.axes).items()}
        dims: dict[str, Any] = {}
        wider = self._shapes_with_another_feature()
        for name, draws in params.items():
            pairs = list(zip(draws.shape[1:], wider.get(name, ()), strict=False))
            if (grown := (lengths["feature"], lengths["feature"] + 1)) in pairs:
                dims[name] = [None] * pairs.index(grown) + ["feature"]
        for name, given in self.given_dims.items():
            shape = params[name].shape[1:] if name in params else None
            if shape is None or len(given) != len(shape) or tuple(map(lengths.get, given, shape)) != shape:
                found = "is not a site of the model" if shape is None else f"has the shape {shape}"
                raise ValueError(f"dims gives {name!r} the axes {given!r}, but it {found}.")
            dims[name] = given
        return dims

    def _shapes_with_another_feature(self) -> dict[str, tuple[int, ...]]:
        """A length alone does not show that an axis runs over the features."""
        try:
            return site_shapes(Call.of(self.model, self.blank.batch(further_features=1), None, self.hyper))
        except Exception:  # A model that is written for one number of features may fail in any way on another.
            return {}


@dataclass(frozen=True)
class _Blank:
    """One bag of zeros, to find out what a model declares."""

    encoding: Encoding
    outcome: Outcome

    def batch(self, further_features: int = 0) -> Any:
        features, covariates = (len(own.encoded_names) for own in (self.encoding.features, self.encoding.covariates))
        per_bag = dict.fromkeys([*self.encoding.per_bag, "exposure", "trials"], np.ones(1))
        data = Dataset(
            np.zeros((1, features + further_features)), np.zeros((1, covariates)), np.ones(1, int), None, per_bag
        )
        return Layout(data, 1).batch(self.outcome.without_labels(data.fold(np.ones(1))))


def _looking_at(viewer: Any, model: Any, arguments: Any, blank: _Blank, seed: Any = 0) -> Call:
    batch, hyper = blank.batch(), {"model": model, "arguments": arguments, "seed": np.array(seed)}
    return Call.of(viewer, batch, np.zeros(batch.n_bags, int), hyper)
