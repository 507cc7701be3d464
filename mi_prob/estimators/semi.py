"""Logistic regression for labelled instances that come in bags."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution
from sklearn.utils.validation import check_is_fitted

from mi_prob._support.checks import check_positive, preview
from mi_prob._support.per_bag import check_instance_classes, check_weights
from mi_prob.bags import as_bags
from mi_prob.batch import Dataset, Encoding, Fold, Schema
from mi_prob.estimators.covariates import covariates_in_user_units
from mi_prob.estimators.explain.fitted import Draws, instance_scores
from mi_prob.estimators.fitted import FittedModel
from mi_prob.estimators.intervals import Spread
from mi_prob.estimators.numpyro_estimator import LabelModel
from mi_prob.inference.problem import Problem
from mi_prob.inference.sites import Params
from mi_prob.models.priors.distributions import Ridge, check_positive_support
from mi_prob.models.priors.linear import COVARIATE_RIDGE
from mi_prob.models.semi import MOST_VARYING, semi_mi
from mi_prob.outcomes import InstanceClasses, Outcome
from mi_prob.posterior import Axis, Effects, NamedDraws

_MOST_BY_DEFAULT = 8
_DIMS = {
    "coef": ["feature"],
    "bag_sd": ["term"],
    "context_coef": ["term", "feature"],
    "covariate_coef": ["covariate"],
}


@dataclass(eq=False, repr=False)
class SemiMILogistic(LabelModel):
    """Each instance has its own label, and each bag its own coefficients: β_bag ~ Normal(β + Γ · bag's mean, τ).

    `y` is one array of labels per bag, and so is each prediction. The bags' own coefficients are integrated out, and a
    prediction is for a new bag, whose labels are unknown.

    Parameters
    ----------
    varying : "all", "intercept", a list of feature names, or "auto"
        Which coefficients differ between bags; the intercept always does, and at most 15 more. "auto" means all if
        there are up to 8 encoded features, and otherwise the intercept alone.
    context : whether to fit Γ, through which an instance's neighbours inform its prediction
    ridge : the penalty on the standardised β and Γ, as in `MILogistic`
    bag_sd_prior : NumPyro distribution of each standardised τ, default HalfNormal(1)
    intercept_prior, covariate_prior, inference, pos_label, max_iter, tol, random_state : as in `MILogistic`

    Attributes
    ----------
    intercept_, coef_ : β in the features' own units, for a bag whose mean is `feature_mean_`
    terms_ : the names of the varying coefficients, "intercept" first
    bag_sd_ : τ for each term; the intercept's is the spread of the log-odds at `feature_mean_`
    context_coef_ : (terms, encoded features), Γ: a term's change per unit of the bag's mean
    covariate_coef_, covariate_mean_, params_, idata_, objective_, classes_, pos_label_, converged_ : as in `MILogistic`

    Examples
    --------
    >>> import mi_prob as mi
    >>> sim = mi.simulate.semi_mi(100, random_state=0)
    >>> SemiMILogistic().fit(sim.bags, sim.y).terms_.tolist()
    ['intercept', 'x0', 'x1']
    """

    varying: str | Sequence[str] = "auto"
    _: KW_ONLY
    context: bool = True
    ridge: float = 0.5
    bag_sd_prior: Distribution | None = None
    intercept_prior: Distribution | None = None
    covariate_prior: Distribution | None = None
    inference: Any = "map"
    pos_label: Any = None
    max_iter: int = 1000
    tol: float = 1e-6
    random_state: Any = 0

    _state: FittedModel["SemiProblem"] = field(init=False)

    def _kind_of_label(self) -> Outcome:
        return InstanceClasses(pos_label=self.pos_label)

    def _problem(self, outcome: Outcome, encoding: Encoding, sampled: bool) -> Problem:
        if self.context not in (True, False):
            raise ValueError(f"context must be True or False; got {self.context!r}.")
        if self.bag_sd_prior is not None:
            check_positive_support(self.bag_sd_prior, "bag_sd_prior")
        ridge = Ridge(check_positive(self.ridge, "ridge"))
        hyper = self._priors({"intercept_prior": 0, "covariate_prior": COVARIATE_RIDGE}, sampled)
        hyper |= {"prior": ridge, "context_prior": ridge, "bag_sd_prior": self.bag_sd_prior}
        hyper |= {"varying": self._varying_columns(encoding.features), "context": bool(self.context)}
        return SemiProblem(semi_mi, hyper, outcome)

    def _varying_columns(self, schema: Schema) -> np.ndarray:
        names, chosen = schema.encoded_names, self.varying
        if isinstance(chosen, str):
            by_word = {"all": names, "intercept": [], "auto": names if len(names) <= _MOST_BY_DEFAULT else []}
            chosen = by_word.get(chosen, [chosen])
        if not np.iterable(chosen) or any(name not in (*names, *schema.names) for name in chosen):
            raise ValueError(f"varying must be 'auto', 'all', 'intercept' or some of {preview(names)}; got {chosen!r}.")
        wanted = {*chosen, *(f"{name}={level}" for name in chosen for level in schema.levels.get(name, ()))}
        columns = np.flatnonzero([name in wanted for name in names])
        if len(columns) > MOST_VARYING:
            raise ValueError(f"At most {MOST_VARYING} features can vary between bags; got {len(columns)}. List fewer.")
        return columns

    @staticmethod
    def _share_out(fitted: Any, data: Dataset, column: Any, baseline: float) -> Draws:
        """A bag has no label here, so the contributions are to the mean of its instances' log-odds."""
        scores = instance_scores(fitted, data, column)
        return {"score": scores, "contribution": (scores - baseline) / np.repeat(data.sizes, data.sizes)}

    def predict_proba(self, bags: Any) -> list[np.ndarray]:
        """One (instances, 2) array per bag, in the order of `classes_`."""
        return [np.column_stack([1 - p, p])[:, self._classes.order] for p in self.predict_instances(bags)]

    def predict(self, bags: Any) -> list[np.ndarray]:
        """Each instance's more probable class, as one array per bag."""
        return [self.classes_[proba.argmax(axis=1)] for proba in self.predict_proba(bags)]

    def score(self, bags: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of instances that are classified correctly. Weights are per bag."""
        bags = as_bags(bags)
        is_right = np.concatenate(self.predict(bags)) == check_instance_classes(y, bags, least=1)[0]
        return float(np.average(is_right, weights=np.repeat(check_weights(sample_weight, bags), bags.sizes)))

    def _publish(self) -> None:
        super()._publish()
        params, fold = self.params_, self._state.fit.fold
        self.terms_ = np.array(self._state.problem.terms(self._encoding), dtype=object)
        self.intercept_, self.coef_, self.bag_sd_ = params["intercept"][None], params["coef"][None], params["bag_sd"]
        self.context_coef_ = params.get("context_coef", np.zeros((len(self.terms_), self.coef_.size)))
        self.feature_mean_ = fold.features.mean
        size = np.abs(self._effects().draws["coef"].mean(axis=0))
        self.feature_importances_ = size / (size.max() or 1)

    def _effects(self) -> Effects:
        fit = self._state.fit
        series = {"coef": fit.params["coef"] * (fit.fold.features.inverse_scale > 0)}
        return Effects("Feature", list(self.encoded_feature_names_), "Standardised coefficient", series)

    def summary(self, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter, in the data's units: the `estimate`, its `sd`, and `lower` and `upper`."""
        check_is_fitted(self)
        labels = {"feature": self.encoded_feature_names_, "term": self.terms_}
        labels["covariate"] = np.array(self._encoding.covariates.encoded_names)
        axes = {name: Axis(values) for name, values in labels.items()}
        table = NamedDraws.of(self._state.in_user_units(), _DIMS, axes).summary(prob)
        if (spread := Spread.of(self._state)) is None:
            return table
        draws = NamedDraws.of(spread.drawn.in_user_units(), _DIMS, axes).entries()[table.index]
        return table.assign(**spread.columns(draws.to_numpy(), table.estimate.to_numpy(), prob))


@dataclass(frozen=True)
class SemiProblem(Problem):
    def terms(self, encoding: Encoding) -> list[str]:
        return ["intercept", *(encoding.features.encoded_names[column] for column in self.hyper["varying"])]

    def dims(self, params: Params, encoding: Encoding) -> dict[str, list[str]]:
        return _DIMS

    def axes(self, fold: Fold, encoding: Encoding) -> dict[str, tuple[Any, Any]]:
        return super().axes(fold, encoding) | {"term": (self.terms(encoding), self.term_scales(fold) > 0)}

    def term_scales(self, fold: Fold) -> np.ndarray:
        return np.concatenate([[1], fold.features.inverse_scale[self.hyper["varying"]]])

    def in_user_units(self, params: Params, fold: Fold) -> Params:
        (mean, inverse_scale), per_term = fold.features, self.term_scales(fold)
        coef = params["coef"] * inverse_scale
        converted = {
            "intercept": params["intercept"] - coef @ mean,
            "coef": coef,
            "bag_sd": params["bag_sd"] * per_term,
        }
        if "context_coef" in params:
            converted["context_coef"] = params["context_coef"] * per_term[:, None] * inverse_scale
        return covariates_in_user_units(converted | {k: v for k, v in params.items() if k not in converted}, fold)
