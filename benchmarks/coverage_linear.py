"""How often the default 90% intervals cover fixed truths, as Markdown rows.

Arguments: the inference method, the number of simulations, and the names of the designs, by default all. The labels
come from the NumPy formulas here, and not from the library's simulators.
"""

import sys
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize
from scipy.special import expit, logsumexp, softmax
from statsmodels.miscmodels.ordinal_model import OrderedModel

import mi_prob as mi

N_NEW = 50
CUTPOINTS = np.array([-1.0, 1.0])
TRIALS = 10
POOLS = {
    "mean": lambda z: z.mean(axis=1),
    "sum": lambda z: z.sum(axis=1),
    "max": lambda z: z.max(axis=1),
    "learned": lambda z: logsumexp(z, axis=1) - np.log(z.shape[1]),
    "arithmetic": lambda z: np.log(expit(z).sum(axis=1) / expit(-z).sum(axis=1)),
    "noisy_or": lambda z: np.log(np.expm1(np.logaddexp(0, z).sum(axis=1))),
    "attention": lambda z: (softmax(z, axis=1) * z).sum(axis=1),
}


@dataclass(frozen=True)
class Design:
    outcome: str
    n_bags: int
    coef: list[float]
    pooling: str = "mean"
    size: int = 5
    within: float = 1.0
    """The instances' deviation from their bag's centre. The centres have a deviation of `between`."""
    between: float = 1.0
    correlation: float = 0.0
    """Of neighbouring features."""
    level: float = 0.0
    """The median bag's score."""
    group_size: int = 1
    """Related bags have nearly one centre. They share their class, or half the variance of their noise."""
    largest_group: int = 0
    """The first group's size, if it differs."""
    slope_sd: float = 0.0
    """Of the first coefficient, between groups. Their bags then have centres and noise of their own."""
    twin: float = 0.0
    """The correlation of the first two features."""

    @cached_property
    def groups(self):
        others = np.arange(self.n_bags - self.largest_group) // self.group_size
        return np.r_[np.zeros(self.largest_group, int), others + bool(self.largest_group)]

    def features(self, groups, rng):
        n_bags, width = len(groups), len(self.coef)
        centres = rng.normal(size=(groups[-1] + 1, 1, width))[groups]
        values = self.between * centres + self.within * rng.normal(size=(n_bags, self.size, width))
        values[..., 1] = self.twin * values[..., 0] + np.sqrt(1 - self.twin**2) * values[..., 1]
        lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
        return values @ np.linalg.cholesky(self.correlation**lags).T

    @cached_property
    def intercept(self):
        scores = self.features(np.arange(1000), np.random.default_rng(0)) @ self.coef
        return optimize.brentq(lambda b: np.median(POOLS[self.pooling](scores + b)) - self.level, -25, 25)

    def labels(self, score, rng, groups=None):
        def shared(draw):
            return draw(size=len(score)) if groups is None else draw(size=groups[-1] + 1)[groups]

        match self.outcome:
            case "classes":
                return (shared(rng.logistic) < score).astype(int)
            case "grades":
                return np.digitize(score + shared(rng.logistic), CUTPOINTS)
            case "normal":
                return score + (shared(rng.normal) + rng.normal(size=len(score))) / np.sqrt(2)
            case "student_t":
                return score + rng.standard_t(3, len(score))
            case "poisson":
                return rng.poisson(np.exp(score))
            case "negative_binomial":
                return rng.poisson(np.exp(score) * rng.gamma(2, 0.5, len(score)))
            case "beta":
                return rng.beta(10 * expit(score), 10 * expit(-score))
            case "binomial":
                return rng.binomial(TRIALS, expit(score))
        event, end = rng.weibull(1.3, len(score)) * np.exp(-score / 1.3), rng.uniform(0.3, 3, len(score))
        return pd.DataFrame({"time": np.minimum(event, end), "event": event < end})

    def model(self, inference):
        if self.outcome == "classes":
            rule = {"mean": "geometric", "max": "most_likely"}.get(self.pooling, self.pooling)
            return mi.MILogistic(rule, inference=inference)
        if kind := {"grades": mi.MIOrdinal, "survival": mi.MISurvival}.get(self.outcome):
            return kind(self.pooling, inference=inference)
        trials = TRIALS if self.outcome == "binomial" else None
        return mi.MIRegression(self.pooling, noise=self.outcome, trials=trials, inference=inference)

    def covers_predictions(self, model, bags, score, rng):
        """Of probabilities, survival to the time 1, or new labels."""
        if self.outcome == "survival":
            ends, truth = model.predict_survival_interval(bags, 1)[:, 0], np.exp(-np.exp(score))
        elif self.outcome == "grades":
            ends, truth = model.predict_interval(bags)[:, 0], expit(CUTPOINTS[0] - score)
        else:
            ends = model.predict_interval(bags)
            truth = expit(score) if self.outcome == "classes" else self.labels(score, rng)
        return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))

    def flat_width(self, bags, y):
        """The median width of statsmodels' intervals on the bags' means, which take the bags as independent."""
        means = bags.mean(axis=1)
        design = sm.add_constant(means)
        models = {
            "classes": lambda: sm.Logit(y, design).fit(disp=0).bse[1:],
            "normal": lambda: sm.OLS(y, design).fit().bse[1:],
            "poisson": lambda: sm.Poisson(y, design).fit(disp=0).bse[1:],
            "survival": lambda: sm.PHReg(y.time, means, y.event).fit().bse,
            "grades": lambda: OrderedModel(y, means, distr="logit").fit(method="bfgs", disp=0).bse[: means.shape[1]],
        }
        if self.pooling != "mean" or self.outcome not in models or self.n_bags < 2 * means.shape[1]:
            return np.nan
        try:
            return 2 * 1.645 * np.median(models[self.outcome]())
        except np.linalg.LinAlgError:
            return np.nan


def dense(width, total):
    """Fixed coefficients of many sizes, whose norm is `total`."""
    values = np.random.default_rng(width).normal(size=width)
    return list(values * total / np.linalg.norm(values))


def sparse(values, width):
    return [*values, *[0.0] * (width - len(values))]


DESIGNS = {
    "noisy_instances": Design("classes", 100, [0.7, -0.7, 0], size=20, within=3, between=0.75),
    "thirty_bags": Design("classes", 30, [1, -0.5]),
    "weak": Design("classes", 100, sparse([0.3], 5)),
    "sparse": Design("classes", 100, sparse([1, -1, 0.7], 20)),
    "dense": Design("classes", 100, dense(20, 2)),
    "correlated": Design("classes", 100, dense(20, 1.5), correlation=0.7),
    "twins": Design("classes", 200, [3, -3, 0.5, 0, 0], twin=0.98),
    "null": Design("classes", 100, [0.0] * 20),
    "very_large": Design("classes", 200, [8, -8]),
    "rare_class": Design("classes", 400, [1, -0.5, 0.3, 0], level=-3.5),
    "groups": Design("classes", 180, [1, -0.5, 0], group_size=6, within=0.3),
    "wide": Design("classes", 1000, sparse([0.5, -0.4, 0.3, 0.3, -0.2], 200), size=2),
    "few_bags": Design("classes", 60, dense(100, 2)),
    "arithmetic": Design("classes", 200, [1, -0.5, 0.3, 0], "arithmetic", size=10),
    "arithmetic_noisy": Design("classes", 200, [0.7, -0.7, 0], "arithmetic", size=20, within=3, between=0.75),
    "noisy_or": Design("classes", 200, [1, -0.5, 0.3, 0], "noisy_or", size=10),
    "noisy_or_large_bags": Design("classes", 100, [1.5, -1, 0], "noisy_or", size=200, between=0.3),
    "most_likely": Design("classes", 200, [1, -0.5, 0.3, 0], "max", size=10),
    "learned": Design("classes", 200, [1, -0.5, 0.3, 0], "learned", size=10),
    "attention": Design("classes", 200, [1, -0.5, 0.3, 0], "attention", size=10),
    "measured_weak": Design("normal", 60, sparse([0.25], 5)),
    "measured_sparse": Design("normal", 80, sparse([0.5, -0.3, 0.3], 20), correlation=0.7),
    "measured_large": Design("normal", 30, [30, -10, 1, 0.3]),
    "measured_few_bags": Design("normal", 60, dense(100, 2)),
    "measured_groups": Design("normal", 180, [0.5, -0.3, 0], group_size=6, within=0.3),
    "measured_twins": Design("normal", 80, [1.5, -1.5, 0.3, 0, 0], twin=0.98),
    "measured_one_large_group": Design("normal", 180, [0.5, -0.3, 0], group_size=3, within=0.3, largest_group=120),
    "measured_own_slopes": Design("normal", 300, [0.5, 0], group_size=15, slope_sd=0.7),
    "measured_max": Design("normal", 100, [1, -0.5, 0.3, 0], "max", size=10),
    "measured_sum": Design("normal", 100, [0.1, -0.05, 0.03, 0], "sum", size=10),
    "student_t": Design("student_t", 100, [1, -0.5, 0.3, 0]),
    "poisson": Design("poisson", 60, sparse([0.4, -0.1], 10), level=2.5),
    "negative_binomial": Design("negative_binomial", 100, [0.5, -0.3, 0.1, 0], level=2.5),
    "binomial": Design("binomial", 60, [0.5, -0.3, 0.1, 0]),
    "shares": Design("beta", 60, [1, -0.5, 0.3, 0], "arithmetic", size=20),
    "binomial_shares": Design("binomial", 60, [1, -0.5, 0.3, 0], "arithmetic", size=20, level=-1),
    "grades": Design("grades", 100, sparse([1, -0.5, 0.3], 10)),
    "survival": Design("survival", 50, sparse([0.5, -0.3], 6)),
    "survival_dense": Design("survival", 200, dense(40, 1), correlation=0.5),
}


def simulate(design, inference, seed):
    rng, coef = np.random.default_rng([seed, 24]), np.array(design.coef)
    related = np.arange(design.n_bags) if design.slope_sd else design.groups
    bags, new = design.features(related, rng), design.features(np.arange(N_NEW), rng)
    score, new_score = (POOLS[design.pooling](each @ coef + design.intercept) for each in (bags, new))
    if design.slope_sd:
        score = score + rng.normal(0, design.slope_sd, design.n_bags)[design.groups] * bags[..., 0].mean(axis=1)
        new_score = new_score + rng.normal(0, design.slope_sd, N_NEW) * new[..., 0].mean(axis=1)
    y = design.labels(score, rng, related)
    model = design.model(inference).fit(bags, y, groups=design.groups if design.group_size > 1 else None)
    rows = model.summary().query("kind == 'feature'")
    covers = ((rows.lower <= coef) & (coef <= rows.upper)).to_numpy()
    return {
        "not 0": covers[coef != 0].mean() if coef.any() else np.nan,
        "0": covers[coef == 0].mean() if not coef.all() else np.nan,
        "predictions": design.covers_predictions(model, new, new_score, rng),
        "width": np.median(rows.upper - rows.lower),
        "flat width": design.flat_width(bags, y) if seed < 20 else np.nan,
        "converged": model.converged_,
    }


def coverage(design, inference, n_simulations):
    with warnings.catch_warnings(action="ignore"):
        found = pd.DataFrame([simulate(design, inference, seed) for seed in range(n_simulations)], dtype=float)
    return found.mean().to_dict() | found[["width", "flat width"]].median().to_dict()


if __name__ == "__main__":
    for name in sys.argv[3:] or DESIGNS:
        design = DESIGNS[name]
        figures = coverage(design, sys.argv[1], int(sys.argv[2])).values()
        cells = [f"{value:.2f}".replace("nan", "") for value in figures]
        print(f"| {name} | {design.n_bags} × {len(design.coef)} |", " | ".join(cells), "|", flush=True)
