"""Simulation-based calibration of MCMC (Talts et al. 2018). Argument: the number of replications, by default 500.

Parameters are drawn from priors in absolute units, and data from a few lines of NumPy that share nothing with the
models. If sampler and model are right, the true value's rank among the posterior's draws is uniform. The
log-likelihood is ranked too, since a sampler that ignored the data would pass on the parameters alone.
"""

import sys

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats
from scipy.special import expit

import mi_prob as mi
from mi_prob._support.progress import silent
from mi_prob.batch import Dataset, Fold, Scaling
from mi_prob.generative.two_level import TwoLevel
from mi_prob.inference.problem import Problem
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.outcomes import Classes

FAMILY_WISE_LEVEL = 0.01
KEPT, BINS = 99, 10
SETTINGS = mi.MCMC(progress=False)
SIZES = np.tile([1, 2, 4, 8], 10)
OFFSETS = np.cumsum(SIZES) - SIZES


def unscaled(n_features):
    return Scaling(np.zeros(n_features), np.ones(n_features))


def dataset(instances):
    return Dataset(instances, np.empty((len(SIZES), 0)), SIZES)


def thinned(draws):
    """From all chains, and far enough apart to be about independent."""
    return draws[np.linspace(0, len(draws) - 1, KEPT).astype(int)]


def bag_probability(logit, pooling):
    if pooling == "geometric":
        return expit(np.add.reduceat(logit, OFFSETS) / SIZES)
    return 1 - np.multiply.reduceat(expit(-logit), OFFSETS)


def logistic_ranks(replications, simulated, fitted):
    hyper = {"pooling": fitted, "prior": dist.Normal(0, 1), "intercept_prior": dist.Normal(-1, 1)}
    fold, rows = Fold(np.ones(len(SIZES)), unscaled(2), unscaled(0)), []
    for seed in range(replications):
        rng = np.random.default_rng([seed, 100])
        truth = rng.normal([-1, 0, 0])
        x = np.repeat(rng.normal(size=(len(SIZES), 2)), SIZES, axis=0) + rng.normal(size=(SIZES.sum(), 2))
        y = rng.binomial(1, bag_probability(truth[0] + x @ truth[1:], simulated))
        target = LabelTarget(Problem(mi.models.logistic, hyper, Classes()), Solver(seed=seed), dataset(x), y)
        params = SETTINGS._infer(target, [fold], silent)[0].params
        values = np.vstack([truth, thinned(np.column_stack([params["intercept"], params["coef"]]))])
        fit = [stats.bernoulli.logpmf(y, bag_probability(row[0] + x @ row[1:], fitted)).sum() for row in values]
        rows.append(rank_of_first(np.column_stack([values, fit])))
    return pd.DataFrame(rows, columns=["intercept", "coef[0]", "coef[1]", "log-likelihood"])


def tld_ranks(replications, divisor=2):
    """Each replication is a feature of its own. The variances are InverseGamma(b/2, a/2) only with `divisor=2`."""
    rng = np.random.default_rng(200)
    a, b, w = rng.lognormal([[1.5], [2.0], [0.0]], 0.5, (3, replications))
    m = rng.normal(0, 2, replications)
    variance = a / divisor / rng.gamma(b / divisor, size=(len(SIZES), replications))
    mean = rng.normal(m, np.sqrt(w * variance))
    data = dataset(rng.normal(np.repeat(mean, SIZES, axis=0), np.repeat(np.sqrt(variance), SIZES, axis=0)))
    priors = {"a": dist.LogNormal(1.5, 0.5), "b": dist.LogNormal(2, 0.5), "w": dist.LogNormal(0, 0.5)}
    family, y = TwoLevel().with_priors(priors | {"m": dist.Normal(0, 2)}), np.zeros(len(SIZES), int)
    fold = family.fold(data.moments, y, np.ones(len(SIZES)), unscaled(replications))
    [fitted] = family.fit(SETTINGS, Solver(500, 1e-7), data, y, [fold], silent)
    truth, draws = {"a": a, "b": b, "w": w, "m": m}, fitted.in_user_units()
    values = {name: np.vstack([truth[name], thinned(draws[name])[:, 0]]) for name in truth}
    values["log-likelihood"] = sum(student_t_log_density(bag, **values) for bag in np.split(data.features, OFFSETS[1:]))
    return pd.DataFrame({name: rank_of_first(column) for name, column in values.items()})


def student_t_log_density(bag, a, b, w, m):
    """By the chain rule: each instance given those before it."""
    total = 0
    for x in bag:
        total += stats.t.logpdf(x, b, m, np.sqrt(a / b * (1 + w)))
        a, b, m, w = a + (x - m) ** 2 / (1 + w), b + 1, (m + w * x) / (1 + w), w / (1 + w)
    return total


def rank_of_first(values):
    return (values[1:] < values[0]).sum(axis=0)


def assess(ranks, n_tests):
    """Per quantity: tests of uniform ranks and of 90% coverage, at a level shared among `n_tests` such tests."""
    counts = np.array([np.bincount(ranks[name] * BINS // (KEPT + 1), minlength=BINS) for name in ranks])
    covered = ((ranks >= 5) & (ranks < 95)).sum()
    table = pd.DataFrame(
        {
            "p_uniform": stats.chisquare(counts, axis=1).pvalue,
            "coverage": covered / len(ranks),
            "p_coverage": [stats.binomtest(int(count), len(ranks), 0.9).pvalue for count in covered],
        }
    )
    return table.assign(passes=table[["p_uniform", "p_coverage"]].min(axis=1) > FAMILY_WISE_LEVEL / n_tests)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    studies = {
        "geometric": lambda: logistic_ranks(count, "geometric", "geometric"),
        "noisy-or": lambda: logistic_ranks(count, "noisy_or", "noisy_or"),
        "TLD": lambda: tld_ranks(count),
        "wrong: noisy-or data, geometric model": lambda: logistic_ranks(count, "noisy_or", "geometric"),
        "wrong: TLD with variances from InverseGamma(b, a)": lambda: tld_ranks(count, divisor=1),
    }
    for title, study in studies.items():
        # The three right models have 13 quantities between them.
        print(title, assess(study(), n_tests=13).round(4), "", sep="\n", flush=True)
