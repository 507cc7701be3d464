"""A fitted linear model's coefficients, as a table and for a plot."""

import numpy as np
import pandas as pd

from mi_prob.batch import Encoding
from mi_prob.estimators.fitted import Fitted
from mi_prob.inference.engine import Params
from mi_prob.outcomes import Outcome
from mi_prob.posterior import Effects, flat_names, spread_columns

_KINDS = {
    "intercept": "intercept",
    "offset": "intercept",
    "coef": "feature",
    "quadratic_coef": "square",
    "covariate_coef": "covariate",
    "global_scale": "prior",
    "slab_variance": "prior",
    "noise_scale": "noise",
    "df": "noise",
}


def standardised_draws(fitted: Fitted) -> Params:
    """With 0 for a column that never varied, whatever the prior made of its coefficient."""
    fold = fitted.fit.fold
    scalings = {"coef": fold.features, "quadratic_coef": fold.features, "covariate_coef": fold.covariates}
    return {
        name: draws * (scalings[name].inverse_scale > 0 if name in scalings else 1)
        for name, draws in fitted.problem.on_standardised_features(fitted.fit.params).items()
    }


def importances(fitted: Fitted) -> np.ndarray:
    means = {name: draws.mean(axis=0) for name, draws in standardised_draws(fitted).items()}
    size = np.linalg.norm(np.atleast_2d(np.hypot(means["coef"], means.get("quadratic_coef", 0))), axis=0)
    return size / (size.max() or 1)


def effects(fitted: Fitted, encoding: Encoding) -> Effects:
    params, outcome = standardised_draws(fitted), fitted.problem.outcome
    series: Params = {}
    for site, term in {"coef": "linear", "quadratic_coef": "square"}.items():
        if site in params:
            suffix = f", {term}" * ("quadratic_coef" in params and bool(outcome.shape))
            series |= {name + suffix: draws for name, draws in by_score(outcome, params[site], term).items()}
    return Effects("Feature", encoding.features.encoded_names, "Standardised coefficient", series)


def by_score(outcome: Outcome, draws: np.ndarray, only: str) -> dict[str, np.ndarray]:
    """The draws for each of an instance's scores, such as a class's. A single score is named `only`."""
    named = {
        f"{axis} {label}": draws[:, k] for axis, labels in outcome.coordinates.items() for k, label in enumerate(labels)
    }
    return named or {only: draws}


def summary(fitted: Fitted, encoding: Encoding, prob: float) -> pd.DataFrame:
    features, importance = encoding.features.encoded_names, importances(fitted)
    names = {
        "coef": features,
        "quadratic_coef": [f"{name}^2" for name in features],
        "covariate_coef": encoding.covariates.encoded_names,
    }

    def table(draws: Params, standardised: Params) -> pd.DataFrame:
        return pd.concat(
            pd.DataFrame(
                {
                    "kind": _KINDS.get(site, "pooling"),
                    "estimate": np.ravel(draws[site].mean(axis=0)),
                    **spread_columns(draws[site], prob),
                    "standardised": np.ravel(standardised[site].mean(axis=0)),
                    "importance": importance if site == "coef" else np.nan,
                },
                index=pd.Index(names.get(site) or flat_names(site, draws[site].shape[1:]), name="parameter"),
            )
            for site in dict.fromkeys([*_KINDS, *draws])
            if site in draws and not site.endswith("coef_local")
        )

    both, problem = (fitted.in_user_units(), standardised_draws(fitted)), fitted.problem
    if not problem.outcome.shape:
        return table(*both)
    [(axis, labels)], per_score = problem.outcome.coordinates.items(), problem.dims(both[0], encoding)
    tables = {
        label: table(*({name: v[:, k] if name in per_score else v for name, v in each.items()} for each in both))
        for k, label in enumerate(labels.tolist())
    }
    return pd.concat(tables, names=[axis])
