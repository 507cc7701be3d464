"""The posterior of a model of labels: where its chains and approximations start, and what becomes of their draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mi_prob._support.progress import Report
from mi_prob.batch import Fold, Layout
from mi_prob.batch.minibatches import Minibatches
from mi_prob.inference.calls import Call
from mi_prob.inference.compiling import on_device
from mi_prob.inference.density import Density, Sampling, Starts, place
from mi_prob.inference.problem import Fit, lanes_for
from mi_prob.inference.sites import Params
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.solver.minimise import Status

# A chain in a mode this far below the best, in log density, would hold a share of the draws that it has no claim to.
_NEGLIGIBLE = 5.0
_JITTER = 0.2
# An optimum so many standard deviations from an approximation is another mode.
_FAR = 5.0
_ROWS_PER_BATCH, _CELLS_PER_BATCH = 2**17, 2**23


@dataclass(frozen=True)
class LabelDensity(Density):
    target: Any
    """A `LabelTarget`."""
    fold: Fold
    given: Params
    """The problem's own starts."""
    minibatches: Minibatches | None

    def modes(self, report: Report, count: int = 1) -> Starts:
        """The best optimum, and then of those that are about as good, each time the farthest from the ones taken."""
        found, _ = self.target.optima([self.fold], [self.given], report, unconstrained=True)
        found = found.pick(np.argsort(np.nan_to_num(found.objective, nan=np.inf)))
        status = self.target.solver.final_status(found.status[0])
        good = found.pick(found.objective <= found.objective[0] + _NEGLIGIBLE)
        params, zeros = self.target.problem.without_label_switching(good.params), np.zeros(self.space.size)
        positions = np.array([self._place(params, k, zeros) for k in range(len(good.objective))])
        taken = [0]
        while len(taken) < min(count, len(positions)):
            taken.append(int(np.linalg.norm(positions[:, None] - positions[taken], axis=2).min(axis=1).argmax()))
        return Starts(positions[None, np.resize(taken, count)], status, max(1, int(found.n_iter[0])), params)

    def starts(self, count: int, report: Report) -> Starts:
        if self.target.count_starts(self.given) > 1 and not self.space.hierarchical:
            return self.modes(report, count)._replace(status=Status.SMALL_GRADIENT)
        noises = [Solver(seed=self.seed).noise(chain + (count > 1), self.space) for chain in range(count)]
        report(1)
        return Starts(np.array([[self._place(self.given, 0, noise) for noise in noises]]), Status.SMALL_GRADIENT, 0)

    def _place(self, starts: Params, position: int, noise: np.ndarray) -> Any:
        return place(self.space, self.calls[0], {name: values[position] for name, values in starts.items()}, noise)

    def jitter(self, count: int) -> np.ndarray:
        return _JITTER * np.array([Solver(seed=self.seed).noise(count + chain, self.space) for chain in range(count)])

    @property
    def runs_in_tiles(self) -> bool:
        return self.target.problem.sees_only_sums and not self.calls[0].meaning

    @property
    def is_streamed(self) -> bool:
        return self.minibatches is not None and not self.minibatches.is_whole

    @property
    def n_rows(self) -> int:
        return self.calls[0].batch.n_instances if self.minibatches is None else self.minibatches.n_instances

    def epoch(self, rng: np.random.Generator, thrifty: bool = False) -> Iterator[Call]:
        if self.minibatches is None or self.minibatches.is_whole:
            return iter(self.calls)
        return (self._call_of(*batch) for batch in self.minibatches.epoch(rng, thrifty))

    def for_whole_passes(self) -> Density:
        if self.minibatches is None or self.minibatches.is_whole:
            return self
        data, total = self.minibatches.data, self.minibatches.n_instances
        rows = min(_ROWS_PER_BATCH, _CELLS_PER_BATCH // data.features.shape[1])
        larger = Minibatches(data, self.fold, total if total <= 2 * rows else rows)
        if not larger.is_whole:
            return replace(self, minibatches=larger)
        call = on_device(self._call_of(*next(larger.epoch(np.random.default_rng(self.seed)))))
        return replace(self, calls=[call], lanes=lanes_for(total), minibatches=larger)

    def _call_of(self, layout: Layout, fold: Fold, bags: np.ndarray) -> Call:
        labels = self.target.problem.outcome.observations(layout, fold.standardised(self.target.y[bags]))
        return replace(self.calls[0], batch=layout.batch(fold), y=labels)

    def as_fit(self, params: Params, sampling: Sampling, starts: Starts) -> Fit:
        params = self.target.problem.without_label_switching({name: values[0] for name, values in params.items()})
        if starts.optima and sampling.is_approximation:
            sampling = sampling._replace(misses_a_mode=self._misses_a_mode(params, starts.optima))
        return Fit(params, self.fold, -sampling.stats["lp"].mean(), starts.status, starts.n_iter, sampling)

    def reported(self, fit: Fit) -> Params:
        return self.target.problem.in_user_units(fit.params, fit.fold)

    def _misses_a_mode(self, params: Params, optima: Params) -> bool:
        joined = {name: np.concatenate([params[name], optima[name]]) for name in optima}
        aligned = self.target.problem.without_label_switching(joined)
        pairs = (np.split(values, [len(params[name])]) for name, values in aligned.items())
        return any((abs(modes - drawn.mean(axis=0)) > _FAR * drawn.std(axis=0) + 1e-9).any() for drawn, modes in pairs)
