"""How to hand weights or groups to a scikit-learn estimator that may be wrapped in others."""

from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils.validation import has_fit_parameter


def fit_keyword(estimator: Any, name: str) -> str | None:
    """The keyword under which "sample_weight" or "groups" reach the part of an estimator that uses them, if any."""
    if steps := getattr(estimator, "steps", None):
        inner = fit_keyword(steps[-1][1], name)
        return inner and f"{steps[-1][0]}__{inner}"
    if _is_search(estimator):
        if name == "groups":
            return name if _uses_groups(estimator.cv) else None
        return fit_keyword(estimator.estimator, name)
    if isinstance(estimator, CalibratedClassifierCV) and estimator.estimator is not None:
        # It takes weights, but withholds them from an estimator that does not name them itself.
        return name if has_fit_parameter(estimator.estimator, name) and name != "groups" else None
    return name if has_fit_parameter(estimator, name) else None


def fit_with(estimator: Any, data: Any, y: Any, **per_row: Any) -> Any:
    """Fit with those of `sample_weight` and `groups` that are given and that the estimator can use."""
    keywords = {name: fit_keyword(estimator, name) for name, values in per_row.items() if values is not None}
    # The keywords follow scikit-learn's plain convention, whichever the user has switched on.
    with config_context(enable_metadata_routing=False):
        return estimator.fit(data, y, **{keyword: per_row[name] for name, keyword in keywords.items() if keyword})


def with_group_folds(estimator: Any) -> Any:
    """Make a final search that has only a number of folds keep groups together. It changes the estimator."""
    last = final_step(estimator)
    if _is_search(last) and (last.cv is None or isinstance(last.cv, int | np.integer)):
        last.set_params(cv=StratifiedGroupKFold(last.cv or 5))
    return estimator


def final_step(estimator: Any) -> Any:
    return final_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def innermost(estimator: Any) -> Any:
    """What makes the predictions, inside any pipelines and searches."""
    last = final_step(estimator)
    if _passes_bags_on(last):
        return innermost(last._model)
    return innermost(last.estimator) if _is_search(last) else last


def final_with_bags(estimator: Any, bags: Any) -> tuple[Any, Any]:
    """The fitted estimator at the end of any pipelines and searches, and the bags as it gets them, if any."""
    if hasattr(estimator, "best_estimator_"):
        return final_with_bags(estimator.best_estimator_, bags)
    if _passes_bags_on(estimator) and hasattr(estimator, "estimator_"):
        return final_with_bags(estimator.estimator_, bags)
    if not hasattr(estimator, "steps"):
        return estimator, bags
    seen = estimator[:-1].transform(bags) if bags is not None and len(estimator) > 1 else bags
    return final_with_bags(estimator[-1], seen)


def _passes_bags_on(estimator: Any) -> bool:
    """Whether it only puts a decision around one model, which can be explained in its place."""
    return getattr(estimator, "_passes_bags_on", False)


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "_run_search")


def _uses_groups(cv: Any) -> bool:
    if not hasattr(cv, "get_n_splits"):
        return False
    is_users_own = not type(cv).__module__.startswith("sklearn")
    return is_users_own or bool(cv.get_metadata_routing().consumes("split", ["groups"]))
