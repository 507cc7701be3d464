"""Errors and power of association_test and find_instances. Give it a file of cohort generators, and perhaps parts."""

import runpy
import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import timed

import mi_prob as mi

COHORTS = runpy.run_path(sys.argv[1])


def row(*cells):
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def confounded(seed, n_bags=60, **settings):
    """Age and batch move the features and the label, and nothing else links them."""
    sim = mi.simulate.cells(n_bags, 6, shares=(0.02, 0.02), sizes=(4, 12), random_state=seed, **settings)
    return sim.bags, sim.y, np.random.default_rng([seed, 1])


def risk_of(bags):
    return (bags.covariates.age.to_numpy() - 52) / 16 + bags.covariates.batch.cat.codes.to_numpy() / 1.5 - 1


def plain(seed):
    bags, y, _ = confounded(seed, confounding=0)
    return mi.MILogistic(), list(bags), y


def batches(seed):
    return mi.MILogistic(), *confounded(seed, confounding=2)[:2]


def batches_ignored(seed):
    bags, y, _ = confounded(seed, confounding=2)
    return mi.MILogistic(), list(bags), y


def rare_class(seed):
    """The batch is a number, and the one with most cases also has the noisiest features."""
    bags, _, rng = confounded(seed, 80)
    batch = bags.covariates.batch.cat.codes.to_numpy()
    y = rng.random(80) < np.array([0.05, 0.5, 0.05, 0.1])[batch]
    noisy = [bag + rng.normal(0, 2.0 * (own == 1), bag.shape[1]) for bag, own in zip(bags, batch, strict=True)]
    return mi.MILogistic(), mi.Bags(noisy, covariates={"batch": batch}), y


def patients(seed):
    """One to four bags of a patient share a label and a shift."""
    bags, y, rng = confounded(seed, 90, confounding=0)
    owner = np.repeat(np.arange(90), rng.integers(1, 5, 90))[:90]
    shifts = rng.normal(0, 1, (90, 6))[owner]
    return mi.MILogistic(), mi.Bags([bag + own for bag, own in zip(bags, shifts, strict=True)], groups=owner), y[owner]


def more_slides_in_cases(seed):
    """Eight of 30 patients have six bags and are mostly cases. The others have one."""
    rng, counts = np.random.default_rng(seed), np.repeat([6, 1], [8, 22])
    owner, y = np.repeat(np.arange(30), counts), rng.random(30) < np.where(counts > 1, 0.85, 0.2)
    bags = rng.normal(size=(len(owner), 10, 6)) + rng.normal(0, 0.3, (len(owner), 1, 6))
    return mi.MILogistic(), mi.Bags(bags, groups=owner), y[owner]


def measured_in_groups(seed):
    bags, _, rng = confounded(seed)
    owner = rng.integers(20, size=60)
    shifted = [bag + own for bag, own in zip(bags, rng.normal(0, 1, (20, 6))[owner], strict=True)]
    y = risk_of(bags) + rng.normal(size=20)[owner] + rng.standard_t(3, 60) / 2
    return mi.MIRegression(), mi.Bags(shifted, covariates=bags.covariates, groups=owner), y


def grades(seed):
    bags, _, rng = confounded(seed)
    return mi.MIOrdinal(), bags, np.digitize(risk_of(bags) + rng.logistic(size=60), [-1, 1])


def counts(seed):
    """Overdispersed, over an exposure that is the bag's size."""
    bags, _, rng = confounded(seed)
    y = rng.poisson(bags.sizes * np.exp(risk_of(bags) / 2) * rng.gamma(3, 1 / 3, 60))
    return mi.MIRegression(noise="poisson", exposure="size"), bags, y


def survival(seed):
    bags, _, rng = confounded(seed)
    times, ends = rng.exponential(size=60) / np.exp(risk_of(bags)), rng.uniform(0, 3, 60)
    return mi.MISurvival(), bags, pd.DataFrame({"time": np.minimum(times, ends), "event": times <= ends})


def size():
    nulls = (plain, batches, rare_class, patients, more_slides_in_cases, measured_in_groups, grades, counts, survival)
    for cohort, count in (*((each, 400) for each in nulls), (batches_ignored, 40)):
        results = [mi.association_test(*cohort(seed), n_permutations=199) for seed in range(count)]
        rejected, effects = np.transpose([(own.p_value <= 0.05, own.effect_size) for own in results])
        row(cohort.__name__, count, rejected.mean(), f"effect {effects.mean():.2f} ± {effects.std():.2f}")


def power():
    cohorts = (COHORTS["cells"](80, seed)[:2] for seed in range(20))
    seconds, results = zip(*(timed(partial(mi.association_test, mi.MIStack(), *own)) for own in cohorts), strict=True)
    p_values = np.array([own.p_value for own in results])
    row("cells: power, share at 0.001, seconds", np.mean(p_values <= 0.05), np.mean(p_values <= 0.001), max(seconds))


def discoveries(model, n_seeds=20):
    figures = []
    for seed in range(n_seeds):
        bags, y, truth = COHORTS["slides"](80, seed)
        seconds, table = timed(partial(mi.find_instances, model, bags, y))
        truth = np.concatenate(truth)
        figures.append(((table.found & ~truth).sum() / max(table.found.sum(), 1), table.found[truth].mean(), seconds))
        row(model, seed, *figures[-1])
    row(model, "mean false share, recall and seconds", *np.mean(figures, axis=0))


def null_discoveries():
    model = mi.MILogistic("noisy_or", tol=1e-4)
    cohorts = {
        "slides without lesions": lambda seed: mi.simulate.slides(40, 8, shares=(0, 0), sizes=100, random_state=seed),
        "confounded cells": lambda seed: mi.simulate.cells(40, 8, shares=(0.02, 0.02), sizes=100, random_state=seed),
    }
    for name, simulate in cohorts.items():
        sims = map(simulate, range(100))
        row(name, np.mean([mi.find_instances(model, sim.bags, sim.y).found.any() for sim in sims]))


PARTS = {part.__name__: part for part in (size, power, null_discoveries)}
PARTS["noisy_or"] = partial(discoveries, mi.MILogistic("noisy_or"))
PARTS["stack"] = partial(discoveries, mi.MIStack())
for name in sys.argv[2:] or PARTS:
    PARTS[name]()
