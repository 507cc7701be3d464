"""What the two-class models of an instance model, a pooling rule and covariates share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mi_prob._checks import preview
from mi_prob.estimators.labels import LabelClassifier
from mi_prob.estimators.training import Training
from mi_prob.inference.sites import Params
from mi_prob.models.distributions import Ridge, check_distribution
from mi_prob.models.pooling import Pooling, positives_needed, resolve_pooling
from mi_prob.preparation import Fold


class PooledClassifier(LabelClassifier):
    pooling: Any
    _two_classes_only = True

    def _checked_pooling(self, training: Training) -> Pooling:
        """Pooling rules are about one concept, which a positive bag must have room for."""
        pooling = resolve_pooling(self.pooling)
        training.need_two_classes(self)
        too_small = (training.y == 1) & (training.data.sizes < (positives_needed(pooling) or 1))
        if too_small.any():
            raise ValueError(
                f"Under {pooling}, a bag with fewer instances than r cannot be positive, but these are: "
                f"{preview(training.bags.ids[too_small])}. Lower r, or check pos_label."
            )
        return pooling

    def _priors(self, point_ridges: Mapping[str, float], sampled: bool) -> dict[str, Any]:
        """The user's priors. One that is not given is the model's own if `sampled`, and otherwise a ridge."""
        defaults = {name: None if sampled else Ridge(ridge) for name, ridge in point_ridges.items()}
        given = {name: getattr(self, name) for name in defaults}
        return defaults | {name: check_distribution(prior, name) for name, prior in given.items() if prior is not None}

    def _publish(self) -> None:
        super()._publish()
        self.covariate_coef_ = self.params_.get("covariate_coef", np.zeros(0))[None]
        self.covariate_mean_ = self._state.fit.fold.covariates.mean


def covariates_in_user_units(params: Params, fold: Fold) -> Params:
    if "covariate_coef" not in params:
        return params
    return params | {"covariate_coef": params["covariate_coef"] * fold.covariates.inverse_scale}
