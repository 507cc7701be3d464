"""Short Markov chains that start from an approximation's draws, and show how far it is from the posterior.

Where the approximation is right, their draws keep its distribution. Where it is not, they drift away, in whatever
the user will read (Wang, Kasprzak and Huggins 2023).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mi_prob._support.progress import Report
from mi_prob.inference.approximate.normal import Normal
from mi_prob.inference.density import Check, Density, Sampling, Starts, sites_at, stack
from mi_prob.inference.mcmc.leapfrog import side_by_side, streamed
from mi_prob.inference.mcmc.lockstep import Chains, Tuning
from mi_prob.inference.mcmc.warmup import correction

_CHAINS, _MOST_DRAWS, _MOST_STEPS = 32, 36, 12
# A chain's gradients, and those times the instances.
_FEWEST_GRADIENTS, _MOST_GRADIENTS, _MOST_WORK = 8, 200, 2**24


def checked_fit(
    method: Any, density: Density, guides: Sequence[Normal], starts: Starts, rng: np.random.Generator, report: Report
) -> Any:
    """Draws from each problem's guide, with the chains' draws in their `sampling`."""
    calls = [density.epoch(rng)] if len(guides) == 1 else [[call] for call in density.calls]
    params, stats = stack(
        [guide.draw(method.draws, density, own, rng) for guide, own in zip(guides, calls, strict=True)]
    )
    positions, has_moved = _run_chains(density, guides, rng, report)
    reference = sites_at([density], positions.reshape(len(guides), -1, density.space.size))
    # As one fit, so that any label switching is undone alike in both.
    joined = {name: np.concatenate([values, reference[name]], axis=1) for name, values in params.items()}
    fit = density.as_fit(joined, Sampling(method, stats), starts)
    own, other = (
        fit._replace(params={name: values[part] for name, values in fit.params.items()})
        for part in (slice(method.draws), slice(method.draws, None))
    )
    return own._replace(sampling=own.sampling._replace(check=Check(other, _CHAINS, has_moved)))


def _run_chains(
    density: Density, guides: Sequence[Normal], rng: np.random.Generator, report: Report
) -> tuple[np.ndarray, bool]:
    """(problems, chains, draws, size) positions, and whether the chains went far enough to forget their starts."""
    space, (means, roots) = density.space, stack(guides)
    leap = streamed(space, lambda: density.epoch(rng)) if density.is_streamed else side_by_side(space, density.calls)
    first = np.array([guide.at(rng.normal(size=(_CHAINS, space.size))) for guide in guides])
    chains = Chains(leap, first, roots, rng)
    if not chains.are_finite.all():
        chains = Chains(leap, np.where(chains.are_finite[..., None], first, means[:, None]), roots, rng)
    budget = int(np.clip(_MOST_WORK / density.n_rows, _FEWEST_GRADIENTS, _MOST_GRADIENTS))
    tuning = Tuning(roots, np.full(len(guides), space.size**-0.25), np.full(len(guides), np.pi / 2))
    seen, travelled, done = [], np.zeros(len(guides)), 0.0
    while done < 1:
        stats = chains.advance(tuning, _MOST_STEPS)
        # For a normal posterior, this is the share of a position that the draw forgets.
        forgotten = 1 - np.cos(np.minimum(stats["step_size"] * stats["n_steps"], np.pi / 2))
        travelled += np.mean(stats["acceptance_rate"] * forgotten, axis=1)
        tuning = tuning._replace(step_size=np.minimum(tuning.step_size * np.exp(correction(stats, tuning, 0.8) / 2), 1))
        seen.append(chains.point.position)
        now = min(1, max(chains.n_steps / budget, len(seen) / _MOST_DRAWS))
        report(now - done)
        done = now
    return np.stack(seen[(len(seen) + 1) // 3 :], axis=2), bool(travelled.min() > 0.1 * min(len(seen), 5))
