"""How often empirical Bayes's 90% intervals hold a fixed truth, and how wide they are.

    python benchmarks/coverage_empirical_bayes.py [--simulations 200] [--bags 8] [--inference map] [DESIGN ...]

Each simulation is a feature of its own, which `EmpiricalBayes` fits on its own. The spread τ of θ is a multiple of a
typical bag's standard error. Widths are medians, over that of an oracle: it knows δ, or for the mean only τ, and takes
all errors as normal. The variance's width is over the true variance.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

import mi_prob as mi

PROB, Z = 0.9, 1.6449
JUDGED_BAGS = 5


class Design(NamedTuple):
    settings: dict[str, Any]
    mean: float
    instance_variance: float
    sizes: tuple[int, ...]
    draw_theta: Callable[..., np.ndarray]
    """From a generator, the mean, the variance and a shape."""
    draw_values: Callable[..., np.ndarray]
    """From a generator and each instance's θ."""
    n_bags: tuple[int, ...] = (5, 8, 30, 200)
    spreads: tuple[float, ...] = (0.5, 1, 3)
    as_table: str | None = None
    """The keyword that takes a bag's standard error or its trials, if a bag is one row."""
    group_size: int = 1
    """Bags in a row that share their θ."""


def normal(rng, mean, variance, shape):
    return rng.normal(mean, np.sqrt(variance), shape)


def beta(rng, mean, variance, shape):
    total = mean * (1 - mean) / variance - 1
    return rng.beta(total * mean, total * (1 - mean), shape)


def gamma(rng, mean, variance, shape):
    return rng.gamma(mean**2 / variance, variance / mean, shape)


def log_normal(rng, mean, variance, shape):
    of_log = np.log1p(variance / mean**2)
    return rng.lognormal(np.log(mean) - of_log / 2, np.sqrt(of_log), shape)


def noisy(rng, theta):
    return rng.normal(theta, 3)


def counted(rng, theta):
    return rng.poisson(theta)


def flipped(rng, theta):
    return rng.random(theta.shape) < theta


STUDIES = Design({}, 8, 9, (4, 9, 3, 8, 12, 8, 9, 3), normal, noisy, as_table="standard_errors")
LITTERS = Design({"family": "beta_binomial"}, 0.3, 0.21, (20, 45, 30, 60, 15), beta, flipped, as_table="trials")
COUNTS = Design({"family": "gamma_poisson"}, 3, 3, (2, 6, 4, 9, 3), gamma, counted)
DESIGNS = {
    "known errors": STUDIES._replace(spreads=(0, 0.25, 0.5, 1, 3, 10)),
    "uneven errors": STUDIES._replace(sizes=(1, 300, 4, 30, 2, 10, 100, 5), n_bags=(5, 8, 30)),
    "REML": STUDIES._replace(settings={"method": "reml"}, n_bags=(5, 8, 30)),
    "normal": STUDIES._replace(sizes=(2, 6, 4, 9, 1), as_table=None),
    "groups of 5": STUDIES._replace(as_table=None, n_bags=(40, 200), group_size=5),
    "beta-binomial": LITTERS,
    "rare events": LITTERS._replace(
        mean=0.002, instance_variance=0.002, sizes=(900, 4000, 2000, 1500), n_bags=(8, 30), spreads=(0.5, 1, 2)
    ),
    "gamma-Poisson": COUNTS,
    "pair": COUNTS._replace(
        settings={"family": (dist.LogNormal(0, 1), dist.Poisson)}, draw_theta=log_normal, n_bags=(5, 8)
    ),
}


def simulate(design, sizes, theta, rng):
    """The bags, and the further argument that goes with them."""
    if design.as_table == "standard_errors":
        errors = np.sqrt(design.instance_variance / sizes)
        return rng.normal(theta, errors[:, None])[:, None], {"standard_errors": errors}
    if design.as_table == "trials":
        return rng.binomial(sizes[:, None], theta)[:, None], {"trials": sizes}
    return mi.Bags.from_flat(design.draw_values(rng, theta.repeat(sizes, axis=0)), sizes), {}


def cell(design, n_bags, spread, simulations, inference):
    """The coverage and width for the bags' own θ, its mean, its variance and a new bag."""
    rng = np.random.default_rng([n_bags, round(100 * spread)])
    sizes = np.resize(design.sizes, n_bags)
    noise = design.instance_variance / sizes
    variance = spread**2 * np.exp(np.log(noise).mean())
    groups = np.arange(n_bags) // design.group_size
    theta = design.draw_theta(rng, design.mean, variance, (groups.max() + 1, simulations))[groups]
    bags, given = simulate(design, sizes, theta, rng)
    model = mi.EmpiricalBayes(**design.settings, inference=inference)
    model.fit(bags, **given, **({"groups": groups} if design.group_size > 1 else {}))
    own = model.posterior(bags[:JUDGED_BAGS], PROB, **{name: each[:JUDGED_BAGS] for name, each in given.items()})
    table = model.summary(PROB)
    quantity = table.index.str.partition("[").get_level_values(0)
    own_variance = np.repeat(variance * noise / (variance + noise), simulations)[: len(own)]
    mean_variance = 1 / np.sum(1 / (variance * design.group_size + noise))
    targets = {
        "theta": (own, theta[:JUDGED_BAGS].ravel(), 2 * Z * np.sqrt(own_variance)),
        "mean": (table[quantity.isin(["m", "mean"])], design.mean, 2 * Z * np.sqrt(mean_variance)),
        "variance": (table[quantity.isin(["w", "variance"])], variance, variance),
        # Ten new bags for each simulation.
        "new_bag": (
            table[quantity == "new_bag"],
            design.draw_theta(rng, design.mean, variance, (10, simulations)),
            2 * Z * np.sqrt(variance),
        ),
    }
    found = []
    for rows, truth, reference in targets.values():
        lower, upper = rows.lower.to_numpy(), rows.upper.to_numpy()
        width = np.median((upper - lower) / reference) if np.all(reference) else np.nan
        found.append((np.mean((lower <= truth) & (truth <= upper)), width))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--bags", type=int, action="append")
    parser.add_argument("--inference", default="map")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*on its bound")
    for title in options.designs:
        design = DESIGNS[title]
        print(f"\n{title}\nbags spread", *(f"{name:>8} (width)" for name in ("theta", "mean", "variance", "new bag")))
        for n_bags, spread in itertools.product(options.bags or design.n_bags, design.spreads):
            found = cell(design, n_bags, spread, options.simulations, options.inference)
            print(f"{n_bags:4} {spread:6}", *(f"{share:8.2f} ({width:5.2f})" for share, width in found), flush=True)
