"""Run chains in lock step until their diagnostics pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np

from mi_prob._support.checks import check_count, check_probability
from mi_prob._support.progress import Report, part_of
from mi_prob.inference.density import SHARE_OF_STARTS, Density, Method, Sampling, Starts, Target, sites_at
from mi_prob.inference.mcmc.convergence import MOST_R_HAT, convergence
from mi_prob.inference.mcmc.lockstep import Chains, Tuning
from mi_prob.inference.mcmc.nuts import NUTS
from mi_prob.inference.mcmc.warmup import MOST_STEPS, warm_up
from mi_prob.inference.per_feature.sampler import sample_separately

_IN_LOCK_STEP, _SEPARATE = 16, 4
_DRAWS_PER_ROUND, _FIRST_CHECK = 32, 192
_SMALLER_STEP, _MOST_RESTARTS = 0.6, 4
_GOOD_EFFICIENCY, _MOST_STRETCH = 0.4, 6
_SHARE_OF_WARMUP = 0.3
_WATCHED = 12
# Chains in different modes would use up the limit to no purpose.
_HOPELESS = 2


@dataclass(frozen=True)
class MCMC(Method):
    """Preconditioned Hamiltonian Monte Carlo, which samples until its diagnostics pass or it reaches a limit.

    Its chains advance in lock step. A model of the features has an independent problem for each class and feature, and
    NUTS takes those one by one; where its chains mix badly, they go on by jumps between the modes.

    Parameters
    ----------
    min_ess : the least bulk and tail effective sample size of any parameter; R-hat must also be at most 1.01
    chains : by default 16 in lock step, 8 for each of several folds, and 4 under NUTS
    warmup : draws per chain that tune the sampler, and are dropped; NUTS takes twice as many
    max_draws, max_gradients : per chain, after warm-up; at either limit the fit stops and warns of what failed
        It stops sooner if passing would take more than twice `max_gradients`.
    target_accept : higher means smaller steps; by default 0.8, or 0.9 for a model that is known to need it
        If a draw diverges, sampling starts again with smaller steps, up to 4 times.
    progress : whether to show a progress bar; by default only in a terminal or a notebook
    """

    min_ess: int = 400
    chains: int | None = None
    warmup: int = 150
    max_draws: int = 2000
    max_gradients: int = 100_000
    target_accept: float | None = None
    progress: bool | None = None
    _folds_per_pass = 10

    def __post_init__(self) -> None:
        least = {"min_ess": 1, "warmup": 30, "max_draws": _DRAWS_PER_ROUND, "max_gradients": 1}
        for name, bound in least.items():
            check_count(getattr(self, name), name, bound)
        if self.chains is not None:
            check_count(self.chains, "chains", 2)
        if self.target_accept is not None:
            check_probability(self.target_accept, "target_accept")

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        fits = []
        # Folds fill the lanes too, and fewer chains need fewer draws in all to agree.
        usual = _IN_LOCK_STEP if len(folds) == 1 else _IN_LOCK_STEP // 2
        for together in target.densities(folds, self.chains or usual):
            are_separate = len(together[0].calls) > 1
            settings = replace(
                self,
                chains=self.chains or (_SEPARATE if are_separate else usual),
                target_accept=self.target_accept or min(together[0].target_accept, 0.9),
            )
            own = part_of(report, len(together) / len(folds))
            count, share = cast(int, settings.chains), SHARE_OF_STARTS / len(together)
            starts = [each.starts(count, part_of(own, share)) for each in together]
            fits += (_separately if are_separate else _in_lock_step)(settings, together, starts, own)
        return fits


def _separately(settings: MCMC, densities: Sequence[Density], starts: Sequence[Starts], report: Report) -> list[Any]:
    chains = cast(int, settings.chains)
    draws = min(settings.max_draws, max(500, 5 * settings.min_ess // chains))
    nuts, report = (
        NUTS(draws, 2 * settings.warmup, chains, settings.target_accept),
        part_of(report, 1 - SHARE_OF_STARTS),
    )
    return _fits(
        settings, densities, starts, [sample_separately(nuts, settings.min_ess, densities[0], starts[0], report)]
    )


def _in_lock_step(settings: MCMC, densities: Sequence[Density], starts: Sequence[Starts], report: Report) -> list[Any]:
    target_accept = cast(float, settings.target_accept)
    chains, tuning = warm_up(densities, starts, settings.warmup, target_accept, part_of(report, _SHARE_OF_WARMUP))
    left, restarts, wanted = 1 - SHARE_OF_STARTS - _SHARE_OF_WARMUP, 0, _FIRST_CHECK
    rounds: list[Any] = []
    judge, stretch = _Judge(settings.min_ess), 1.0
    while True:
        rounds.append(_round(chains, tuning, densities))
        count, diverged = len(rounds) * _DRAWS_PER_ROUND, rounds[-1][1]["diverging"].any(axis=(1, 2))
        # The end is not known in advance, so the bar takes its share of what is left and slows down near it.
        report(done := left * 0.8 * _DRAWS_PER_ROUND / max(wanted - count + _DRAWS_PER_ROUND, 2 * _DRAWS_PER_ROUND))
        left -= done
        may_restart = chains.n_steps < settings.max_gradients / 2
        if diverged.any() and restarts < _MOST_RESTARTS and may_restart:
            tuning = tuning._replace(step_size=tuning.step_size * np.where(diverged, _SMALLER_STEP, 1))
            rounds, restarts = [], restarts + 1
            continue
        is_over = count + _DRAWS_PER_ROUND > settings.max_draws or chains.n_steps >= settings.max_gradients
        if not is_over and count < wanted:
            continue
        fits = _fits(settings, densities, starts, rounds)
        shortfall, efficiency = (0, 1) if is_over else judge(densities, fits)
        # A parameter that wanders gains the square of a longer trajectory.
        longer = min(np.sqrt(_GOOD_EFFICIENCY / efficiency), 3, _MOST_STRETCH / stretch)
        needed = shortfall * sum(stats["n_steps"].max(axis=(0, 1)).sum() for _, stats in rounds) / max(longer, 1)
        if shortfall <= 1 or needed > _HOPELESS * settings.max_gradients:
            report(left)
            return fits
        wanted = count * np.clip(1.1 * shortfall, 1.2, 3)
        if longer > 1.5 and shortfall > 2 and may_restart:
            tuning = tuning._replace(duration=tuning.duration * longer)
            rounds, wanted, stretch = [], _FIRST_CHECK, stretch * longer


def _round(chains: Chains, tuning: Tuning, densities: Sequence[Density]) -> Any:
    """The sites' values and the statistics, with the leading axes (problems, chains, draws)."""
    draws = [(chains.advance(tuning, MOST_STEPS), chains.point.position) for _ in range(_DRAWS_PER_ROUND)]
    stats, positions = jax.tree.map(lambda *parts: np.stack(parts, axis=2), *draws)
    return sites_at(densities, positions), stats


def _fits(settings: MCMC, densities: Sequence[Density], starts: Sequence[Starts], rounds: list[Any]) -> list[Any]:
    params, stats = jax.tree.map(lambda *parts: np.concatenate(parts, axis=2), *rounds)
    params = {name: values.reshape(len(values), -1, *values.shape[3:]) for name, values in params.items()}
    fits, count = [], len(densities[0].calls)
    for k, (density, own) in enumerate(zip(densities, starts, strict=True)):
        drawn, figures = (
            {name: values[k * count : (k + 1) * count] for name, values in each.items()} for each in (params, stats)
        )
        fits.append(density.as_fit(drawn, Sampling(settings, figures), own))
    return fits


class _Judge:
    """It looks first at the entries that were worst before, since looking at all can cost more than the draws."""

    def __init__(self, min_ess: int) -> None:
        self.min_ess, self.worst = min_ess, np.zeros(0, int)

    def __call__(self, densities: Sequence[Density], fits: Sequence[Any]) -> tuple[float, float]:
        """About how many times as many draws the diagnostics need, and the least effective sample size per draw."""
        reported = [values for each, fit in zip(densities, fits, strict=True) for values in each.reported(fit).values()]
        entries = np.hstack([values.reshape(len(values), -1) for values in reported])
        shape, moves = fits[0].sampling.shape, np.flatnonzero(np.ptp(entries, axis=0) > 0)
        shortfall, ess = np.zeros(1), np.ones(1)
        for columns in filter(len, (self.worst, moves)):
            found = convergence(entries[:, columns].reshape(*shape, -1))
            ess = np.nan_to_num(np.fmin(found.ess_bulk, found.ess_tail), nan=1)
            shortfall = np.fmax((found.r_hat - 1) / (MOST_R_HAT - 1), self.min_ess / ess)
            self.worst = columns[np.argsort(-shortfall)[:_WATCHED]]
            if shortfall.max() > 1:
                break
        return shortfall.max(), ess.min() / len(entries)
