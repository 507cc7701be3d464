"""A linear model at parameters that the user chose, in the data's units, to simulate labels from."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mi_prob.batch import Encoding
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.rows import POSITIVE_SITES, rows_named, with_units
from mi_prob.inference.problem import Fit
from mi_prob.inference.sites import Params
from mi_prob.models.groups import spread_and_unit
from mi_prob.models.priors.named import FACTORS, ORIGINS, OWN_SITE, NamedPriors, Row
from mi_prob.outcomes.measured import LEAST_NOISE
from mi_prob.outcomes.ordered import cutpoints_of

_USUAL = {"noise_scale": 1.0, "df": 4.0, "dispersion": 0.1, "t": 1.0}


def in_plain_sites(fitted: FittedModel[LinearProblem]) -> FittedModel[LinearProblem]:
    """The same predictions from draws that hold the coefficients themselves, whatever priors they were fitted under."""
    problem, fit = fitted.problem, fitted.fit
    params = problem.as_used(problem.with_coefficients(fit.params), fit.fold)
    plain = problem.with_plain_sites().with_priors(named=NamedPriors())
    return FittedModel(plain, fitted.solver, Fit(params, fit.fold))


def without_effects(from_prior: FittedModel[LinearProblem]) -> FittedModel[LinearProblem]:
    """One draw, in which nothing bears on the label. Sites of the user's own rule are at their prior's median."""
    plain = in_plain_sites(from_prior)
    params = {name: np.median(draws, axis=0, keepdims=True) for name, draws in plain.fit.params.items()}
    zeros = ("intercept", "offset", "group_effect_free", "log_gaps", "log_shape", "shape_changes")
    values = _USUAL | dict.fromkeys([*zeros, *(name for name in params if name.endswith("coef"))], 0.0)
    return plain.with_params(
        {name: np.full_like(own, values[name]) if name in values else own for name, own in params.items()}
    )


def with_values(
    plain: FittedModel[LinearProblem], values: Any, encoding: Encoding, rng: np.random.Generator
) -> FittedModel[LinearProblem]:
    problem, fold, params = plain.problem, plain.fit.fold, dict(plain.fit.params)
    rows = rows_named(values, "params", problem, encoding, params, fold, problem.basis is not None)
    for row, value in rows.items():
        is_number = isinstance(value, Real) and np.isfinite(float(value))
        if not is_number or (row.site in POSITIVE_SITES and not value > 0 and row.site != "t"):
            raise ValueError(
                f"{row.name!r} must be a finite{' positive' * (row.site in POSITIVE_SITES)} number; got {value!r}."
            )
    for row in [row for row in rows if row.site == "quadratic_coef"]:
        # The model's own coefficient is the slope at the mean, which a square would turn into another row.
        if not any(own.site == "coef" and own.index == row.index for own in rows):
            rows[Row(row.name, "coef", row.index)] = plain.in_user_units()["coef"][0][row.index]
    named = NamedPriors(rows=tuple(rows))
    learned = with_units(problem.with_priors(named=named), fold).learned
    for number, (row, value) in enumerate(rows.items()):
        own = np.full(plain.fit.n_draws, (value - learned[ORIGINS][number]) / learned[FACTORS][number])
        if row.site != "cutpoints":
            params[f"{OWN_SITE}{number}" if row.overwrites else row.site] = own
    if "group_effect_free" in params:
        after = named.applied(params, learned, problem.outcome)
        drawn_anew = [index[-1] for index in named.entries_of("group_sd")]
        params["group_effect_free"] = _free_effects(plain.fit.params, after, drawn_anew, learned, rng)
    params = named.applied(params, learned, problem.outcome)
    cutpoints = {row: value for row, value in rows.items() if row.site == "cutpoints"}
    return replace(plain, fit=plain.fit._replace(params=_with_cutpoints(params, cutpoints, problem)))


def _free_effects(before: Params, after: Params, drawn_anew: list[int], learned: Any, rng: np.random.Generator) -> Any:
    """The site's unit follows the noise and the spreads. The effects stay, unless their group's spread was set."""

    def scales(params: Params) -> Any:
        noise = np.hypot(params["noise_scale"][0], LEAST_NOISE) if "noise_scale" in params else None
        return spread_and_unit(params["group_sd"][0], noise, learned)

    (spread, unit), free = scales(after), before["group_effect_free"]
    is_new = np.isin(learned["group_of_level"], drawn_anew)
    return np.where(is_new, spread * rng.normal(size=free.shape), free * scales(before)[1] / unit)


def _with_cutpoints(params: Params, given: dict[Row, float], problem: LinearProblem) -> Params:
    """The model's own add up to 0, so their mean goes into the scores."""
    if not given:
        return params
    cutpoints = cutpoints_of(params["log_gaps"], np)
    for row, value in given.items():
        cutpoints[:, row.index[0]] = value
    if (np.diff(cutpoints) <= 0).any():
        raise ValueError("The cutpoints must rise from the lowest grade to the highest. Give them all.")
    level = params[problem.level_site] - cutpoints.mean(axis=1)
    return params | {"log_gaps": np.log(np.diff(cutpoints)), problem.level_site: level}
