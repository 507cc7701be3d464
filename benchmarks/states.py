"""The false discovery rate, power and coverage of `find_states` on simulated cohorts, and its time.

Arguments: the number of cohorts, and optionally the names of designs. With `time`, it runs on 100,000 cells.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import row, timed
from scipy.special import expit

import mi_prob as mi

SHARES = np.array([0.05, 0.3, 0.2, 0.15, 0.1, 0.08, 0.06, 0.04, 0.015, 0.005])
TO_15_PERCENT = np.log2(0.15 / 0.85 / (0.05 / 0.95))


def lognormal(shape, rng, sd=0.6):
    return rng.lognormal(0, sd, shape)


def dirichlet(shape, rng):
    return rng.gamma(20 * SHARES, 1 / (20 * SHARES), shape)


def often_absent(shape, rng):
    return rng.lognormal(0, 0.6, shape) * ((rng.random(shape) > 0.3) | (np.arange(shape[1]) == 1))


def cohort(rng, changes=(), n_bags=(30, 30), noise=lognormal, sizes=(500, 500), shares=SHARES, design=None):
    """Bags, labels, states, and each state's true log₂ fold change."""
    y = np.repeat([0, 1], n_bags)
    truth = np.zeros(len(shares))
    truth[list(dict(changes))] = list(dict(changes).values())
    y, x, factors, details = (y, y, 1, {}) if design is None else design(y, len(shares), rng)
    levels = shares * noise((len(x), len(shares)), rng) * factors * 2 ** np.outer(x, np.maximum(truth, -99))
    counts = 1 + (np.where(x > 0, sizes[1], sizes[0]) * rng.lognormal(0, 0.5, len(x))).astype(int)
    states = [rng.choice(len(shares), count, p=own / own.sum()) for count, own in zip(counts, levels, strict=True)]
    return mi.Bags.from_flat(np.hstack(states)[:, None], counts, **details), y, states, truth


def confounded(y, n_states, rng, bend=lambda age: age):
    age, batch = rng.normal(size=len(y)), rng.integers(4, size=len(y))
    y = 1 * (rng.random(len(y)) < expit(1.2 * bend(age) + np.linspace(-1.5, 1.5, 4)[batch]))
    effects = np.outer(bend(age), rng.normal(0, 0.4, n_states)) + rng.normal(0, 0.6, (4, n_states))[batch]
    return y, y, np.exp(effects), {"covariates": {"age": age, "batch": batch.astype(str).astype(object) + "b"}}


def repeated(y, n_states, rng):
    groups = np.repeat(np.arange(len(y)), rng.integers(1, 5, len(y)))
    return y[groups], y[groups], rng.lognormal(0, 0.7, (len(y), n_states))[groups], {"groups": groups}


def paired(y, n_states, rng):
    groups = np.arange(len(y)) % (len(y) // 2)
    return y, y, rng.lognormal(0, 1.5, (len(y), n_states))[groups], {"groups": groups}


def noisier_cases(y, n_states, rng):
    return y, y, np.exp(y[:, None] * rng.normal(0, 0.8, (len(y), n_states))), {}


def measured(y, n_states, rng):
    values = rng.lognormal(0, 0.7, len(y))
    return values, (values - values.mean()) / values.std(), 1, {}


def survival(y, n_states, rng):
    """Age moves both the hazard and the shares."""
    age = rng.normal(size=len(y))
    event, end = rng.exponential(size=(2, len(y))) * [np.exp(-age), np.full(len(y), 1.5)]
    times = pd.DataFrame({"time": np.minimum(event, end), "event": event < end})
    return times, y * 0, np.exp(np.outer(age, rng.normal(0, 0.5, n_states))), {"covariates": {"age": age}}


GROWS = {0: TO_15_PERCENT}
MANY = np.r_[0.05, 0.95 * np.geomspace(1, 0.003, 39) / np.geomspace(1, 0.003, 39).sum()]
DESIGNS = {
    "nothing": {},
    "grows": {"changes": GROWS},
    "grows_noisy": {"changes": GROWS, "noise": partial(lognormal, sd=1)},
    "grows_dirichlet": {"changes": GROWS, "noise": dirichlet},
    "lost": {"changes": {0: -np.inf}},
    "largest_grows": {"changes": {1: 3}, "noise": partial(lognormal, sd=0.2), "sizes": (3000, 3000)},
    "three_change": {"changes": {0: 1.5, 2: 1, 4: 1}},
    "forty_states": {"changes": GROWS, "shares": MANY},
    "four_states": {"changes": GROWS, "shares": np.array([0.05, 0.5, 0.3, 0.15])},
    "larger_cases": {"changes": GROWS, "sizes": (150, 1500), "noise": often_absent},
    "larger_cases_nothing": {"sizes": (100, 2000), "shares": MANY},
    "tiny_bags": {"sizes": (8, 25), "n_bags": (100, 100)},
    "few_donors": {"changes": GROWS, "n_bags": (4, 4)},
    "few_donors_nothing": {"n_bags": (4, 4)},
    "few_noisier_cases": {"n_bags": (50, 6), "design": noisier_cases, "sizes": (3000, 3000)},
    "confounded": {"changes": GROWS, "design": confounded},
    "confounded_nothing": {"design": confounded},
    "confounded_bent": {"design": partial(confounded, bend=lambda age: 1.5 * np.abs(age) - 1.2)},
    "repeated_samples": {"design": repeated, "n_bags": (12, 12)},
    "paired": {"changes": GROWS, "design": paired, "n_bags": (10, 10)},
    "measured": {"changes": {0: 0.7}, "design": measured},
    "survival_confounded": {"design": survival},
}


def measure(name, count):
    rng, results = np.random.default_rng(0), []
    for _ in range(count):
        bags, y, states, truth = cohort(rng, **DESIGNS[name])
        table = mi.find_states(bags, y, states)
        true = truth[table.state.to_numpy(int)]
        false_share = (table.found & (true == 0)).sum() / max(1, table.found.sum())
        holds = ((table.lower <= true) & (true <= table.upper)).to_numpy()
        changed = [table.found[true != 0].mean(), holds[true != 0].mean()] if true.any() else [np.nan] * 2
        results.append([false_share, *changed, holds[true == 0].mean()])
    row(name, *("" if np.isnan(own) else f"{own:.1%}" for own in np.mean(results, axis=0)))


if sys.argv[1] == "time":
    sim = mi.simulate.cells(100, 50, sizes=1000, random_state=0)
    seconds, table = timed(lambda: mi.find_states(sim.bags, sim.y))
    row("100,000 cells of 50 features, clustered", f"{seconds:.1f} s", f"{table.found.sum()} of {len(table)} found")
else:
    row("Design", "False finds", "Power", "Coverage, changed", "Coverage, unchanged")
    for design in sys.argv[2:] or DESIGNS:
        measure(design, int(sys.argv[1]))
