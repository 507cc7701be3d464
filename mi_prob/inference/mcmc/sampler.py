"""Run chains in lock step until their diagnostics pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np

from mi_prob._support.checks import check_count, check_probability
from mi_prob._support.progress import Report, part_of
from mi_prob.inference.density import SHARE_OF_STARTS, Density, Method, Sampling, Starts, Target
from mi_prob.inference.mcmc.convergence import MOST_R_HAT, convergence
from mi_prob.inference.mcmc.nuts import NUTS
from mi_prob.inference.mcmc.run import DRAWS_PER_ROUND, Run
from mi_prob.inference.mcmc.warmup import warm_up
from mi_prob.inference.per_feature.sampler import sample_separately

_IN_LOCK_STEP, _SEPARATE = 16, 4
# A glance at the first draws shows whether the chains are slow, before much is spent on them.
_GLANCE, _FEWEST_DRAWS = 64, 192
_SHARE_OF_WARMUP = 0.3
_WATCHED = 12
# Chains in different modes would use up the limit to no purpose.
_HOPELESS = 2


@dataclass(frozen=True)
class MCMC(Method):
    """Preconditioned Hamiltonian Monte Carlo, which samples until its diagnostics pass or it reaches a limit.

    Its chains advance in lock step. If they mix slowly, they start again with longer trajectories and with hops between
    the modes that they have found. A model of the features has an independent problem for each class and feature, and
    NUTS takes those one by one; where its chains mix badly, they too go on by jumps between the modes.

    Parameters
    ----------
    min_ess : the least bulk and tail effective sample size of any parameter; R-hat must also be at most 1.01
    chains : by default 16 in lock step, 8 for each of several folds, and 4 under NUTS
    warmup : draws per chain that tune the sampler, and are dropped; NUTS takes twice as many
    max_draws, max_gradients : per chain, after warm-up; at either limit the fit stops and warns of what failed
        A hop counts as a gradient. It stops sooner if passing would take more than twice `max_gradients`.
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
        least = {"min_ess": 1, "warmup": 30, "max_draws": DRAWS_PER_ROUND, "max_gradients": 1}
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
        for densities in target.densities(folds, self.chains or usual):
            together = [density.for_chains() for density in densities]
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
    run, judge = Run(densities, chains, tuning), _Judge(settings.min_ess)
    left, wanted = 1 - SHARE_OF_STARTS - _SHARE_OF_WARMUP, _GLANCE
    while True:
        run.advance()
        # The end is not known in advance, so the bar takes its share of what is left and slows down near it.
        to_come = max(wanted, _FEWEST_DRAWS) - run.count + DRAWS_PER_ROUND
        report(done := left * 0.8 * DRAWS_PER_ROUND / max(to_come, 2 * DRAWS_PER_ROUND))
        left -= done
        may_restart = chains.n_steps < settings.max_gradients / 2
        if may_restart and run.restarted_after_divergence():
            continue
        is_over = run.count + DRAWS_PER_ROUND > settings.max_draws or chains.n_steps >= settings.max_gradients
        if not is_over and run.count < wanted:
            continue
        fits = _fits(settings, densities, starts, run.rounds)
        if is_over:
            break
        shortfall, efficiency = judge(densities, fits)
        is_glance = run.count < _FEWEST_DRAWS
        needed = shortfall * run.n_gradients / max(run.stretch_for(efficiency), 1)
        if not is_glance and (shortfall <= 1 or needed > _HOPELESS * settings.max_gradients):
            break
        wanted = _FEWEST_DRAWS if is_glance else run.count * np.clip(1.1 * shortfall, 1.2, 3)
        if may_restart and shortfall > 2 and run.restarted_if_slow(efficiency):
            wanted = _FEWEST_DRAWS
    report(left)
    return fits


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
