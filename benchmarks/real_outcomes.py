"""Grades, survival and potency on public data, each beside a regression on the bags' means.

Arguments: a folder with an .npz file for each study below, and any of their names. Each file holds the instances `X`,
each one's `bag`, and arrays with an entry per bag. Every model has its default settings.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mi_prob as mi

RULES = ("mean", "attention")


def bags_in(data, covariates=()):
    order = np.argsort(data["bag"], kind="stable")
    given = {name: data[name] for name in covariates} or None
    return mi.Bags.from_flat(
        data["X"][order].astype(np.promote_types(data["X"].dtype, np.float32)),
        np.unique(data["bag"], return_counts=True)[1],
        covariates=given,
    )


def kidney(data):
    models = {rule: mi.MIOrdinal(rule) for rule in ("none", *RULES)} | {"stack": mi.MIStackOrdinal()}
    return mi.compare(models, bags_in(data, ["age", "sex"]), data["y3"], cv=5, repeats=2)


def survival(bags, time, event, repeats):
    rules = RULES if bags.covariates is None else ("none", *RULES)
    models = {rule: mi.MISurvival(rule) for rule in rules} | {"stack": mi.MIStackSurvival()}
    return mi.compare(models, bags, pd.DataFrame({"time": time, "event": event}), cv=5, repeats=repeats)


def tcga_kirc_survival(data):
    return survival(bags_in(data), data["time"], data["event"], repeats=2)


def ki67_breast(data):
    return survival(bags_in(data), data["time"], data["event"], repeats=1)


def lung_cells(data):
    return survival(bags_in(data, ["age", "sex"]), data["survival_days"], data["event"], repeats=1)


def conformers(data):
    split = np.flatnonzero(data["is_train"]), np.flatnonzero(data["is_train"] == 0)
    models = {rule: mi.MIRegression(rule) for rule in RULES} | {"stack": mi.MIStackRegressor()}
    return mi.compare(models, bags_in(data), data["y"], cv=[split])


studies = {study.__name__: study for study in (kidney, tcga_kirc_survival, ki67_breast, lung_cells, conformers)}
for name in sys.argv[2:] or studies:
    print(name, studies[name](np.load(Path(sys.argv[1]) / f"{name}.npz")).round(4).to_string(), sep="\n", flush=True)
