"""The empirical Bayes families by name, and the classifier that fits one for each class."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpyro.distributions import Distribution

from mi_prob._support.checks import preview
from mi_prob.generative import conjugate
from mi_prob.generative.classifier import GenerativeClassifier
from mi_prob.generative.families import Family
from mi_prob.generative.numerical import Numerical
from mi_prob.generative.shrinking import ShrinkingFamily
from mi_prob.inference.methods import MAP, resolve_inference

_CLOSED_FORMS = {
    "normal": conjugate.NormalNormal,
    "beta_binomial": conjugate.BetaBinomial,
    "gamma_poisson": conjugate.GammaPoisson,
}


@dataclass(eq=False, repr=False)
class EmpiricalBayesClassifier(GenerativeClassifier):
    """`EmpiricalBayes` with one δ per class, and Bayes' rule.

    `family` and `method` are as in `EmpiricalBayes`, and the rest as in `TLD`.
    """

    family: Any = "normal"
    cut_point: float | str = 0.0
    _: KW_ONLY
    temperature: float | str = "auto"
    method: str = "direct"
    priors: Mapping[str, Any] | None = None
    inference: Any = "map"
    class_weight: Any = None
    pos_label: Any = None
    max_iter: int = 2000
    tol: float = 1e-7
    random_state: Any = 0

    def _family(self) -> Family:
        return resolve_family(self)


def resolve_family(estimator: Any, has_errors: bool = False) -> ShrinkingFamily:
    family, method = estimator.family, estimator.method
    if method not in ("direct", "em", "reml"):
        raise ValueError(f"method must be 'direct', 'em' or 'reml'; got {method!r}.")
    if family != "normal" and (has_errors or method == "reml"):
        raise ValueError("standard_errors need family='normal'." if has_errors else "REML needs family='normal'.")
    if method == "reml":
        if resolve_inference(estimator.inference) is not MAP or "m" in (estimator.priors or {}):
            raise ValueError("REML is a point estimate without a prior on m. For anything else, use method='direct'.")
        return conjugate.RestrictedKnownErrors() if has_errors else conjugate.RestrictedNormalNormal()
    if isinstance(family, str) and family in _CLOSED_FORMS:
        if method == "em":
            raise ValueError("A closed form is maximised directly; method='em' is for a pair (prior, likelihood).")
        return conjugate.KnownErrors() if has_errors else _CLOSED_FORMS[family]()
    match family:
        case (Distribution() as prior, likelihood) if callable(likelihood):
            return Numerical(prior, likelihood, by_em=method == "em")
    raise ValueError(f"family must be one of {preview(_CLOSED_FORMS)} or a pair (prior, likelihood); got {family!r}.")
