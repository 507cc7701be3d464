"""`calibration.py` for grades, counts, survival, attention and group effects. Argument: the number of replications.

What a fit would learn from its labels, such as a spline's knots, is fixed here, so that the prior does not depend on
the data. Run it as `python -m benchmarks.calibration_outcomes`.
"""

import sys
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats
from scipy.special import expit

import mi_prob as mi
from benchmarks.calibration import OFFSETS, SETTINGS, SIZES, assess, dataset, rank_of_first, thinned, unscaled
from mi_prob._support.progress import silent
from mi_prob.batch import Fold
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.estimators.covariates import with_group_effects
from mi_prob.inference.problem import Problem
from mi_prob.inference.solver.lanes import Solver
from mi_prob.inference.target import LabelTarget
from mi_prob.models.linear import linear
from mi_prob.models.priors.linear import Priors
from mi_prob.models.scores.polynomial import Linear
from mi_prob.outcomes import Classes, Ordered, Survival
from mi_prob.outcomes.counts import Binomial, NegativeBinomial, Poisson

N = len(SIZES)
AMOUNTS, GROUPS = 1.0 + np.arange(N) % 5, np.arange(N) // 10
KNOTS = np.array([-1.5, -0.5, 0.2, 0.8])
LEARNED = {"level": 0.0, "knots": KNOTS, "anchor": 0.0, "log_hazard": -0.4, "least_time": 1e-300}
LEARNED |= {"group_information": np.full(4, 10.0), "group_of_level": np.zeros(4, int)}


class Discrete:
    """Draws the outcome's own parameters and the labels, and gives their log-likelihood."""

    def __init__(self, outcome, distribution, own=lambda rng: {}):
        self.outcome, self.distribution, self.own = outcome, distribution, own

    def draw(self, score, params, rng):
        y = self.distribution(score, params).rvs(random_state=rng)
        return np.c_[y, AMOUNTS] if isinstance(self.outcome, Poisson) else y

    def log_likelihood(self, y, score, params):
        return self.distribution(score, params).logpmf(y.reshape(N, -1)[:, 0]).sum()


class Grades:
    outcome = Ordered(n_classes=4)

    def own(self, rng):
        return {"log_gaps": rng.normal(0, 1.5, 2)}

    def at_most(self, score, params):
        cutpoints = np.r_[0, np.exp(params["log_gaps"]).cumsum()]
        return expit(cutpoints - cutpoints.mean() - score[:, None])

    def draw(self, score, params, rng):
        return (rng.random((N, 1)) > self.at_most(score, params)).sum(axis=1)

    def log_likelihood(self, y, score, params):
        with np.errstate(divide="ignore"):
            return np.log(np.diff(self.at_most(score, params), prepend=0, append=1)[np.arange(N), y]).sum()


class Times:
    outcome, edges = Survival(), np.r_[-600, KNOTS, 600]

    def own(self, rng):
        return {"log_shape": rng.normal(0, 1.5), "shape_changes": rng.normal(0, 0.5, 4)}

    def spline(self, params):
        """The slopes, and the log cumulative hazard at the edges."""
        steps = np.r_[0, params["shape_changes"].cumsum()]
        slopes = np.exp(params["log_shape"] + steps - steps.mean())
        heights = np.r_[0, np.cumsum(slopes * np.diff(self.edges))]
        return slopes, heights - np.interp(0, self.edges, heights) + LEARNED["log_hazard"]

    def draw(self, score, params, rng):
        times = np.exp(np.interp(np.log(rng.exponential(size=N)) - score, self.spline(params)[1], self.edges))
        ends = rng.uniform(0, 6, N)
        return np.c_[np.minimum(times, ends), times <= ends]

    def log_likelihood(self, y, score, params):
        (slopes, heights), log_time = self.spline(params), np.log(y[:, 0])
        log_total = score + np.interp(log_time, self.edges, heights)
        return np.sum(y[:, 1] * (log_total + np.log(slopes[np.searchsorted(KNOTS, log_time)])) - np.exp(log_total))


def negative_binomial(score, params):
    return stats.nbinom(1 / params["dispersion"], 1 / (1 + params["dispersion"] * AMOUNTS * np.exp(score)))


POISSON = Discrete(Poisson(), lambda score, _: stats.poisson(AMOUNTS * np.exp(score)))
SPREAD = Discrete(NegativeBinomial(), negative_binomial, lambda rng: {"dispersion": rng.normal() ** 2})
BINOMIAL = Discrete(Binomial(), lambda score, _: stats.binom(AMOUNTS.astype(int), expit(score)))
BERNOULLI = Discrete(Classes(), lambda score, _: stats.bernoulli(expit(score)))


def scores(x, params):
    weights = np.exp(x @ params.get("gate_coef", np.zeros(2)))
    pooled = np.add.reduceat(weights * (x @ params["coef"]), OFFSETS) / np.add.reduceat(weights, OFFSETS)
    return params["intercept"] + pooled + params.get("group_effect", np.zeros(4))[GROUPS]


def ranks(replications, label, *, gated=False, grouped=False, simulated=None):
    rule, simulated, rows = mi.Attention(0.5) if gated else mi.models.geometric, simulated or label, []
    hyper = {
        "outcome": label.outcome,
        "pooling": rule,
        "priors": Priors(dist.Normal(), dist.Normal()),
        "scores": Linear(),
    }
    per_bag = {"exposure": AMOUNTS, "trials": AMOUNTS} | ({GROUP_CODES: GROUPS[:, None]} if grouped else {})
    fold = Fold(np.ones(N), unscaled(2), unscaled(0), None, {name: np.asarray(own) for name, own in LEARNED.items()})
    for seed in range(replications):
        rng = np.random.default_rng([seed, 300])
        truth = {"intercept": rng.normal(), "coef": rng.normal(size=2)} | simulated.own(rng)
        truth |= {"gate_coef": rng.normal(size=2)} if gated else {}
        truth |= {"group_sd": (sd := rng.gamma(2, 0.5, 1)), "group_effect": rng.normal(0, sd, 4)} if grouped else {}
        x = 0.7 * (np.repeat(rng.normal(size=(N, 2)), SIZES, axis=0) + rng.normal(size=(SIZES.sum(), 2)))
        y, data = simulated.draw(scores(x, truth), truth, rng), replace(dataset(x), per_bag=per_bag)
        target = LabelTarget(Problem(linear, hyper, label.outcome), Solver(seed=seed), data, y)
        draws = with_group_effects(SETTINGS._infer(target, [fold], silent)[0].params, fold)
        values = {name: np.concatenate([[truth[name]], thinned(draws[name])]) for name in truth if name in draws}
        each = [dict(zip(values, own, strict=True)) for own in zip(*values.values(), strict=True)]
        values["log-likelihood"] = np.array([label.log_likelihood(y, scores(x, own), own) for own in each])
        found = {name: np.ravel(rank_of_first(own)) for name, own in values.items()}
        rows.append({f"{name}[{k}]": rank for name, own in found.items() for k, rank in enumerate(own)})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 300
    studies = {
        "ordinal": lambda: ranks(count, Grades()),
        "Poisson": lambda: ranks(count, POISSON),
        "negative binomial": lambda: ranks(count, SPREAD),
        "binomial with group effects": lambda: ranks(count, BINOMIAL, grouped=True),
        "survival": lambda: ranks(count, Times()),
        "attention": lambda: ranks(count, BERNOULLI, gated=True),
        "wrong: negative binomial data, Poisson model": lambda: ranks(count, POISSON, simulated=SPREAD),
    }
    for title, study in studies.items():
        # The six right models have 39 quantities between them.
        print(title, assess(study(), n_tests=39).round(4), "", sep="\n", flush=True)
