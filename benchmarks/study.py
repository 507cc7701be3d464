"""Errors and power of association_test and find_instances.

Arguments: a file of cohort generators, a folder with ct_rsna.npz and colon_nuclei.npz, and any parts.
"""

import runpy
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from harness import row, timed
from study_designs import ALTERNATIVES, NULLS
from study_lesions import LESIONS

import mi_prob as mi

COHORTS = runpy.run_path(sys.argv[1])
NOISY_OR = mi.MILogistic("noisy_or")


def rejections(designs):
    """400 cohorts each: 20 sets of bags, with 20 draws of their labels. Those that the test refuses do not count."""
    for name, design in designs.items():
        p_values = []
        for seed in range(1000, 1020):
            model, bags, draw = design(np.random.default_rng(seed))
            for _ in range(20):
                try:
                    result = mi.association_test(model, bags, draw(), n_permutations=99, random_state=seed)
                    p_values.append(result.p_value)
                except ValueError as error:
                    if "give every bag's label away" not in str(error):
                        raise
        row(name, len(p_values), np.mean(np.less_equal(p_values, 0.05)))


def power():
    cohorts = (COHORTS["cells"](80, seed)[:2] for seed in range(20))
    seconds, results = zip(*(timed(partial(mi.association_test, mi.MIStack(), *own)) for own in cohorts), strict=True)
    p_values = np.array([own.p_value for own in results])
    row("cells: power, share at 0.001, seconds", np.mean(p_values <= 0.05), np.mean(p_values <= 0.001), max(seconds))


def errors(model, bags, y, truth, **options):
    """The false share of the instances found, and the share of the true ones that are found."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = mi.find_instances(model, bags, y, **options).found.to_numpy()
    return (found & ~truth).sum() / max(found.sum(), 1), found[truth].mean()


def discoveries(model, n_seeds=20):
    figures = []
    for seed in range(n_seeds):
        bags, y, truth = COHORTS["slides"](80, seed)
        seconds, own = timed(partial(errors, model, bags, y, np.concatenate(truth)))
        figures.append((*own, seconds))
        row(model, seed, *figures[-1])
    row(model, "mean false share, recall and seconds", *np.mean(figures, axis=0))


def lesions():
    for name, design in LESIONS.items():
        row(name, *np.mean([errors(NOISY_OR, *design(np.random.default_rng(seed))) for seed in range(1000, 1020)], 0))


def real():
    for name in ("ct_rsna", "colon_nuclei"):
        data = np.load(Path(sys.argv[2]) / f"{name}.npz")
        bags = mi.Bags.from_flat(data["X"].astype(np.float32), np.bincount(data["bag"]))
        for model in (mi.MIStack(), NOISY_OR, mi.MILogistic("attention")):
            for empirical_null in (True, False):
                figures = errors(model, bags, data["y"], data["instance_y"] == 1, empirical_null=empirical_null)
                row(name, model, f"{empirical_null=}", *figures)


def null_discoveries():
    model = mi.MILogistic("noisy_or", tol=1e-4)
    cohorts = {
        "slides without lesions": lambda seed: mi.simulate.slides(40, 8, shares=(0, 0), sizes=100, random_state=seed),
        "confounded cells": lambda seed: mi.simulate.cells(40, 8, shares=(0.02, 0.02), sizes=100, random_state=seed),
    }
    for name, simulate in cohorts.items():
        sims = map(simulate, range(100))
        row(name, np.mean([mi.find_instances(model, sim.bags, sim.y).found.any() for sim in sims]))


PARTS = {part.__name__: part for part in (power, lesions, real, null_discoveries)}
PARTS["size"] = partial(rejections, NULLS)
PARTS["confounded_power"] = partial(rejections, ALTERNATIVES)
PARTS["noisy_or"] = partial(discoveries, NOISY_OR)
PARTS["stack"] = partial(discoveries, mi.MIStack(), n_seeds=10)
for name in sys.argv[3:] or PARTS:
    PARTS[name]()
