"""`mi.power` from simulated pilots, beside the power on fresh cohorts from the same population.

Arguments: the number of pilots, the number of fresh cohorts, and optionally the names of designs.
"""

import sys

import numpy as np
import pandas as pd
from harness import row

import mi_prob as mi


def shifted(count, rng, n_features, size):
    """The bags' means bear on a score, in three features."""
    means = rng.normal(size=(count, n_features))
    bags = mi.Bags(means[:, None] + rng.normal(size=(count, 10, n_features)))
    return bags, size * means[:, :3].sum(axis=1) / 3**0.5


def classes(count, rng, n_features=5, size=0.9):
    bags, scores = shifted(count, rng, n_features, size)
    return bags, scores + rng.logistic(size=count) > 0


def measured(count, rng):
    bags, scores = shifted(count, rng, 30, 0.65)
    return bags, scores + rng.normal(size=count)


def survival(count, rng):
    bags, scores = shifted(count, rng, 5, 0.55)
    event, end = rng.exponential(np.exp(-scores)), rng.exponential(2, count)
    return bags, pd.DataFrame({"time": np.minimum(event, end), "event": event < end})


def cells(count, rng):
    """Positive donors have a few cells of another state, which is not how the model makes labels."""
    y = rng.permutation(count) % 2
    instances = rng.normal(size=(count, 40, 6)) + rng.normal(0, 0.3, (count, 1, 6))
    instances[..., 0] += 3 * (rng.random((count, 40)) < 0.02 + 0.045 * y[:, None])
    return mi.Bags(instances), y


DESIGNS = {
    "classes": (mi.MILogistic("geometric"), classes),
    "measured": (mi.MIRegression(), measured),
    "survival": (mi.MISurvival(), survival),
    "cells": (mi.MILogistic(), cells),
    "nothing": (mi.MILogistic("geometric"), lambda count, rng: classes(count, rng, size=0)),
}
PILOT, PLANNED = 120, 60

n_pilots, n_fresh = map(int, sys.argv[1:3])
row("Design", "True power", "Mean estimate", "Mean error", "Range holds the truth")
for name in sys.argv[3:] or DESIGNS:
    model, cohort = DESIGNS[name]
    rng = np.random.default_rng(0)
    tests = (mi.association_test(model, *cohort(PLANNED, rng), n_permutations=199) for _ in range(n_fresh))
    truth = np.mean([test.p_value <= 0.05 for test in tests])
    found = pd.concat(
        mi.power(model, *cohort(PILOT, rng), PLANNED, n_simulations=50, random_state=seed) for seed in range(n_pilots)
    )
    shares = [truth, found.power.mean(), (found.power - truth).abs().mean()]
    holds = ((found.lower <= truth) & (truth <= found.upper)).sum()
    row(name, *(f"{own:.0%}" for own in shares), f"{holds} of {n_pilots}")
