"""How to hand weights or groups to a scikit-learn estimator that may be wrapped in others."""

from __future__ import annotations

from typing import Any

from sklearn.utils.validation import has_fit_parameter


def fit_keyword(estimator: Any, name: str) -> str | None:
    """The keyword under which `fit` takes "sample_weight" or "groups", if it does. A search takes any keyword."""
    if steps := getattr(estimator, "steps", None):
        inner = fit_keyword(steps[-1][1], name)
        return inner and f"{steps[-1][0]}__{inner}"
    if name == "groups":
        return name if has_fit_parameter(estimator, name) or hasattr(getattr(estimator, "cv", None), "split") else None
    if has_fit_parameter(estimator, name):
        return name
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return fit_keyword(estimator.estimator, name) if is_search else None
