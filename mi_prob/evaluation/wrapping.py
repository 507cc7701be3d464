"""What estimators share that fit copies of another, and keep them in public attributes."""

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

import mi_prob as mi
from mi_prob._support.tags import taking_bags


class Wrapper(BaseEstimator):
    estimator: Any

    @property
    def _model(self) -> Any:
        return mi.MIStack() if self.estimator is None else self.estimator

    @property
    def _fitted(self) -> list[Any]:
        raise NotImplementedError

    @property
    def converged_(self) -> bool:
        return all(getattr(own, "converged_", True) for own in self._fitted)

    def _export(self) -> dict[str, Any]:
        return {}

    def _restore(self, saved: dict[str, Any]) -> None:
        """The public attributes are all that it has."""

    def __sklearn_tags__(self) -> Any:
        tags = taking_bags(super().__sklearn_tags__())
        inner = get_tags(self._model)
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags = inner.classifier_tags
        tags.regressor_tags = inner.regressor_tags
        tags.target_tags.required = True
        return tags


def if_the_model_has(method: str) -> Callable[[Wrapper], bool]:
    return lambda wrapper: hasattr(wrapper._model, method)
