"""TLD on Musk2: our batch of 332 problems beside a loop of SciPy's L-BFGS-B, from the same starts in the same bounds.

SciPy gets the likelihood twice: in NumPy with its own numerical gradient, as a user would write it, and with a
gradient derived by hand, which is as fast as that loop gets.
"""

import statistics

import numpy as np
from harness import timed
from scipy import optimize, special

import mi_prob as mi
from mi_prob.batch.moments import Moments
from mi_prob.generative.two_level import TwoLevel

BOUNDS = [*np.log([(1e-4, 1e4), (0.1, 1e3), (1e-4, 1e4)]), (None, None)]


def objective(point, n, mean, scatter, with_gradient):
    (a, b, w), offset = np.exp(point[:3]), mean - point[3]
    shrink = n / (1 + n * w)
    spread = a + scatter + shrink * offset**2
    terms = special.gammaln((b + n) / 2) - special.gammaln(b / 2) - n / 2 * np.log(np.pi)
    value = -np.sum(terms + (b * np.log(a) - np.log1p(n * w) - (b + n) * np.log(spread)) / 2)
    if not with_gradient:
        return value
    pull = (b + n) / spread
    by_b = special.digamma((b + n) / 2) - special.digamma(b / 2) + np.log(a / spread)
    slopes = [b - a * pull, b * by_b, w * shrink * (pull * shrink * offset**2 - 1), 2 * pull * shrink * offset]
    return value, -np.sum(slopes, axis=1) / 2


def scipy_loop(with_gradient):
    total = 0
    for code, feature in np.ndindex(2, bags.n_features):
        n, mean, variance = (part[y == code, feature] for part in moments)
        shift, scale = (part[feature] for part in fold.scaling)
        start = [fold.start[name][code, feature] for name in ("log_a", "log_b", "log_w", "m")]
        data = (n, (mean - shift) * scale, n * variance * scale**2, with_gradient)
        total += optimize.minimize(objective, start, data, "L-BFGS-B", with_gradient or None, bounds=BOUNDS).fun
    return total


bags, y = mi.datasets.load_musk2()
moments, weights = Moments.of(bags.instances, bags.sizes), np.ones(len(y))
fold = TwoLevel().fold(moments, y, weights, moments.scaling(weights))
runs = [timed(lambda: mi.TLD().fit(bags, y)) for _ in range(6)]
ours = statistics.median(seconds for seconds, _ in runs[1:])
print(f"mi_prob, the whole fit once compiled: {ours:.3f} s, negative log-likelihood {runs[0][1].objective_:.4f}")
for name, with_gradient in (("numerical", False), ("hand-derived", True)):
    seconds, total = timed(lambda: scipy_loop(with_gradient))  # noqa: B023
    print(f"SciPy, {name} gradient: {seconds:.2f} s, ratio {seconds / ours:.1f}, negative log-likelihood {total:.4f}")
