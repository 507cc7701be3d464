"""Grades, survival and potency on public data, each beside a regression on the bags' means.

Arguments: a folder with kidney.npz, lung_cells.npz and conformers.npz, and any of those names. Each holds the instances
`X`, each one's `bag`, and arrays with an entry per bag. Every model has its default settings.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mi_prob as mi

RULES = ("mean", "learned", "attention")


def bags_in(data, covariates=()):
    order = np.argsort(data["bag"], kind="stable")
    given = {name: data[name] for name in covariates} or None
    return mi.Bags.from_flat(data["X"][order], np.unique(data["bag"], return_counts=True)[1], covariates=given)


def kidney(data):
    models = {rule: mi.MIOrdinal(rule) for rule in ("none", *RULES)}
    return mi.compare(models, bags_in(data, ["age", "sex"]), data["y3"], cv=5, repeats=2)


def lung_cells(data):
    y = pd.DataFrame({"time": data["survival_days"], "event": data["event"]})
    models = {rule: mi.MISurvival(rule) for rule in ("none", "mean", "attention")}
    return mi.compare(models, bags_in(data, ["age", "sex"]), y, cv=5, repeats=1)


def conformers(data):
    split = np.flatnonzero(data["is_train"]), np.flatnonzero(data["is_train"] == 0)
    return mi.compare({rule: mi.MIRegression(rule) for rule in RULES}, bags_in(data), data["y"], cv=[split])


studies = {study.__name__: study for study in (kidney, conformers, lung_cells)}
for name in sys.argv[2:] or studies:
    print(name, studies[name](np.load(Path(sys.argv[1]) / f"{name}.npz")).round(4).to_string(), sep="\n", flush=True)
