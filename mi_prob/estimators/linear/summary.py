"""A fitted linear model's coefficients, as a table and for a plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mi_prob._support.checks import check_probability
from mi_prob.batch import Encoding
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.intervals import Spread
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.rows import names_by_site
from mi_prob.inference.sites import Params
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Effects

_TERMS = {"coef": "linear", "quadratic_coef": "square"}
_KINDS = {
    "coef": "feature",
    "quadratic_coef": "square",
    "covariate_coef": "covariate",
    "group_effect": "group",
    "group_sd": "group",
    "cutpoints": "cutpoint",
    "global_scale": "prior",
    "slab_variance": "prior",
    "noise_scale": "noise",
    "df": "noise",
    "dispersion": "noise",
    "log_resolution": "noise",
    "log_shape": "baseline",
    "shape_changes": "baseline",
}


def _terms(problem: LinearProblem) -> dict[str, str]:
    """By site, what each set of coefficients of the features is."""
    return _TERMS | {f"{name}_coef": name for name in problem.pooling.ridges}


def standardised_draws(fitted: FittedModel[LinearProblem]) -> Params:
    """With 0 for a column that never varied, whatever the prior made of its coefficient."""
    fold = fitted.fit.fold
    scalings = dict.fromkeys(_terms(fitted.problem), fold.features) | {"covariate_coef": fold.covariates}
    return {
        name: draws * (scalings[name].inverse_scale > 0 if name in scalings else 1)
        for name, draws in fitted.problem.on_standardised_features(fitted.fit.params, fold).items()
    }


def importances(fitted: FittedModel[LinearProblem], sites: tuple[str, ...] = ("coef", "quadratic_coef")) -> np.ndarray:
    draws = standardised_draws(fitted)
    size = np.linalg.norm(np.vstack([draws[site].mean(axis=0) for site in sites if site in draws]), axis=0)
    return size / (size.max() or 1)


def effects(fitted: FittedModel[LinearProblem], encoding: Encoding) -> Effects:
    params, outcome = standardised_draws(fitted), fitted.problem.outcome
    terms = {site: term for site, term in _terms(fitted.problem).items() if site in params}
    terms |= {"coef": "effect"} if fitted.problem.sites_of_rule else {}
    series: Params = {}
    for site, term in terms.items():
        suffix = f", {term}" * (len(terms) > 1 and outcome.is_multiclass)
        series |= {name + suffix: draws for name, draws in by_score(outcome, params[site], term).items()}
    return Effects("Feature", encoding.features.encoded_names, "Standardised coefficient", series)


def by_score(outcome: Outcome, draws: np.ndarray, only: str) -> dict[str, np.ndarray]:
    """The draws for each of an instance's scores, such as a class's. A single score is named `only`."""
    named = {
        f"{axis} {label}": draws[:, k] for axis, labels in outcome.coordinates.items() for k, label in enumerate(labels)
    }
    return named or {only: draws}


def summary(fitted: FittedModel[LinearProblem], encoding: Encoding, prob: float) -> pd.DataFrame:
    problem = fitted.problem
    importance = {"coef": importances(fitted)}
    importance |= {site: importances(fitted, (site,)) for site in problem.sites_of_rule}
    reference = fitted.fit.fold.learned.get("reference", -1) == np.arange(len(encoding.covariates.encoded_names))
    unused = [f"{name}={level}" for name, levels in encoding.covariates.unused.items() for level in levels]
    is_unused = np.isin(encoding.covariates.encoded_names, unused)
    kinds: dict[str, Any] = {"intercept": "intercept", "offset": "intercept"} | _terms(problem) | _KINDS
    kinds |= {"covariate_coef": np.select([reference, is_unused], ["reference", "unused"], "covariate")}

    spread = Spread.of(fitted)
    estimates = (fitted.in_user_units(), standardised_draws(fitted))
    draws = (spread.drawn.in_user_units(), standardised_draws(spread.drawn)) if spread else estimates

    names = names_by_site(problem, encoding, estimates[0], problem.basis is not None)

    def rows(site: str, *of_site: np.ndarray) -> pd.DataFrame:
        estimate, standardised, drawn, drawn_standardised = of_site
        table = pd.DataFrame(
            {
                "kind": kinds.get(site, "pooling"),
                "estimate": np.ravel(estimate.mean(axis=0)),
                **(spread.columns(drawn, estimate, prob) if spread else {}),
                "standardised": np.ravel(standardised.mean(axis=0)),
                "importance": importance.get(site, np.nan),
            },
            index=pd.Index(names[site], name="parameter"),
        )
        per_sd = spread.columns(drawn_standardised, standardised, prob) if spread else {}
        per_sd["estimate"] = table.standardised.to_numpy()
        return _with_ratios(table, per_sd, None if problem.outcome.is_multiclass else problem.outcome.ratio_name)

    check_probability(prob, "prob")
    sites = [site for site in dict.fromkeys([*kinds, *estimates[0]]) if site in names]
    values = {site: [each[site] for each in (*estimates, *draws)] for site in sites}
    if not problem.outcome.is_multiclass:
        return pd.concat(rows(site, *values[site]) for site in sites)
    [(axis, labels)] = problem.outcome.coordinates.items()
    dims = problem.dims(estimates[0], encoding)
    tables = {
        label: pd.concat(
            rows(site, *(own[:, k] if axis in dims.get(site, ()) else own for own in values[site])) for site in sites
        )
        for k, label in enumerate(labels.tolist())
    }
    return pd.concat(tables, names=[axis])


def _with_ratios(table: pd.DataFrame, per_sd: Mapping[str, Any], name: str | None) -> pd.DataFrame:
    if name is None:
        return table
    is_slope = table.kind.isin(["feature", "covariate", "reference"])
    suffixes = {"estimate": "", "lower": "_lower", "upper": "_upper"}
    with np.errstate(over="ignore"):
        ratios = {
            prefix + suffix: np.exp(np.where(is_slope, logarithms[column], np.nan))
            for prefix, logarithms in ((name, table), (f"{name}_per_sd", per_sd))
            for column, suffix in suffixes.items()
            if column in logarithms
        }
    return table.assign(**ratios)
