"""All that a saved file may name. Loading builds nothing else.

The keys, and the fields of these classes, are part of the file format. A class may move or be renamed if its key
stays, and may gain a field that has a default. Any other change needs a new format version and a migration.
"""

from __future__ import annotations

from typing import Any

from sklearn import calibration, compose, ensemble, model_selection, multiclass, pipeline
from sklearn.metrics import _scorer

from mi_prob import classic, estimators, models, prototypes
from mi_prob.bags import stored
from mi_prob.batch import dataset as preparation
from mi_prob.batch import encoding, moments
from mi_prob.classic import apr, bagging, boosting, citation, emdd, learners, wrapper
from mi_prob.estimators import (
    conjugate,
    custom,
    diverse_density,
    families,
    generative,
    labels,
    logistic,
    numerical,
    posterior,
    regression,
    semi,
    training,
)
from mi_prob.inference import draws, point, problem, separable, settings
from mi_prob.models import pooling, quadrature, shrinkage
from mi_prob.posterior import diagnosis, named
from mi_prob.prototypes import closeness, embedding
from mi_prob.prototypes.base import PrototypeProblem

# Saved as their parameters and their fitted attributes.
ESTIMATORS: dict[str, Any] = {
    name: getattr(package, name) for package in (estimators, classic, prototypes) for name in package.__all__
}

# Dataclasses and named tuples, saved as their fields.
RECORDS: dict[str, Any] = {
    "apr_box": apr._Box,
    "at_least": pooling.AtLeast,
    "arithmetic": pooling.Arithmetic,
    "bagging_members": bagging._Members,
    "boosting_ensemble": boosting._Ensemble,
    "curvature": point.Curvature,
    "dataset": preparation.Dataset,
    "diagnosis": diagnosis.Diagnosis,
    "embedding": embedding.Embedding,
    "emdd_fitted": emdd._Fitted,
    "encoding": encoding.Encoding,
    "family_fit": families.FamilyFit,
    "fit": problem.Fit,
    "fitted": labels.Fitted,
    "fold": preparation.Fold,
    "generative_fitted": generative._Fitted,
    "geometric": pooling.Geometric,
    "hierarchical_normal": shrinkage.HierarchicalNormal,
    "hierarchy": quadrature.Hierarchy,
    "horseshoe": shrinkage.Horseshoe,
    "laplace": settings.Laplace,
    "learned": pooling.Learned,
    "logistic_problem": logistic.LogisticProblem,
    "most_likely": pooling.MostLikely,
    "named_draws": named.NamedDraws,
    "neighbours": citation._Neighbours,
    "nuts": settings.NUTS,
    "partly_centred": shrinkage._PartlyCentred,
    "posterior": posterior.Posterior,
    "prototype_problem": PrototypeProblem,
    "prototypes": closeness.Prototypes,
    "radial_problem": diverse_density.RadialProblem,
    "regression_problem": regression.RegressionProblem,
    "sampling": draws.Sampling,
    "scaling": moments.Scaling,
    "schema": encoding.Schema,
    "semi_problem": semi.SemiProblem,
    "separable_fit": separable.SeparableFit,
    "separable_fold": separable.SeparableFold,
    "stored_rows": stored.StoredRows,
    "svi": settings.SVI,
    "training": training.Training,
    "user_problem": custom._UserProblem,
    "view": learners.View,
    "wrapper_fitted": wrapper._Fitted,
}

# Saved as their attributes. scikit-learn's are those that can hold this library's estimators, which skops cannot.
OBJECTS: dict[str, Any] = {
    "beta_binomial": conjugate.BetaBinomial,
    "gamma_poisson": conjugate.GammaPoisson,
    "known_errors": conjugate.KnownErrors,
    "naive_bayes": families.NaiveBayes,
    "normal_normal": conjugate.NormalNormal,
    "numerical": numerical.Numerical,
    "two_level": families.TwoLevel,
    "two_level_simple": families.TwoLevelSimple,
    "sklearn_calibrated": calibration.CalibratedClassifierCV,
    "sklearn_calibrated_part": calibration._CalibratedClassifier,
    "sklearn_fixed_threshold": model_selection.FixedThresholdClassifier,
    "sklearn_one_vs_one": multiclass.OneVsOneClassifier,
    "sklearn_own_score": _scorer._PassthroughScorer,
    "sklearn_target": compose.TransformedTargetRegressor,
    "sklearn_tuned_threshold": model_selection.TunedThresholdClassifierCV,
    "sklearn_union": pipeline.FeatureUnion,
    "sklearn_grid_search": model_selection.GridSearchCV,
    "sklearn_one_vs_rest": multiclass.OneVsRestClassifier,
    "sklearn_pipeline": pipeline.Pipeline,
    "sklearn_random_search": model_selection.RandomizedSearchCV,
    "sklearn_stacking": ensemble.StackingClassifier,
    "sklearn_stacking_regressor": ensemble.StackingRegressor,
    "sklearn_voting": ensemble.VotingClassifier,
    "sklearn_voting_regressor": ensemble.VotingRegressor,
}

FUNCTIONS: dict[str, Any] = {
    name: getattr(models, name)
    for name in ("diverse_density", "logistic", "noisy_or", "regression", "semi_mi", "softmax")
}


def key_of(table: dict[str, Any], value: Any) -> str | None:
    return next((key for key, known in table.items() if known is value), None)
