"""A random-effects meta-analysis whose studies differ by their covariates."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_probability, preview
from mi_prob._support.frames import as_pandas
from mi_prob.estimators.training import as_seed
from mi_prob.generative.studies import Studies, log_density
from mi_prob.models.priors.distributions import check_distribution, check_positive_support
from mi_prob.posterior import arviz, coordinate, interval

_TAU = "tau"


@dataclass(eq=False, repr=False)
class MetaRegression(RegressorMixin, BaseEstimator):
    """y ~ Normal(intercept + coef·x, √(se² + tau²)), for a table with one row per study.

    The intervals come from exact draws of the posterior, and so allow for the uncertainty of `tau`.

    Parameters
    ----------
    method : "reml" or "ml", for the estimates and their standard errors. With `priors`, those are the posterior's
    priors : NumPyro distributions by the rows of `summary()`, in the data's units. The others are nearly flat

    Attributes
    ----------
    params_ : the estimates by name
    idata_ : the posterior, for ArviZ

    Examples
    --------
    >>> studies = pd.DataFrame({"dose": [1, 2, 3, 4, 5], "effect": [0.1, 0.5, 0.4, 0.9, 1.0], "se": 0.1})
    >>> model = MetaRegression().fit(studies, "effect", standard_errors="se")
    >>> round(model.params_["dose"], 2)
    0.22
    """

    method: str = "reml"
    _: KW_ONLY
    priors: Mapping[str, Any] | None = None
    random_state: Any = 0

    def fit(self, studies: Any, y: ArrayLike | str, standard_errors: ArrayLike | str) -> Self:
        """`y` and `standard_errors` are values, or names of columns. Each other column of `studies` is a covariate."""
        if self.method not in ("reml", "ml"):
            raise ValueError(f"method must be 'reml' or 'ml'; got {self.method!r}.")
        table = _as_table(studies)
        values, errors = _column(table, y, "y"), _column(table, standard_errors, "standard_errors")
        if (errors <= 0).any():
            raise ValueError(f"standard_errors must be positive, and are not for {preview(table.index[errors <= 0])}.")
        table = table.drop(columns=[name for name in (y, standard_errors) if isinstance(name, str)])
        if copies := [name for name, own in table.items() if np.array_equal(own, values)]:
            raise ValueError(f"The covariate {preview(copies)} is y itself. Pass its name as y, or leave it out.")
        levels = {
            name: None
            if own.dtype.kind in "iufb"
            else pd.Categorical(own).remove_unused_categories().categories.tolist()
            for name, own in table.items()
        }
        design = _design(table, levels)
        if (
            len(design) <= design.shape[1]
            or np.linalg.matrix_rank(design / design.abs().max().clip(1e-300)) < design.shape[1]
        ):
            raise ValueError(
                f"{len(design)} studies cannot tell apart the coefficients {preview(design)} and tau. Leave out any "
                "column that names the studies, never varies or follows from the others."
            )
        priors = _checked_priors(self.priors, [*design, _TAU])
        data = Studies(design.to_numpy(), values, errors)
        draws = data.draws(
            [priors.get(name) for name in [*design, _TAU]], np.random.default_rng(as_seed(self.random_state))
        )
        estimates = (draws.mean(axis=0), draws.std(axis=0)) if priors else data.estimates(self.method == "reml")
        self._restore(
            {"levels": levels, "names": [*design, _TAU], "ids": table.index.to_numpy(object)}
            | data._asdict()
            | {"draws": draws, "estimates": estimates[0], "sd": estimates[1], "priors": priors}
        )
        self.params_ = dict(zip([*design, _TAU], estimates[0].tolist(), strict=True))
        self.n_features_in_ = table.shape[1]
        return self

    def _export(self) -> dict[str, Any]:
        return self._saved

    def _restore(self, saved: dict[str, Any]) -> None:
        self._saved = saved
        self._studies = Studies(*(saved[name] for name in Studies._fields))

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """A row per coefficient and for `tau`: its `estimate`, `sd`, and the `lower` and `upper` end of an interval.

        Without priors, `sd` is the standard error that published analyses report, which takes `tau` as known. `Q` and
        `Q_p_value` test whether the studies differ by more than their errors and covariates explain.
        """
        check_is_fitted(self)
        saved = self._saved
        estimates, ends = saved["estimates"], interval(saved["draws"], check_probability(prob, "prob"))
        if _TAU not in saved["priors"] and self._studies.may_all_agree(prob):
            ends[-1, 0] = 0
        columns = {"estimate": estimates, "sd": saved["sd"]}
        columns |= {"lower": np.minimum(ends[:, 0], estimates), "upper": np.maximum(ends[:, 1], estimates)}
        tests = pd.DataFrame({"estimate": self._studies.heterogeneity()}, ["Q", "Q_p_value"])
        return pd.concat([pd.DataFrame(columns, saved["names"]), tests]).rename_axis("parameter")

    def predict(self, studies: Any) -> np.ndarray:
        """The mean effect of studies with these covariates."""
        return self._design_of(studies) @ self._saved["estimates"][:-1]

    def predict_interval(self, studies: Any, prob: float = 0.9) -> np.ndarray:
        """(studies, 2): for the true effect of a new study with these covariates."""
        design, draws = self._design_of(studies), self._saved["draws"]
        noise = np.random.default_rng(0).normal(size=(len(draws), 1)) * draws[:, -1:]
        return interval(draws[:, :-1] @ design.T + noise, check_probability(prob, "prob"))

    def _design_of(self, studies: Any) -> np.ndarray:
        check_is_fitted(self)
        return _design(_as_table(studies), self._saved["levels"]).to_numpy()

    @property
    def idata_(self) -> Any:
        """With the groups for leave-one-out, predictive checks and power-scaling."""
        check_is_fitted(self)
        saved, studies = self._saved, self._studies
        chains = saved["draws"].reshape(4, -1, len(saved["names"]))
        posterior = dict(zip(saved["names"], np.moveaxis(chains, -1, 0), strict=True))
        labels = stats.norm(chains[..., :-1] @ studies.design.T, np.hypot(studies.errors, chains[..., -1:]))
        groups = {
            "posterior": posterior,
            "log_likelihood": {"y": labels.logpdf(studies.y)},
            "posterior_predictive": {"y": labels.rvs(random_state=0)},
            "observed_data": {"y": studies.y},
        }
        idata = arviz.from_groups(groups, {"y": ["study"]}, {"study": coordinate(saved["ids"])})
        log_prior = {name: log_density(prior, posterior[name]) for name, prior in saved["priors"].items()}
        arviz.add_log_prior(idata, {_TAU: studies.log_usual_prior(posterior[_TAU])} | log_prior)
        return idata


def _as_table(studies: Any) -> pd.DataFrame:
    table = pd.DataFrame(as_pandas(studies))
    return table.rename(columns=lambda name: name if isinstance(name, str) else f"x{name}")


def _column(table: pd.DataFrame, given: Any, what: str) -> np.ndarray:
    if isinstance(given, str) and given not in table:
        raise ValueError(f"{what} names no column: {given!r}. They are {preview(table)}.")
    if isinstance(given, pd.Series) and not given.index.equals(table.index) and set(given.index) == set(table.index):
        given = given[table.index]
    values = np.ravel(table[given] if isinstance(given, str) else given)
    numbers = pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float)
    if len(numbers) != len(table) or not np.isfinite(numbers).all():
        raise ValueError(f"{what} must be a finite number for each of the {len(table)} studies.")
    return numbers


def _design(table: pd.DataFrame, levels: Mapping[Any, list[Any] | None]) -> pd.DataFrame:
    """A nominal covariate's levels are contrasts with its first."""
    if taken := {"intercept", _TAU, "Q", "Q_p_value"} & set(levels):
        raise ValueError(f"Rename the covariate {preview(taken)}, since the summary has such a row of its own.")
    columns = {"intercept": np.ones(len(table))}
    for name, own in levels.items():
        if name not in table:
            raise ValueError(f"The studies lack the covariate {name!r}.")
        if own is None:
            columns[name] = _column(table, name, f"The covariate {name!r}")
        elif not (is_known := table[name].isin(own)).all():
            raise ValueError(
                f"The levels of {name!r} are {preview(own)}; got {preview(table[name][~is_known].unique())}."
            )
        else:
            columns |= {f"{name}={level}": (table[name] == level).to_numpy(float) for level in own[1:]}
    return pd.DataFrame(columns)


def _checked_priors(priors: Any, names: list[str]) -> dict[str, Any]:
    if priors is not None and not (isinstance(priors, Mapping) and set(priors) <= set(names)):
        given = preview(priors) if isinstance(priors, Mapping) else type(priors).__name__
        raise ValueError(f"priors must be a dict with keys among {preview(names)}; got {given}.")
    for name, prior in (priors or {}).items():
        if check_distribution(prior, f"The prior of {name!r}").shape():
            raise ValueError(f"The prior of {name!r} must be of one number.")
        if name == _TAU:
            check_positive_support(prior, "The prior of 'tau'")
    return dict(priors or {})
