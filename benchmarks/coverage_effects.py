"""How often the 90% intervals of `mi.effect`, and of slopes that vary by a group, hold the truth.

Argument: the number of cohorts.
"""

import sys

import numpy as np
from harness import row
from scipy.special import expit

import mi_prob as mi

VALUES = np.array([-1.5, -0.7, 0, 0.7, 1.5])
SLOPES = np.linspace(-0.5, 1.5, 8)


def of_effect(model, shape, rng, width=3, other=1.0, noise=1.0):
    """The first feature's mean acts through `shape`, and the second's linearly."""
    means = rng.normal(size=(150, width))
    within = rng.normal(0, 0.3, (150, 4, width))
    bags = mi.Bags(means[:, None] + within - within.mean(axis=1, keepdims=True))
    is_class = isinstance(model, mi.MILogistic)
    errors = rng.logistic(size=150) if is_class else rng.normal(0, noise, 150)
    y = shape(means[:, 0]) + other * means[:, 1] + errors
    table = mi.effect(model.fit(bags, y > 0 if is_class else y), bags, "x0", VALUES)
    scores = shape(VALUES)[:, None] + other * means[:, 1]
    truth = (expit(scores) if is_class else scores).mean(axis=1)
    return (table.lower <= truth) & (truth <= table.upper)


def of_slopes(rng):
    site, age = np.arange(160) % 8, rng.normal(size=160)
    bags = mi.Bags(rng.normal(size=(160, 4, 3)), covariates={"age": age, "site": site})
    model = mi.MIRegression(group_effects="age|site").fit(bags, SLOPES[site] * age + rng.normal(size=160))
    table = mi.effect(model, bags, "age", 1, reference=0, by="site")
    return (table.lower <= SLOPES) & (table.upper >= SLOPES)


DESIGNS = {
    "Linear scores, classes": lambda rng: of_effect(mi.MILogistic("geometric"), lambda x: x, rng),
    "Kernel scores, classes": lambda rng: of_effect(
        mi.MILogistic("geometric", scores="kernel"), lambda x: x**2 - 1, rng
    ),
    "Kernel scores, measured": lambda rng: of_effect(mi.MIRegression(scores="kernel"), lambda x: np.sin(2 * x), rng),
    "Kernel scores, little noise": lambda rng: of_effect(
        mi.MIRegression(scores="kernel"), lambda x: np.sin(2 * x), rng, other=0, noise=0.3
    ),
    "One strong feature of 20": lambda rng: of_effect(mi.MILogistic("geometric"), lambda x: 3 * x, rng, 20, 0),
    "Each site's slope": of_slopes,
}

row("Design", "Mean coverage", "Of the worst value")
for name, design in DESIGNS.items():
    rng = np.random.default_rng(0)
    holds = np.mean([design(rng) for _ in range(int(sys.argv[1]))], axis=0)
    row(name, f"{holds.mean():.0%}", f"{holds.min():.0%}")
