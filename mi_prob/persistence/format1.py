"""The reader of format 1, which mirrored the private classes of its release. It turns them into what format 2 declares.

The names that it reads are frozen. Only what it returns may follow the library.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from mi_prob.bags import Bags
from mi_prob.bags.stored import StoredRows
from mi_prob.batch import Encoding, Scaling, Schema
from mi_prob.inference.compiling import float64
from mi_prob.persistence.reading import Reader, build_estimator
from mi_prob.persistence.registry import FUNCTIONS, VALUES

Saved = dict[str, Any]

_VALUES = {
    "at_least": "AtLeast",
    "diagnosis": "Diagnosis",
    "hierarchical_normal": "HierarchicalNormal",
    "horseshoe": "Horseshoe",
    "laplace": "Laplace",
    "learned": "Learned",
    "most_likely": "MostLikely",
    "nuts": "NUTS",
    "svi": "SVI",
}
_RECORDS: dict[str, Callable[[Any], Any]] = {
    "arithmetic": lambda _: FUNCTIONS["arithmetic"],
    "geometric": lambda _: FUNCTIONS["geometric"],
    "partly_centred": lambda old: VALUES["HierarchicalNormal"](old.scale_prior),
    "scaling": lambda old: Scaling(old.mean, old.inverse_scale),
    "schema": lambda old: Schema(old.noun, old.names, old.named, old.levels),
    "encoding": lambda old: Encoding(old.features, old.covariates),
    "stored_rows": lambda old: StoredRows(old.files, old.sizes, old.n_columns, old.is_float32, old.dataset),
}
_PRIVATE = (
    *("_state", "_fitted", "_encoding", "_order", "_posterior", "_idata", "_training", "_read_with"),
    *("_chosen", "_fold", "_prototype_names", "_uncertainty"),
)
_FAMILIES = {
    "normal_normal": "normal",
    "known_errors": "normal",
    "beta_binomial": "beta_binomial",
    "gamma_poisson": "gamma_poisson",
}


class Format1Reader(Reader):
    """Plain values, arrays, bags and scikit-learn's objects are written as in format 2."""

    def read(self, node: Any) -> Any:
        match node:
            case {"$": "status"}:
                return node["name"]
            case {"$": "record", "type": kind} if kind in _VALUES:
                return VALUES[_VALUES[kind]](**self._all(node["fields"]))
            case {"$": "record", "type": kind}:
                old = SimpleNamespace(kind=kind, **self._all(node["fields"]))
                return _RECORDS[kind](old) if kind in _RECORDS else old
            case {"$": "object", "type": kind} if not kind.startswith("sklearn_"):
                return SimpleNamespace(kind=kind, **self._all(node["state"]))
            case {"$": "estimator"}:
                return _estimator(node["type"], self._all(node["params"]), self._all(node["state"]))
        return super().read(node)


def _estimator(name: str, params: Saved, state: Saved) -> Any:
    old = SimpleNamespace(**{key.lstrip("_"): state.pop(key, None) for key in _PRIVATE})
    fit: Saved = {}
    fitted_with: Saved = {}
    if old.encoding is not None:
        own = old.state or old.fitted
        fit, fitted_with = _CONVERTERS[own.kind](own) if own else (_transformer(old), {})
        if "varying" in fitted_with:
            fitted_with["varying"] = [old.encoding.features.encoded_names[k] for k in fitted_with["varying"]]
        fit |= {"encoding": old.encoding, "posterior": _posterior(old), "names": old.prototype_names}
    # The file has the parameters as they were when it was saved, and the state shows what they were in the fit.
    fitted_with = {key: value for key, value in fitted_with.items() if key in params}
    return build_estimator(name, params, fitted_with, state, fit, table=old.read_with)


def _posterior(old: Any) -> Saved | None:
    if old.posterior is None:
        return None
    data, schema = old.posterior.data, old.encoding.features
    if old.training:
        bags, y, groups = old.training.bags, old.training.y, old.training.groups
    else:
        names = schema.names if schema.named else None
        bags = Bags.from_flat(data.features, data.sizes, ids=old.posterior.ids, feature_names=names)
        y, groups = np.zeros(len(bags), int), None
    return {"bags": bags, "y": y, "groups": groups, "precision": data.precision, "diagnosis": old.posterior.diagnosis}


def _sampling(old: Any) -> Saved | None:
    return old and {"method": old.method, "stats": old.stats, "misses_a_mode": old.misses_a_mode}


def _of_labels(old: Any) -> tuple[Saved, Saved]:
    problem, fit, fold = old.problem, old.fit, old.fit.fold
    saved = {"draws": fit.params, "sampling": _sampling(fit.sampling), "seed": problem.seed, "weights": fold.weights}
    saved |= {"feature_scaling": fold.features, "covariate_scaling": fold.covariates, "label_scaling": fold.target}
    settings = {"inference": fit.sampling.method if fit.sampling else "map", "n_starts": problem.n_starts}
    settings |= {} if old.kind == "emdd_fitted" else {"max_iter": problem.max_iter, "tol": problem.tol}
    if problem.kind == "user_problem":
        settings |= {"model": problem.model, "hyperparameters": problem.hyper, "init": problem.init}
        return saved, settings | {"standardise_y": fold.target is not None}
    hyper = problem.hyper
    if problem.kind == "prototype_problem":
        embedding, prototypes = problem.embedding, problem.embedding.prototypes
        saved |= {"instance_scaling": prototypes.scaling, "distance_unit": prototypes.unit, "points": prototypes.points}
        saved |= {"closeness_scaling": embedding.scaling, "axes": embedding.axes, "spreads": embedding.spreads}
        return saved, settings | {"noise": hyper.get("noise")}
    settings |= hyper
    if problem.kind == "radial_problem":
        settings |= {
            "scaled": "scale" not in hyper,
            "initial_scale": problem.initial_scale,
            "starts": problem.candidates,
        }
        settings |= {} if settings["scaled"] else {"scale_prior": None}
    elif problem.kind == "semi_problem":
        settings |= {"ridge": float(hyper["prior"].strength)}
    else:
        has_ridge = type(hyper["prior"]).__name__ == "Ridge"
        settings |= {"ridge": old.chosen["ridge_"], "prior": None} if has_ridge else {"ridge": None}
    return saved, settings


def _of_family(old: Any) -> tuple[Saved, Saved]:
    family, fold, fit = old.family, old.fold, old.fit
    saved = {"draws": fit.params, "converged": fit.converged, "n_iter": fit.n_iter, "sampling": _sampling(fit.sampling)}
    saved |= {"fixed": fold.hyper, "weights": fold.weights, "feature_scaling": fold.scaling}
    settings = {"priors": family.priors, "method": "em" if getattr(family, "by_em", False) else "direct"}
    if family.kind == "numerical":
        with float64():
            settings["family"] = (family.hierarchy.prior_type(**family.init), family.hierarchy.likelihood)
    else:
        settings["family"] = _FAMILIES.get(family.kind)
    return saved | {"known_errors": family.kind == "known_errors"}, settings


def _of_generative(old: Any) -> tuple[Saved, Saved]:
    saved, settings = _of_family(old.fitted)
    return saved | {"log_shares": old.log_shares, "separation": old.separation}, settings


def _view(view: Any) -> Saved:
    return {"feature_scaling": view.scaling, "is_standardised": view.is_standardised, "columns": view.names}


def _of_box(old: Any) -> tuple[Saved, Saved]:
    saved = {"chosen": old.features, "lower": old.lower, "upper": old.upper, "widths": old.widths}
    return saved | {"feature_scaling": old.scaling}, {}


def _of_neighbours(old: Any) -> tuple[Saved, Saved]:
    saved = {"points": old.points.features, "sizes": old.points.sizes, "feature_scaling": old.scaling}
    return saved | {"votes": old.votes, "reach": old.reach, "n_references": old.n_references, "rank": old.rank}, {}


def _transformer(old: Any) -> Saved:
    if old.fold is None:
        return {}
    return {
        "statistics": old.chosen,
        "feature_means": old.fold.features.mean,
        "covariate_means": old.fold.covariates.mean,
    }


# Each gives what the estimator's `_export` would, and the parameters of the fit.
_CONVERTERS: dict[str, Callable[[Any], tuple[Saved, Saved]]] = {
    "fitted": _of_labels,
    "emdd_fitted": _of_labels,
    "family_fit": _of_family,
    "generative_fitted": _of_generative,
    "apr_box": _of_box,
    "neighbours": _of_neighbours,
    "bagging_members": lambda old: ({"is_soft": old.is_soft}, {}),
    "boosting_ensemble": lambda old: (_view(old.view), {}),
    "wrapper_fitted": lambda old: (_view(old.view), {"pooling": old.pooling}),
}
