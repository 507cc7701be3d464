"""Sample each of many independent problems on its own, until it passes.

In lock step, the hardest of hundreds would set the pace for all.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mi_prob._support.progress import Report, part_of, silent
from mi_prob.inference.density import Density, Starts, sites_at
from mi_prob.inference.mcmc.convergence import MOST_R_HAT, convergence
from mi_prob.inference.mcmc.jumps import jump
from mi_prob.inference.mcmc.nuts import NUTS, run_chains

_RUNS_OF_NUTS, _RUNS_OF_JUMPS = 3, 4
# A diagnosis sees the parameters in other units, which moves R-hat a little.
_MOST_R_HAT = 1 + 0.8 * (MOST_R_HAT - 1)


def sample_separately(settings: NUTS, min_ess: int, density: Density, starts: Starts, report: Report) -> Any:
    """The sites' values and the statistics, with the leading axes (problems, chains, draws).

    A problem whose draws diverge is sampled again with smaller steps. One whose chains mix badly goes on by jumps.
    """
    first, rng = starts.positions + density.jitter(settings.chains), np.random.default_rng([density.seed, 2])
    positions, stats = run_chains(settings, density, first, part_of(report, 0.8))
    for run in range(1, _RUNS_OF_NUTS):
        if len(pending := np.flatnonzero(stats["diverging"].any(axis=(1, 2)))):
            accept = 1 - (1 - (settings.target_accept or density.target_accept)) / 5**run
            part = replace(_some(density, pending), seed=density.seed + run)
            positions[pending], again = run_chains(
                replace(settings, target_accept=accept), part, first[pending], silent
            )
            for name, values in again.items():
                stats[name][pending] = values
    report(0.1)
    pending = np.arange(len(positions))
    for _ in range(_RUNS_OF_JUMPS):
        judged = density.judged(sites_at([_some(density, pending)], positions[pending]))
        if not len(pending := pending[_fail(judged, min_ess)]):
            break
        for k in pending.tolist():
            positions[k], again = jump(density.space, density.calls[k], positions[k], rng)
            for name, values in again.items():
                stats[name][k] = values
    report(0.1)
    return sites_at([density], positions), stats


def _some(density: Density, problems: np.ndarray) -> Density:
    return replace(density, calls=[density.calls[k] for k in problems.tolist()])


def _fail(params: dict[str, np.ndarray], min_ess: int) -> np.ndarray:
    entries = np.concatenate([values.reshape(*values.shape[:3], -1) for values in params.values()], axis=3)
    r_hat, *sizes = convergence(np.concatenate(entries, axis=2))
    return ((r_hat > _MOST_R_HAT) | (np.fmin(*sizes) < min_ess)).reshape(len(entries), -1).any(axis=1)
