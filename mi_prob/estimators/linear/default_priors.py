"""Work out a fold's default priors from its bags' moments and the labels' overall distribution."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mi_prob.batch import Fold
from mi_prob.estimators.linear.settings import LinearSettings
from mi_prob.estimators.training import Training
from mi_prob.models.pooling.base import Pooling
from mi_prob.models.priors.default import DefaultPrior
from mi_prob.models.priors.linear import SCORES
from mi_prob.outcomes import ClassOutcome

# With so many bags to a coefficient, each can be estimated, and the prior's floor has its full height.
_ENOUGH_BAGS = 4
# At the floor, the prior is this many standard errors wide, so that it pulls no effect far from its estimate.
_STANDARD_ERRORS = 2.0
# In units of the usual spread of the bags' scores: the prior's median beyond the floor, and the highest floor.
_USUAL, _HIGHEST_FLOOR = 1.0, 1.5
# A class that the fit is nearly sure of holds little information on the coefficients.
_LEFT_OF_CLASSES = 0.2
# With under two bags to a coefficient, every feature resembles the others by chance.
_TOO_FEW_TO_TELL_APART = 0.5
# This bounds the prior of a feature that has an exact copy.
_LEAST_OWN_VARIANCE = 0.005
# For scores in a basis. The first two are in units of the labels' noise.
_FLOOR_OF_BASIS, _USUAL_OF_BASIS, _WIDTH_OF_BASIS = 0.25, 1.0, 1.0
# Here the labels alone set the scale, and too little information would let noise pass for a large amplitude.
_LEFT_OF_CLASSES_IN_BASIS = 0.7
_NEARLY_NORMAL = 1000.0
_EVEN_ODDS = 0.25
"""The information in a label of two equally likely classes."""


def default_priors(
    names: Sequence[str], settings: LinearSettings, training: Training, fold: Fold
) -> dict[str, DefaultPrior]:
    """For the named sets of coefficients."""
    if not names:
        return {}
    pooling = settings.pooling
    if settings.scores._has_basis:
        of_scores = _of_basis(pooling, training, fold, settings.is_sampled)
    else:
        of_scores = _of_scores(pooling, len(settings.scores._sites), training, fold)
    return {name: of_scores if name == SCORES else _of_rule(pooling, of_scores) for name in names}


def _of_scores(pooling: Pooling, per_feature: int, training: Training, fold: Fold) -> DefaultPrior:
    used = np.flatnonzero(fold.weights)
    n_bags = fold.weights.sum()
    shares, sizes = fold.weights[used] / n_bags, training.data.sizes[used]
    means, within = training.standardised_moments(fold, used)
    varies = fold.features.inverse_scale > 0
    # A feature that is centred within each bag has means that differ by rounding alone.
    spread = np.sqrt(np.maximum(pooling._pooled_variance(means, within, sizes, shares), 1e-3 / sizes.max())) * varies
    rows = _with_unit_columns(means[:, varies] * np.sqrt(shares)[:, None])
    eigenvalues = _eigenvalues(rows)
    usual_eigenvalue = max(np.median(eigenvalues) if varies.any() else 1, 1e-6)

    information = _information(training, fold, shares)
    n_coefficients = max(1, len(eigenvalues)) * per_feature
    # An effect of this size on every feature makes the bags' scores vary about as much as the labels' noise does.
    typical = (np.clip(information, _EVEN_ODDS, 1) * n_coefficients) ** -0.5
    # Correlated features tell less about each coefficient.
    standard_error = (n_bags * information * usual_eigenvalue) ** -0.5
    estimable = min(1, n_bags / n_coefficients / _ENOUGH_BAGS)
    # Where scores saturate, the labels set a coefficient's size no upper limit. The floor must then reach that size,
    # and the tails must not lead far beyond it.
    scatter = (shares @ within)[varies] / spread[varies] ** 2
    damping = pooling._damping(float(scatter.mean()) if varies.any() else 0.0) ** estimable
    standard_error *= damping
    if estimable > _TOO_FEW_TO_TELL_APART and varies.any():
        covariates = fold.covariates.apply(training.data.covariates[used]) * np.sqrt(shares)[:, None]
        rows = rows - covariates @ np.linalg.lstsq(covariates, rows)[0]
        widening = _widening(rows, usual_eigenvalue) ** estimable**2
        spread[varies] /= widening
        eigenvalues = _eigenvalues(rows * widening)
    usual = _USUAL * typical / damping
    at_the_fit = _at_the_fit(information, training, _LEFT_OF_CLASSES, pooling._saturation(usual**2 * scatter.sum()))
    return DefaultPrior(
        spread=spread,
        within=shares @ within,
        information=np.pad(n_bags * at_the_fit * eigenvalues, (0, int(np.sum(~varies)))),
        # The tails can single out a large effect only if the labels can.
        df=np.array(3 * damping + 4 * n_coefficients / n_bags),
        floor=np.array(min(_STANDARD_ERRORS * standard_error, _HIGHEST_FLOOR * typical) * estimable**2),
        usual=np.array(usual),
        width=np.array(0.6 + 0.6 * estimable),
        size=np.array(shares @ sizes),
        # One more keeps the noise from 0 where the features could fit every label.
        n_unshrunk=np.array((2.0 + np.count_nonzero(fold.covariates.inverse_scale)) / per_feature),
    )


def _of_basis(pooling: Pooling, training: Training, fold: Fold, is_sampled: bool) -> DefaultPrior:
    """Normal, and the same for all basis functions. Its scale is the standard deviation of the bags' pooled scores."""
    used = np.flatnonzero(fold.weights)
    n_bags = fold.weights.sum()
    shares, sizes = fold.weights[used] / n_bags, training.data.sizes[used]
    means, within = training.standardised_moments(fold, used)
    means = means - shares @ means
    variances = np.maximum(pooling._pooled_variance(means, within, sizes, shares), 1e-3 / sizes.max())
    rows = _with_unit_columns(means * np.sqrt(shares)[:, None]) * np.sqrt(variances / variances.sum())
    information = _information(training, fold, shares)
    noise = np.clip(information, _EVEN_ODDS, 1) ** -0.5
    # For a posterior the information only sets the sampler's units, which must suit the largest amplitudes.
    left_of_classes = _LEFT_OF_CLASSES if is_sampled else _LEFT_OF_CLASSES_IN_BASIS
    return DefaultPrior(
        spread=np.full(len(variances), np.sqrt(variances.sum())),
        within=shares @ within,
        information=n_bags * _at_the_fit(information, training, left_of_classes) * _eigenvalues(rows),
        df=np.array(_NEARLY_NORMAL),
        floor=np.array(_FLOOR_OF_BASIS * noise),
        usual=np.array(_USUAL_OF_BASIS * noise),
        width=np.array(_WIDTH_OF_BASIS),
        size=np.array(shares @ sizes),
        n_unshrunk=np.array(2.0 + np.count_nonzero(fold.covariates.inverse_scale)),
    )


def _information(training: Training, fold: Fold, shares: np.ndarray) -> float:
    """In the mean bag's label."""
    per_bag = np.broadcast_to(training.outcome.information(training.y, fold), len(fold.weights))
    return float(per_bag[fold.weights > 0] @ shares) or _EVEN_ODDS


def _at_the_fit(information: float, training: Training, left_of_classes: float, saturation: float = 1) -> float:
    return information * (left_of_classes if isinstance(training.outcome, ClassOutcome) else 1 / saturation)


def _of_rule(pooling: Pooling, of_scores: DefaultPrior) -> DefaultPrior:
    """A rule's coefficients act on single instances, and the labels tell less about them."""
    varies = of_scores.spread > 0
    usual = (2 * pooling.usual_ridge(max(1, np.count_nonzero(varies)))) ** -0.5
    return replace(
        of_scores,
        spread=varies.astype(float),
        information=of_scores.information / 4,
        floor=np.array(usual / 2),
        usual=np.array(usual / 2),
    )


def _widening(rows: np.ndarray, usual_eigenvalue: float) -> np.ndarray:
    """How much larger than usual each standard error is, since the covariates or other features resemble its own."""
    inflation = np.diag(np.linalg.inv(rows.T @ rows + _LEAST_OWN_VARIANCE * np.eye(rows.shape[1])))
    return np.sqrt(np.maximum(inflation * usual_eigenvalue, 1))


def _with_unit_columns(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-8)


def _eigenvalues(rows: np.ndarray) -> np.ndarray:
    """Of the columns' products, one for each column."""
    values = np.linalg.eigvalsh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)
    return np.pad(np.maximum(values, 0), (rows.shape[1] - len(values), 0))
