"""Compare posteriors by how well each predicts the label of a bag that is left out."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import logsumexp, softmax
from sklearn.base import clone

from mi_prob._support.progress import Report, progress_bar
from mi_prob.bags import Bags
from mi_prob.bags.stored import are_same
from mi_prob.batch import Fold
from mi_prob.estimators.effective_weights import with_effective_weights
from mi_prob.estimators.held_out import fit_folds
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.estimators.posterior import Posterior, need_posterior
from mi_prob.inference import MCMC, NUTS
from mi_prob.outcomes import ClassOutcome, can_judge
from mi_prob.posterior.arviz import HIGH_PARETO_K

_FOLDS_IF_TUNED = 10


def compare_loo(models: Mapping[str, Any], *, refit: bool = True, progress: bool | None = None) -> pd.DataFrame:
    """Rank a dict of named posteriors, fitted to the same bags, by leave-one-out predictive density of the labels.

    The estimate is by Pareto-smoothed importance sampling, which fails for a bag with a Pareto k above 0.7. The model
    is fitted again without each such bag. If the labels chose any of its settings, as in the prototype models, the
    whole fit is repeated in 10 folds instead. `refit=False` saves that time, and marks such a model as unreliable.
    Bags that were fitted with `groups` are left out a whole group at a time, and the standard errors allow for that.

    Returns one row per name, best first, with the columns

    - `elpd`, `se`: the expected log predictive density summed over bags, and its standard error;
    - `elpd_diff`, `diff_se`: how far it lies below the first row's, and the standard error of that;
    - `weight`: the model's share in the mixture that predicts best (stacking);
    - `p_loo`: the effective number of parameters;
    - `high_k`, `refits`: how many bags remain with a high Pareto k, and how many were predicted by a refit;
    - `reliable`: False if a refit is wanting or a posterior failed its diagnostics. A warning says why.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("compare_loo takes a dict from names to fitted models, such as {'a': posterior}.")
    posteriors = {name: _posterior(name, model) for name, model in models.items()}
    for position, (name, each) in enumerate(posteriors.items()):
        for other_name, other in list(posteriors.items())[:position]:
            if difference := _difference(each, other):
                raise ValueError(f"{other_name!r} and {name!r} were fitted to different data: {difference} differ.")
    pointwise, rows, doubts = {}, {}, {}
    for name, each in models.items():
        pointwise[name], rows[name], doubts[name] = _assess(name, each, refit, progress)
    names = sorted(models, key=lambda name: -pointwise[name].sum())
    elpd = np.array([pointwise[name] for name in names])
    units = posteriors[names[0]].units
    table = pd.DataFrame(
        {
            "elpd": elpd.sum(axis=1),
            "se": _standard_error(elpd, units),
            "elpd_diff": (elpd[0] - elpd).sum(axis=1),
            "diff_se": _standard_error(elpd[0] - elpd, units),
            "weight": stacking_weights(elpd),
        }
        | {column: [rows[name][column] for name in names] for column in rows[names[0]]},
        index=pd.Index(names, name="model"),
    )
    if reasons := [doubt for name in names for doubt in doubts[name]]:
        warnings.warn(f"The comparison is unreliable: {'; '.join(reasons)}.", stacklevel=2)
    return table


def stacking_weights(elpd: np.ndarray) -> np.ndarray:
    """The weights on the simplex that maximise Σ_bags log Σ_models weight · exp(elpd), for (models, bags)."""
    density = softmax(elpd, axis=0)

    # The last term puts the minimum on the simplex, so that bounds are the only constraint.
    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = weights @ density + 1e-300
        return weights.sum() - np.log(mixture).mean(), 1 - (density / mixture).mean(axis=1)

    even, bounds = np.full(len(elpd), 1 / len(elpd)), [(1e-12, None)] * len(elpd)
    weights = optimize.minimize(objective, even, jac=True, bounds=bounds, tol=1e-14).x
    return np.round(weights / weights.sum(), 10)


def _posterior(name: str, model: Any) -> Posterior:
    if not isinstance(model, LabelModel):
        raise ValueError(
            f"{name!r} is a {type(model).__name__}, which has no likelihood of the labels; a likelihood of features "
            "cannot be ranked against one. Use mi.compare, which takes any classifier."
        )
    try:
        posterior = need_posterior(model, "compare_loo")
    except ValueError as error:
        raise type(error)(f"{name!r}: {error}") from None
    training, weights = posterior.training, posterior.fitted.weights
    unweighted = with_effective_weights(training, training.weighted(1.0 * (weights > 0)))
    if not np.allclose(weights, unweighted.weights) and (weights[posterior.used] != 1).any():
        raise ValueError(f"{name!r} was fitted with sample or class weights, so its posterior is not of these labels.")
    return posterior


def _difference(*posteriors: Posterior) -> str | None:
    """Models may use different columns of the same bags, but the features that they share must agree."""
    one, other = (each.training.bags[each.used] for each in posteriors)
    first, second = (each.training.outcome for each in posteriors)
    labels, other_labels = (each.training.outcome.labels(each.training.y[each.used]) for each in posteriors)
    if not np.array_equal(one.sizes, other.sizes):
        return "the number, order or sizes of the bags"
    if not np.array_equal(posteriors[0].units, posteriors[1].units):
        return "the groups"
    if one.has_ids and other.has_ids and list(one.ids) != list(other.ids):
        return "the bags' ids"
    if not (can_judge(first, second) or can_judge(second, first)):
        return f"the kinds of label, {first.kind} and {second.kind},"
    agree = _are_same_classes if isinstance(first, ClassOutcome) else np.array_equal
    return _feature_difference(one, other) if agree(labels, other_labels) else "the labels"


def _are_same_classes(first: np.ndarray, second: np.ndarray) -> bool:
    """Classes may go by other names, but not by each other's."""
    pairs = set(zip(np.hstack(list(first)).tolist(), np.hstack(list(second)).tolist(), strict=True))
    ours, theirs = map(set, zip(*pairs, strict=True))
    return len(pairs) == len(ours) == len(theirs) and not (ours == theirs and any(a != b for a, b in pairs))


def _feature_difference(one: Bags, other: Bags) -> str | None:
    def agree(first: int, second: int) -> bool:
        return np.array_equal(one.instances[:, first], other.instances[:, second], equal_nan=True)

    if one.on_disk or other.on_disk:
        return None if are_same(one._instances, other._instances) else "the bags' files"
    if not (one.has_feature_names and other.has_feature_names) and one.n_features != other.n_features:
        shared = any(agree(*pair) for pair in np.ndindex(one.n_features, other.n_features))
        return None if shared else "all their features, which have no names,"
    column_of = {name: column for column, name in enumerate(other.feature_names)}
    for column, name in enumerate(one.feature_names):
        if name in column_of and name not in one.levels and not agree(column, column_of[name]):
            return f"the values of {name!r}"
    return None


def _assess(name: Any, model: Any, refit: bool, progress: bool | None) -> tuple[np.ndarray, dict[str, Any], list[str]]:
    posterior, is_tuned = model._posterior, model._labels_chose_settings()
    elpd, pareto_k = posterior.leave_one_out()
    training, used, units = posterior.training, posterior.used, posterior.units
    log_likelihood = posterior.fitted.log_likelihood(training.data.select(used), training.y[used])
    high, doubts = np.flatnonzero(pareto_k > HIGH_PARETO_K), []
    parts = (
        (
            _folds(posterior, model._state.solver.seed)
            if is_tuned
            else [np.flatnonzero(units == unit) for unit in np.unique(units[high])]
        )
        if refit
        else []
    )
    if not posterior.diagnosis.ok:
        doubts.append(f"the posterior of {name!r} failed its diagnostics")
    if parts:
        try:
            with progress_bar(f"Refitting {name}", progress) as report:
                elpd[np.concatenate(parts)], warning = _refitted(model, [posterior.used[own] for own in parts], report)
        except ValueError as error:
            parts = []
            doubts.append(f"{name!r} cannot be fitted again with bags left out, so it is flattered ({error})")
        else:
            doubts += (
                [f"a refit of {name!r} failed its diagnostics ({warning.splitlines()[-1][2:]})"] if warning else []
            )
    elif is_tuned:
        doubts.append(f"the same labels chose the settings of {name!r}, which flatters it unless refit=True")
    elif len(high):
        doubts.append(
            f"{name!r} has {len(high)} bags with a Pareto k above {HIGH_PARETO_K}, which refit=True would mend"
        )
    within_sample = logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood))
    counts = {"high_k": 0 if parts else len(high), "refits": sum(map(len, parts))}
    return elpd, {"p_loo": (within_sample - elpd).sum(), **counts, "reliable": not doubts}, doubts


def _refitted(model: LabelModel, parts: Sequence[np.ndarray], report: Report) -> tuple[np.ndarray, str | None]:
    """The log predictive density of each part's bags after a whole fit without them, and any warning."""
    posterior = need_posterior(model, "compare_loo")
    training, weights = posterior.training, posterior.fitted.weights
    twin = clone(model).set_params(**model._fitted_with)
    if isinstance(method := posterior.sampling.method, NUTS):
        # Its refits could not run side by side.
        twin.set_params(inference=MCMC(target_accept=method.target_accept))

    def without(bags: np.ndarray) -> Fold:
        return training.weighted(1.0 * (weights > 0) * ~np.isin(np.arange(len(weights)), bags))

    runs = fit_folds(twin, twin._settings(training.outcome), training, parts, without, report)
    densities, warning = [], None
    for bags, result in zip(parts, chain.from_iterable(runs), strict=True):
        log_likelihood = result.posterior.fitted.log_likelihood(training.data.select(bags), training.y[bags])
        densities.append(logsumexp(log_likelihood, axis=0) - np.log(len(log_likelihood)))
        warning = warning or result.warning
    return np.concatenate(densities), warning


def _folds(posterior: Posterior, seed: int) -> list[np.ndarray]:
    """Places among the bags in use. Whole units are dealt out, each class in turn."""
    training, units = posterior.training, posterior.units
    first_bags = posterior.used[np.unique(units, return_index=True)[1]]
    order = np.random.default_rng(seed).permutation(len(first_bags))
    if (strata := training.outcome.strata(training.y)) is not None:
        order = order[np.argsort(strata.codes[first_bags][order], kind="stable")]
    fold_of = np.argsort(order)[units] % _FOLDS_IF_TUNED
    return [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]


def _standard_error(pointwise: np.ndarray, units: np.ndarray) -> np.ndarray:
    deviations = pointwise - pointwise.mean(axis=1, keepdims=True)
    return np.array([np.linalg.norm(np.bincount(units, own)) for own in deviations])
