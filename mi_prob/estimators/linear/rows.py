"""The rows of a linear model's summary: their names, their units, and priors or values given by those names."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from mi_prob._support.checks import preview
from mi_prob.batch import Encoding, Fold
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.training import Training
from mi_prob.inference.sites import Params
from mi_prob.inference.target import one_bag_call
from mi_prob.inference.tracing import find_space, site_shapes
from mi_prob.models.groups import GROUP_UNITS
from mi_prob.models.priors.distributions import check_distribution, check_positive_support
from mi_prob.models.priors.linear import scale_site
from mi_prob.models.priors.named import COVARIATE_UNITS, FACTORS, MEANS, ORIGINS, OWN_SITE, NamedPriors, Row
from mi_prob.posterior import flat_names

POSITIVE_SITES = ("noise_scale", "df", "dispersion", "group_sd", "global_scale", "slab_variance", "t")
_MOST_LISTED = 40


def names_by_site(
    problem: LinearProblem, encoding: Encoding, reported: Params, has_basis: bool
) -> dict[str, list[str]]:
    """For each site that a summary shows, the names of its entries, without any axis of classes."""
    features = encoding.features.encoded_names
    names = {
        "intercept": ["intercept"],
        "offset": ["offset"],
        "coef": features,
        "quadratic_coef": [f"{name}^2" for name in features],
        **{f"{own}_coef": [f"{own}[{name}]" for name in features] for own in problem.pooling.ridges},
        "covariate_coef": encoding.covariates.encoded_names,
        "group_effect": encoding.group_names,
        "group_sd": [f"sd[{name}]" for name in encoding.groups],
        "cutpoints": problem.outcome.axes.get("cutpoint"),
    }
    hidden = {"coef_local", "quadratic_coef_local", *map(scale_site, problem.priors.defaults)}
    hidden |= set() if problem.pooling._reads_features else {"coef"}
    hidden |= {"coef", *problem.sites_of_rule} if has_basis else set()
    shown = [site for site in reported if site not in hidden and not site.startswith(OWN_SITE)]
    return {site: names.get(site) or flat_names(site, reported[site].shape[1:]) for site in shown}


def some_draw(problem: LinearProblem, training: Training, fold: Fold) -> Params:
    """Ones in the shapes of the sites, before there is any fit."""
    call = one_bag_call(problem, training.data, training.y, fold)
    space, shapes = find_space(call), site_shapes(call)
    return {name: np.ones((1, *shapes[name])) for name in (*space.names, *space.derived)}


def rows_named(
    names: Any, option: str, problem: LinearProblem, encoding: Encoding, draws: Params, fold: Fold, has_basis: bool
) -> dict[Row, Any]:
    """`names` is a dict from rows to anything. With several classes, a plain name stands for its row in each."""
    if not isinstance(names, Mapping):
        raise ValueError(f'{option} must be a dict by the rows of summary(), such as {{"age": ...}}; got {names!r}.')
    known = _all_rows(problem, encoding, problem.on_standardised_features(draws, fold), has_basis)
    found: dict[Row, Any] = {}
    # A class's own entry goes before one for all classes.
    for name, value in sorted(names.items(), key=lambda pair: isinstance(pair[0], tuple)):
        if name not in known:
            raise ValueError(_unknown(name, option, known))
        if len({row.site for row in known[name]}) > 1:
            raise ValueError(f"{option} names {name!r}, which several rows are called. Rename that column.")
        for row in known[name]:
            if row.site == "covariate_coef" and _is_reference(row, fold):
                raise ValueError(f"{name!r} is the level with which the others are compared, so it is always 0.")
            found[row] = value
    return found


def _all_rows(problem: LinearProblem, encoding: Encoding, reported: Params, has_basis: bool) -> dict[Any, list[Row]]:
    dims = problem.dims(reported, encoding)
    classes = next(iter(problem.outcome.coordinates.values()), np.zeros(0)).tolist()
    known: dict[Any, list[Row]] = {}
    for site, names in names_by_site(problem, encoding, reported, has_basis).items():
        has_classes = "class" in dims.get(site, ())
        for name, index in zip(names, np.ndindex(reported[site].shape[1 + has_classes :]), strict=True):
            rows = (
                [Row(name, site, (k, *index)) for k in range(len(classes))] if has_classes else [Row(name, site, index)]
            )
            known.setdefault(name, []).extend(rows)
            for position, label in enumerate(classes):
                known.setdefault((label, name), []).append(rows[position if has_classes else 0])
    return known


def _is_reference(row: Row, fold: Fold) -> bool:
    return "reference" in fold.learned and fold.learned["reference"][row.index[-1]] == row.index[-1]


def _unknown(name: Any, option: str, known: Mapping[Any, list[Row]]) -> str:
    plain = [own for own in known if isinstance(own, str)]
    text = str(name[-1] if isinstance(name, tuple) and name else name)
    near = [own for own in plain if own.startswith(f"{text}=")] or get_close_matches(text, plain, 3)
    # There may be hundreds of features, which must not crowd out the rest.
    ordered = sorted(
        plain, key=lambda own: known[own][0].site.endswith("coef") - (known[own][0].site == "covariate_coef")
    )
    return (
        f"{option} names {name!r}, which is no row of this model's summary."
        + f" Did you mean {preview(near)}?" * bool(near)
        + f" The rows are {preview(ordered, _MOST_LISTED)}."
    )


def with_priors_by_name(
    problem: LinearProblem, priors: Any, encoding: Encoding, draws: Params, fold: Fold, has_basis: bool
) -> LinearProblem:
    found = rows_named(priors, "priors", problem, encoding, draws, fold, has_basis)
    for row, prior in found.items():
        subject = f"The prior of {row.name!r}"
        if check_distribution(prior, subject).shape() or prior.support.is_discrete:
            raise ValueError(f"{subject} must be a continuous distribution of one number.")
        if row.site in POSITIVE_SITES:
            check_positive_support(prior, subject)
        if row.site == "cutpoints" and prior.support is not constraints.real:
            raise ValueError(f"{subject} must allow any number, as a normal one does, since the cutpoints add up to 0.")
    return problem.with_priors(named=NamedPriors(tuple(found.values()), tuple(found)))


def with_units(problem: LinearProblem, fold: Fold) -> Fold:
    """With what the model needs to take the named rows from the data's units to its own."""
    rows = problem.priors.named.rows
    learned = {
        ORIGINS: np.array([origin_of(row.site, problem, fold) for row in rows]),
        FACTORS: np.array(
            [np.take(unit_of(row.site, problem, fold), row.index[-1:] or 0, mode="clip").item() for row in rows]
        ),
        MEANS: fold.features.mean * fold.features.inverse_scale,
        COVARIATE_UNITS: _or_1(fold.covariates.inverse_scale),
    }
    return fold._replace(learned={**fold.learned, **learned})


def unit_of(site: str, problem: LinearProblem, fold: Fold) -> np.ndarray:
    """Along the site's last axis, or for all of it: what a standardised 1 is in the data's units."""
    features, of_labels = _or_1(fold.features.inverse_scale), fold.target_unit
    of_groups = _or_1(fold.learned.get(GROUP_UNITS, np.ones(1)))
    units = dict.fromkeys(problem.sites_of_rule, features)
    units |= dict.fromkeys(problem.pooling._sites_per_unit_of_score, np.array([1 / of_labels]))
    scaled = dict.fromkeys(("intercept", "offset", "noise_scale"), np.ones(1))
    scaled |= {"coef": features, "quadratic_coef": features**2, "covariate_coef": _or_1(fold.covariates.inverse_scale)}
    scaled |= {
        "group_sd": of_groups,
        "group_effect": np.take(of_groups, fold.learned.get("group_of_level", [0]), mode="clip"),
    }
    return scaled[site] * of_labels if site in scaled else units.get(site, np.ones(1))


def origin_of(site: str, problem: LinearProblem, fold: Fold) -> float:
    """What a standardised 0 is in the data's units, at the features' means."""
    if site != problem.level_site:
        return 0.0
    return np.asarray(fold.in_target_units(np.asarray(problem.outcome.level(fold)))).item()


def _or_1(inverse_scale: np.ndarray) -> np.ndarray:
    """A column that does not vary has no effect, whatever its coefficient."""
    return np.where(inverse_scale > 0, inverse_scale, 1.0)
