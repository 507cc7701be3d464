"""How often the 90% intervals of the stacks, prototypes or kernel scores hold fixed truths, as Markdown rows.

Arguments: "stack", "prototypes" or "kernel", the number of simulations a design, and the designs, by default all. For
classes and grades the truth is each new bag's probability, for survival its probability of living to three times, and
for a measured label or a count a new one.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.base import clone

import mi_prob as mi

NEW_BAGS = 200
BAG_SIZE = 8
GROUP_SIZE = 5
TIMES = np.array([0.4, 0.8, 1.3])
FAMILIES = {
    "stack": (mi.MIStack, mi.MIStackRegressor),
    "prototypes": (mi.MIPrototypes, mi.MIPrototypesRegressor),
    "kernel": tuple(partial(kind, "learned", scores="kernel") for kind in (mi.MILogistic, mi.MIRegression)),
}


class Cohort(NamedTuple):
    bags: mi.Bags
    y: np.ndarray
    truth: np.ndarray
    groups: np.ndarray | None = None


class Design(NamedTuple):
    n_bags: int
    simulate: Callable[[int, np.random.Generator], Cohort]
    is_measured: bool = False
    class_weight: str | None = None
    stack: object = None
    """For a kind of label that only the stacks are tried on."""

    def model(self, family):
        if self.stack is not None:
            return clone(self.stack)
        classifier, regressor = FAMILIES[family]
        return regressor() if self.is_measured else classifier(class_weight=self.class_weight)


def instances(count, width, rng):
    """Each feature's mean over a bag has the variance 1."""
    return (rng.normal(size=(count, 1, width)) + rng.normal(size=(count, BAG_SIZE, width))) / np.sqrt(1 + 1 / BAG_SIZE)


def effect(x, sd):
    """Linear in the bags' means, with the same coefficients in every simulation."""
    coef = np.cos(1 + 2 * np.arange(x.shape[2]))
    return sd * x.mean(axis=1) @ coef / np.linalg.norm(coef)


def labelled(x, p, rng, covariates=None):
    return Cohort(mi.Bags(x, covariates=covariates), 1 * (rng.random(len(p)) < p), p)


def linear(count, rng, width=5, sd=1.5, intercept=0.0):
    x = instances(count, width, rng)
    return labelled(x, expit(intercept + effect(x, sd)), rng)


def curved(count, rng):
    x = instances(count, 5, rng)
    means = x.mean(axis=1)
    return labelled(x, expit(means[:, 0] ** 2 - 1 + means[:, 1]), rng)


def witness(count, rng):
    x = rng.normal(size=(count, BAG_SIZE, 5))
    return labelled(x, 1 - np.prod(expit(4.5 - 2 * x[..., 0] - x[..., 1]), axis=1), rng)


def rectangles(count, rng):
    sim = mi.simulate.rectangles(count, random_state=int(rng.integers(2**31)))
    return Cohort(sim.bags, sim.y, sim.probabilities)


def three_classes(count, rng):
    x = instances(count, 5, rng)
    p = softmax(1.2 * x.mean(axis=1)[:, :3], axis=1)
    return Cohort(mi.Bags(x), np.sum(rng.random((count, 1)) > p.cumsum(axis=1), axis=1), p)


def with_covariate(count, rng):
    x = instances(count, 5, rng)
    age = 0.6 * x.mean(axis=1)[:, 0] + 0.8 * rng.normal(size=count)
    return labelled(x, expit(effect(x, 1.2) + age), rng, {"age": age})


def related(count, rng):
    """The bags of a group are nearly the same."""
    groups = np.arange(count) // GROUP_SIZE
    return 0.98 * instances(groups[-1] + 1, 5, rng)[groups] + 0.2 * instances(count, 5, rng), groups


def shared_labels(count, rng):
    x, groups = related(count, rng)
    p = expit(effect(x, 1.5))
    return Cohort(mi.Bags(x), 1 * (rng.random(count)[groups] < p), p, groups)


def shared_luck(count, rng):
    """Unrelated instances, but the labels of a group come from one random number."""
    x = instances(count, 5, rng)
    groups = np.arange(count) // GROUP_SIZE
    p = expit(effect(x, 1.0))
    return Cohort(mi.Bags(x), 1 * (rng.random(count)[groups] < p), p, groups)


def balanced(count, rng):
    """Class weights ask for the probabilities in a population with even classes."""
    cohort = linear(count, rng, intercept=-2.5)
    prevalence = expit(-2.5 + 1.5 * np.random.default_rng(0).normal(size=100_000)).mean()
    odds = cohort.truth / (1 - cohort.truth) * (1 - prevalence) / prevalence
    return cohort._replace(truth=odds / (1 + odds))


def measured(count, rng, width=5, sd=1.5, freedom=1000):
    x = instances(count, width, rng)
    y = effect(x, sd) + rng.standard_t(freedom, count)
    return Cohort(mi.Bags(x), y, y)


def measured_with_covariate(count, rng):
    x = instances(count, 5, rng)
    age = rng.normal(size=count)
    y = effect(x, 1.0) + 2 * age + rng.normal(size=count)
    return Cohort(mi.Bags(x, covariates={"age": age}), y, y)


def measured_in_groups(count, rng):
    x, groups = related(count, rng)
    y = effect(x, 1.5) + rng.normal(size=count)[groups] + 0.3 * rng.normal(size=count)
    return Cohort(mi.Bags(x), y, y, groups)


def measured_at_sites(count, rng):
    """Ten bags a site, whose level matters more than the instances."""
    x = instances(count, 5, rng)
    sites = np.arange(count) // 10
    y = effect(x, 1.0) + 1.5 * rng.normal(size=count)[sites] + 0.5 * rng.normal(size=count)
    return Cohort(mi.Bags(x), y, y, sites)


def linear_scores(count, rng, width=5, sd=1.0):
    x = instances(count, width, rng)
    return mi.Bags(x), effect(x, sd), None


def lesion_scores(count, rng):
    """One instance of half the bags lies apart."""
    x = rng.normal(size=(count, BAG_SIZE, 5))
    has_lesion = rng.random(count) < 0.5
    x[has_lesion, 0, :2] += 3
    return mi.Bags(x), 1.5 * has_lesion - 0.75, None


def scores_with_covariate(count, rng):
    x = instances(count, 5, rng)
    age = 0.6 * x.mean(axis=1)[:, 0] + 0.8 * rng.normal(size=count)
    return mi.Bags(x, covariates={"age": age}), effect(x, 0.7) + 0.7 * age, None


def related_scores(count, rng):
    x, groups = related(count, rng)
    return mi.Bags(x), effect(x, 1.0), groups


def luck(count, groups, rng):
    """Uniform numbers, of which a group has one."""
    return rng.random(count)[np.arange(count) if groups is None else groups]


def grades(scores, count, rng):
    bags, eta, groups = scores(count, rng)
    up_to = expit(np.array([-1.5, 0.0, 2.0]) - 1.5 * eta[:, None])
    y = np.sum(luck(count, groups, rng)[:, None] > up_to, axis=1)
    return Cohort(bags, y, np.diff(up_to, prepend=0, append=1), groups)


def times(scores, count, rng):
    """From a Weibull distribution, with about a third censored."""
    bags, eta, groups = scores(count, rng)
    event = (-np.log(luck(count, groups, rng)) / np.exp(eta)) ** (1 / 1.5)
    end = rng.uniform(0, 3, count)
    y = pd.DataFrame({"time": np.minimum(event, end), "event": event <= end})
    return Cohort(bags, y, np.exp(-np.exp(eta)[:, None] * TIMES**1.5), groups)


def counts(scores, count, rng, rate=5.0, sd_of_extra=0.0):
    bags, eta, groups = scores(count, rng)
    exposure = rng.uniform(0.5, 2, count)
    y = rng.poisson(rate * exposure * np.exp(0.5 * eta + sd_of_extra * rng.normal(size=count)))
    return Cohort(mi.Bags(bags, covariates={"exposure": exposure}), y, y, groups)


def successes(count, rng):
    bags, eta, groups = linear_scores(count, rng)
    y = rng.binomial(200, expit(eta - 1))
    return Cohort(bags, y, y, groups)


SCORES = {
    "linear": linear_scores,
    "null": partial(linear_scores, sd=0),
    "weak": partial(linear_scores, sd=0.35),
    "20_features": partial(linear_scores, width=20),
    "lesion": lesion_scores,
    "covariate": scores_with_covariate,
    "related_bags": related_scores,
}
POISSON = mi.MIStackRegressor(noise="poisson", exposure="exposure")
NEGATIVE_BINOMIAL = mi.MIStackRegressor(noise="negative_binomial", exposure="exposure")
ONLY_STACKS = {
    **{f"grades_{name}": Design(100, partial(grades, own), stack=mi.MIStackOrdinal()) for name, own in SCORES.items()},
    **{f"times_{name}": Design(100, partial(times, own), stack=mi.MIStackSurvival()) for name, own in SCORES.items()},
    "poisson": Design(60, partial(counts, linear_scores), stack=POISSON),
    "poisson_large": Design(60, partial(counts, linear_scores, rate=500), stack=POISSON),
    "poisson_overdispersed": Design(60, partial(counts, SCORES["null"], rate=50, sd_of_extra=0.5), stack=POISSON),
    "negative_binomial": Design(60, partial(counts, lesion_scores, rate=20, sd_of_extra=0.5), stack=NEGATIVE_BINOMIAL),
    "binomial": Design(60, successes, stack=mi.MIStackRegressor(noise="binomial", trials=200)),
}
DESIGNS = {
    "linear": Design(100, linear),
    "few_bags": Design(40, linear),
    "many_bags": Design(400, linear),
    "20_features": Design(100, partial(linear, width=20, sd=2.4)),
    "50_features": Design(100, partial(linear, width=50, sd=2.4)),
    "null": Design(100, partial(linear, sd=0)),
    "weak": Design(100, partial(linear, sd=0.5)),
    "strong": Design(100, partial(linear, sd=5)),
    "rare_class": Design(100, partial(linear, intercept=-2.5)),
    "class_weights": Design(100, balanced, class_weight="balanced"),
    "curved": Design(100, curved),
    "witness": Design(100, witness),
    "rectangles": Design(100, rectangles),
    "many_rectangles": Design(400, rectangles),
    "three_classes": Design(100, three_classes),
    "covariate": Design(100, with_covariate),
    "related_bags": Design(100, shared_labels),
    "related_labels": Design(100, shared_luck),
    "measured": Design(40, measured, is_measured=True),
    "measured_null": Design(40, partial(measured, sd=0), is_measured=True),
    "measured_heavy_tails": Design(40, partial(measured, freedom=2), is_measured=True),
    "measured_covariate": Design(40, measured_with_covariate, is_measured=True),
    "measured_groups": Design(40, measured_in_groups, is_measured=True),
    "measured_sites": Design(40, measured_at_sites, is_measured=True),
}


def simulation(design, family, seed):
    """The share of new bags whose interval holds the truth, and the intervals' mean width."""
    rng = np.random.default_rng(seed)
    train = design.simulate(design.n_bags, rng)
    new = design.simulate(NEW_BAGS, rng)
    model = design.model(family).fit(train.bags, train.y, groups=train.groups)
    has_curves = hasattr(model, "predict_survival")
    ends = model.predict_survival_interval(new.bags, TIMES) if has_curves else model.predict_interval(new.bags)
    return np.mean((ends[..., 0] <= new.truth) & (new.truth <= ends[..., 1])), np.mean(np.diff(ends))


if __name__ == "__main__":
    family = sys.argv[1]
    count = int(sys.argv[2])
    designs = DESIGNS | ONLY_STACKS if family == "stack" else DESIGNS
    for name in sys.argv[3:] or designs:
        covered, widths = np.transpose([simulation(designs[name], family, seed) for seed in range(count)])
        coverage = f"{covered.mean():.3f} ± {covered.std() / np.sqrt(count):.3f}"
        print(f"| {name} | {designs[name].n_bags} | {coverage} | {widths.mean():.2f} |", flush=True)
