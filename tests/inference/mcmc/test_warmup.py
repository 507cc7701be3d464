import numpy as np

from mi_prob.inference.mcmc.leapfrog import Point
from mi_prob.inference.mcmc.warmup import _without_stragglers


def test_only_a_chain_in_a_mode_of_little_mass_starts_again():
    # With 32 parameters, a chain's log density has a standard deviation of 4.
    chains = {
        "far below": (30, 0.8),
        "low and narrow": (10, 0.2),
        "low but wide": (10, 0.9),
        "narrow but high": (-10, 0.2),
    }
    potentials, rates = np.transpose([*chains.values(), *[(0, 0.8)] * 12])[:, None]
    position = np.broadcast_to(np.arange(16)[None, :, None], (1, 16, 32))
    point = Point(position, position, potentials)
    moved = _without_stragglers(point, np.repeat(potentials[..., None], 8, axis=2), rates, np.random.default_rng(0))
    assert (moved.position[0, :, 0] != np.arange(16)).tolist() == [True, True] + [False] * 14
