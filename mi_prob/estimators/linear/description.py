"""A fitted linear model in words: its equations, and its priors in the data's units."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpyro.distributions as dist

from mi_prob.batch import Encoding
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.linear.problem import LinearProblem
from mi_prob.estimators.linear.rows import names_by_site, origin_of, unit_of
from mi_prob.models.groups import OF_FEATURES
from mi_prob.models.priors.cutpoints import USUAL_CUTPOINT_SD
from mi_prob.models.priors.default import DefaultPrior
from mi_prob.models.priors.distributions import Ridge
from mi_prob.models.priors.linear import COVARIATE_PRIOR_SD, INTERCEPT_PRIOR_SD, SCORES, scale_site
from mi_prob.models.priors.shrinkage import HierarchicalNormal, Horseshoe

_MOST_ROWS_OF_A_SITE = 6
_SHIFTS_AND_SCALES = (dist.Normal, dist.StudentT, dist.Laplace, dist.Cauchy, dist.HalfNormal, dist.HalfCauchy)


def describe(title: str, fitted: FittedModel[LinearProblem], encoding: Encoding) -> str:
    sampling = fitted.fit.sampling
    method = f"a posterior by {type(sampling.method).__name__}" if sampling else "a point estimate"
    lines = [f"{title}: {method}, from {np.count_nonzero(fitted.weights):,} bags", ""]
    lines += [f"  {line}" for line in _equations(fitted, encoding)]
    pairs = list(_priors(fitted, encoding))
    width = max(len(name) for name, _ in pairs)
    lines += ["", "Priors, in the data's units:"]
    lines += [f"  {name:>{width}} {text}" for name, text in pairs]
    if fitted.problem.outcome.is_multiclass:
        lines.append("Each row is then centred over the classes, which narrows any prior that you did not name.")
    return "\n".join(lines)


def _equations(fitted: FittedModel[LinearProblem], encoding: Encoding) -> list[str]:
    problem, learned = fitted.problem, fitted.fit.fold.learned
    terms = ["intercept"]
    if problem.basis:
        terms.append(f"coef·basis(x), with {problem.basis.width:,} basis functions")
    elif problem.pooling._reads_features:
        terms += ["coef·x", "quadratic_coef·x²"][: len(problem.scores._sites)]
    of_bag = [problem.pooling.formula] + ["offset"] * problem.pooling.adds_up
    of_bag += ["covariate_coef·(u − mean u)"] * bool(encoding.covariates.names)
    for position, name in enumerate(encoding.groups):
        if (column := encoding.slope_in(name)) is None:
            of_bag.append(f"effect[{name}]")
        else:
            is_of_feature = OF_FEATURES in learned and learned[OF_FEATURES][position].any()
            (terms if is_of_feature else of_bag).append(f"effect[{name}]·({column} − its mean)")
    of_score = "each instance x, and each class" if problem.outcome.is_multiclass else "each instance x"
    return [f"z = {' + '.join(terms)}, for {of_score}", f"η = {' + '.join(of_bag)}", *problem.outcome.formulas()]


def _priors(fitted: FittedModel[LinearProblem], encoding: Encoding) -> Iterator[tuple[str, str]]:
    problem, fold = fitted.problem, fitted.fit.fold
    named = problem.priors.named
    reported = problem.on_standardised_features({name: own[:1] for name, own in fitted.fit.params.items()}, fold)
    classes = next(iter(problem.outcome.coordinates.values()), ())
    for site, names in _in_order(names_by_site(problem, encoding, reported, problem.basis is not None)):
        given: dict[str, list[tuple[Any, Any]]] = {}
        for row, prior in zip(named.rows, named.distributions, strict=True):
            if row.site == site:
                given.setdefault(row.name, []).append((row, prior))
        others = []
        for position, name in enumerate(names):
            own = given.get(name, [])
            has_classes = bool(len(classes) and own) and len(own[0][0].index) == reported[site].ndim - 1 > 0
            has_classes &= "class" in problem.dims(reported, encoding).get(site, ())
            for row, prior in own:
                yield name + (f" for {classes[row.index[0]]}" if has_classes else ""), f"~ {in_words(prior)}"
            if not own or (has_classes and len(own) < len(classes)):
                others.append((name, position))
        for name, position in others[:_MOST_ROWS_OF_A_SITE]:
            yield name, _usual(site, position, bool(given), fitted)
        if (left := len(others) - _MOST_ROWS_OF_A_SITE) > 0:
            yield "…", f"and {left:,} more of this kind"
    if problem.basis:
        yield "coef", f"~ {_of_coefficients(SCORES, 0, 1.0, fitted)}, on the standardised basis"
    for name, prior in problem.priors.defaults.items():
        yield scale_site(name), f"= {prior.floor:.3g} + {prior.usual:.3g}·exp(Normal(0, {prior.width:.3g}))"


def _in_order(names: dict[str, list[str]]) -> list[tuple[str, list[str]]]:
    first = ["intercept", "offset", "coef", "quadratic_coef", "covariate_coef"]
    return sorted(names.items(), key=lambda pair: first.index(pair[0]) if pair[0] in first else len(first))


def _usual(site: str, position: int, has_named_rows: bool, fitted: FittedModel[LinearProblem]) -> str:
    problem, fold = fitted.problem, fitted.fit.fold
    priors = problem.priors
    unit = float(np.take(unit_of(site, problem, fold), position, mode="clip"))
    if site in ("intercept", "offset"):
        return _of_intercept(site, unit, fitted)
    if site in (*problem.scores._sites, *problem.sites_of_rule):
        name = site.removesuffix("_coef") if site in problem.sites_of_rule else SCORES
        is_at_mean = site == "coef" and len(problem.scores._sites) > 1
        return f"~ {_of_coefficients(name, position, unit, fitted)}" + ", as the slope at its mean" * is_at_mean
    if site == "covariate_coef":
        prior = dist.Normal(0.0, COVARIATE_PRIOR_SD) if priors.covariate is None else priors.covariate
        reference = fold.learned["reference"][position] if "reference" in fold.learned else -1
        if reference == position:
            return "= 0, as the reference"
        of_reference = f" − {in_words(prior, unit_of(site, problem, fold)[reference])}" * bool(reference >= 0)
        return f"~ {in_words(prior, unit)}{of_reference}"
    if site == "group_effect":
        return "~ Normal(0, its group's sd)"
    if site == "cutpoints" and has_named_rows:
        return f"~ Normal(0, {USUAL_CUTPOINT_SD:g}), in order and adding up to 0"
    of_sites = {"group_sd": dist.Gamma(2.0, 2.0), "noise_scale": priors.noise or dist.HalfNormal(1.0)}
    of_sites |= {"t": getattr(problem.pooling, "prior", None) or dist.Exponential(1.0)}
    if isinstance(priors.coef, HierarchicalNormal):
        of_sites["global_scale"] = priors.coef.scale_prior or dist.HalfNormal(1.0)
    if site in of_sites:
        return f"~ {in_words(of_sites[site], unit)}"
    return problem.outcome.priors_in_words().get(site, "as its part of the model declares")


def _of_intercept(site: str, unit: float, fitted: FittedModel[LinearProblem]) -> str:
    problem, priors = fitted.problem, fitted.problem.priors
    origin = origin_of(site, problem, fitted.fit.fold)
    where = ", as the score at the features' means" * (site == "intercept" and problem.pooling._reads_features)
    if priors.intercept is not None:
        return f"~ {in_words(priors.intercept, unit, origin)}{where}"
    if site == "intercept" and SCORES in priors.defaults and problem.pooling._picks_the_highest:
        return f"~ StudentT(3, what gives a usual bag η = {origin:.3g}, {unit * INTERCEPT_PRIOR_SD / 2:.3g})"
    return f"~ {in_words(dist.Normal(0.0, INTERCEPT_PRIOR_SD), unit, origin)}{where}"


def _of_coefficients(name: str, position: int, unit: float, fitted: FittedModel[LinearProblem]) -> str:
    problem = fitted.problem
    prior = problem.priors.by_name[name]
    if isinstance(prior, DefaultPrior):
        size = unit * np.sqrt(1 + 1 / prior.df) / (prior.spread[position] or 1)
        return f"StudentT({prior.df:.3g}, 0, {size:.3g}·{scale_site(name)})"
    if isinstance(prior, HierarchicalNormal):
        return f"Normal(0, {unit:.3g}·global_scale)"
    if isinstance(prior, Horseshoe):
        return f"{unit:.3g}·{prior!r}"
    if isinstance(prior, Ridge) and problem.site_suffix and prior.strength:
        return f"Normal(0, {unit / fitted.fit.fold.target_unit / np.sqrt(prior.strength):.3g}·noise_scale)"
    return in_words(prior, unit)


def in_words(prior: Any, unit: float = 1.0, origin: float = 0.0) -> str:
    """The distribution of origin + unit · a draw."""
    if isinstance(prior, Ridge):
        return in_words(dist.Normal(0.0, (2 * prior.strength) ** -0.5), unit, origin) if prior.strength else "flat"
    names = [name for name in inspect.signature(type(prior).__init__).parameters if name in prior.arg_constraints]
    values = {name: np.asarray(getattr(prior, name), float) for name in names}
    if not values or any(own.ndim for own in values.values()):
        text = type(prior).__name__
    else:
        if type(prior) in _SHIFTS_AND_SCALES and ("loc" in values or not origin):
            values |= {"loc": origin + unit * values["loc"]} if "loc" in values else {}
            values |= {"scale": unit * values["scale"]}
            unit, origin = 1.0, 0.0
        text = f"{type(prior).__name__}({', '.join(f'{own:.3g}' for own in values.values())})"
    return f"{origin:.3g} + " * bool(origin) + f"{unit:.3g}·" * (f"{unit:.3g}" != "1") + text
