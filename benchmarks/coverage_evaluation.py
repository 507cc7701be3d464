"""How often the 95% intervals of `evaluate` and `cross_validate` hold the truth, and the level of their p-values.

Arguments: `new`, `folds`, `p_values` or `threshold`, the number of cohorts, and optionally the names of designs.
The truth is the fitted model's figure on 40,000 further bags. For folds, that model is fitted to the whole cohort.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import row
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.evaluation.new_cohort import outcome_for_new_bags, predictions_of

WIDTH = 12


def cohort(labels, strength, n_bags, rng, per_group=1):
    """A group's bags share most of their features, and a hidden effect on their labels."""
    groups = np.arange(n_bags) // per_group
    shared = rng.normal(size=(n_bags, WIDTH + 1))[groups]
    means = shared[:, 1:] + 0.3 * (per_group > 1) * rng.normal(size=(n_bags, WIDTH))
    scores = strength * means[:, :3].sum(axis=1) / 3**0.5 + 2 * (per_group > 1) * shared[:, 0]
    bags = mi.Bags.from_flat(means, np.ones(n_bags, int), groups=groups if per_group > 1 else None)
    return bags, labels(scores, rng)


def classes(scores, rng, level=0.0, flipped=0.0):
    return (rng.random(len(scores)) < expit(scores + level)) != (rng.random(len(scores)) < flipped)


def grades(scores, rng):
    return np.digitize(scores + rng.logistic(size=len(scores)), [-1, 1])


def measured(scores, rng, df=1e6):
    return scores + rng.standard_t(df, len(scores))


def counts(scores, rng):
    return rng.poisson(np.exp(1 + scores) * rng.gamma(3, 1 / 3, len(scores)))


def times(scores, rng):
    event, end = rng.exponential(size=(2, len(scores))) * [np.exp(-scores), np.full(len(scores), 1.5)]
    return pd.DataFrame({"time": np.minimum(event, end), "event": event < end})


LOGISTIC = mi.MILogistic("mean")
SURVIVAL = mi.MISurvival()
NEIGHBOURS = make_pipeline(mi.BagSummary(["mean"]), KNeighborsClassifier(7))
DESIGNS = {
    "no_signal": (LOGISTIC, classes, 0, 60),
    "no_signal_weak_ridge": (mi.MILogistic("mean", ridge=0.5), classes, 0, 60),
    "weak": (LOGISTIC, classes, 1, 60),
    "strong": (LOGISTIC, classes, 3, 200),
    "nearly_perfect": (LOGISTIC, partial(classes, flipped=0.02), 20, 60),
    "rare_class": (LOGISTIC, partial(classes, level=-3), 2, 150),
    "groups": (LOGISTIC, classes, 3, 120, 4),
    "neighbours": (NEIGHBOURS, classes, 1, 60),
    "three_classes": (LOGISTIC, grades, 2, 90),
    "grades": (mi.MIOrdinal(), grades, 2, 60),
    "measured": (mi.MIRegression(), measured, 1, 60),
    "heavy_tails": (mi.MIRegression(), partial(measured, df=4), 1, 60),
    "measured_groups": (mi.MIRegression(), measured, 2, 120, 4),
    "counts": (mi.MIRegression(noise="negative_binomial"), counts, 0.6, 100),
    "survival": (SURVIVAL, times, 1, 80),
    "survival_groups": (SURVIVAL, times, 2, 120, 4),
}


def true_figures(model, bags, y):
    metrics = outcome_for_new_bags(model, y).metrics
    if metrics.kind == "survival times":  # Its cost is quadratic.
        bags, y = bags[:4000], y[:4000]
    tested, truth = predictions_of(model, bags, metrics), metrics.read(y, bags)
    return pd.Series(metrics.measure(tested, truth) | metrics.details(tested, truth))


def coverage(name, tables_and_truths):
    """An interval that cannot be estimated claims nothing, and counts as holding."""
    held = pd.DataFrame([~((table.lower > truth) | (table.upper < truth)) for table, truth in tables_and_truths])
    widths = pd.DataFrame([table.upper - table.lower for table, _ in tables_and_truths]).median()
    row(name, *(f"{figure} {held[figure].mean():.1%} ({widths[figure]:.2f})" for figure in held))


def new(name, count, rng):
    model, labels, strength, n_bags, *per_group = DESIGNS[name]
    model.fit(*cohort(labels, strength, 200, rng, *per_group))
    truth = true_figures(model, *cohort(labels, strength, 40_000, rng, *per_group))
    cohorts = (cohort(labels, strength, n_bags, rng, *per_group) for _ in range(count))
    coverage(name, [(mi.evaluate(model, *own).table, truth) for own in cohorts])


def folds(name, count, rng):
    model, labels, strength, n_bags, *per_group = DESIGNS[name]
    further = cohort(labels, strength, 40_000, rng, *per_group)
    found = {1: [], 5: []}
    for _ in range(count):
        own = cohort(labels, strength, n_bags, rng, *per_group)
        truth = true_figures(model.fit(*own), *further)
        for repeats, tables in found.items():
            result = mi.cross_validate(model, *own, cv=5, repeats=repeats)
            table = result.table if repeats == 1 else result._intervals_of(result._metrics.measure)
            tables.append((table, truth[table.index]))
    for repeats, tables in found.items():
        coverage(f"{name}, {repeats} x 5", tables)


def on_columns(columns):
    return make_pipeline(
        mi.BagSummary(["mean"]), make_column_transformer(("passthrough", columns)), LogisticRegression()
    )


def log_rank(model, n_bags, per_group, repeats, rng):
    bags, y = cohort(times, 0, n_bags, rng, per_group)
    return mi.cross_validate(model, bags, y, cv=5, repeats=repeats).log_rank_p()


def equal_models(strength, repeats, rng):
    """Each sees one of two features that matter equally, and five that do not."""
    models = {"a": on_columns([0, *range(3, 8)]), "b": on_columns([1, *range(7, 12)])}
    return mi.compare(models, *cohort(classes, strength, 60, rng), cv=5, repeats=repeats).p_value.iloc[1]


NULLS = {
    "log_rank": partial(log_rank, SURVIVAL, 80, 1, 1),
    "log_rank_repeats": partial(log_rank, SURVIVAL, 80, 1, 5),
    "log_rank_groups": partial(log_rank, SURVIVAL, 120, 4, 5),
    "log_rank_stack": partial(
        log_rank, mi.MIStackSurvival(["mean_squashed", "range_squashed", "reach_squashed", "ranks"]), 80, 1, 1
    ),
    "compare_no_signal": partial(equal_models, 0, 10),
    "compare_signal": partial(equal_models, 2, 10),
}


def p_values(name, count, rng):
    found = np.array([NULLS[name](rng) for _ in range(count)])
    row(name, *(f"{np.mean(found <= level):.1%} at {level:.0%}" for level in (0.05, 0.01)))


def threshold(name, count, rng):
    model, labels, strength, n_bags, *per_group = DESIGNS[name]
    bags, y = cohort(labels, strength, 40_000, rng, *per_group)
    fits = (mi.AtSensitivity(model, 0.8).fit(*cohort(labels, strength, n_bags, rng, *per_group)) for _ in range(count))
    found = [own.predict(bags[y]).mean() for own in fits]
    row(name, f"mean {np.mean(found):.1%}", f"5% of cohorts below {np.quantile(found, 0.05):.1%}")


JOBS = {
    "new": (new, DESIGNS),
    "folds": (folds, DESIGNS),
    "p_values": (p_values, NULLS),
    "threshold": (threshold, ["weak", "strong", "rare_class", "groups"]),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, names = JOBS[sys.argv[1]]
    for design in sys.argv[3:] or names:
        job(design, int(sys.argv[2]), np.random.default_rng(0))
