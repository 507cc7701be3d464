"""Probabilistic multiple-instance learning.

Names load on first use, so that reading a file or asking the command for help does not wait for JAX.
"""

import sys
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mi_prob._support import fork as _fork

__version__ = "0.2.0"

if "ipykernel" in sys.modules:
    # NumPyro imports this, which in a notebook without ipywidgets warns of progress bars that are never used.
    with warnings.catch_warnings(action="ignore"):
        import_module("tqdm.auto")

if TYPE_CHECKING:
    from mi_prob import datasets, inference, models, plot, simulate
    from mi_prob.bags import Bags
    from mi_prob.batch import Batch
    from mi_prob.classic import EMDD, CitationKNN, IteratedAPR, MIAdaBoost, MIBagging, MIWrapper
    from mi_prob.classic.transformers import BagSummary, InstanceTransformer
    from mi_prob.estimators import (
        BagClassifier,
        BagRegressor,
        DiverseDensity,
        MILogistic,
        MIOrdinal,
        MIRegression,
        MISurvival,
        SemiMILogistic,
    )
    from mi_prob.evaluation import (
        AtSensitivity,
        CVRegressionResult,
        CVResult,
        Evaluation,
        MultiOutput,
        compare,
        compare_loo,
        cross_validate,
        evaluate,
    )
    from mi_prob.generative import (
        TLD,
        BagNaiveBayes,
        EmpiricalBayes,
        EmpiricalBayesClassifier,
        MetaRegression,
        TLDSimple,
    )
    from mi_prob.inference import MCMC, NUTS, SVI, Laplace, cache_compiled_code
    from mi_prob.io import from_anndata, from_frame, from_images, read_bags, write_bags, write_regions
    from mi_prob.models import AtLeast, Attention, HierarchicalNormal, Horseshoe, Kernel, Learned, MostLikely
    from mi_prob.persistence import load, save
    from mi_prob.posterior import Diagnosis
    from mi_prob.prototypes import MIPrototypes, MIPrototypesRegressor
    from mi_prob.stack import MIStack, MIStackOrdinal, MIStackRegressor, MIStackSurvival
    from mi_prob.study import (
        Association,
        association_test,
        effect,
        feature_importance,
        find_instances,
        find_states,
        power,
    )

_NAMES_BY_MODULE = {
    "bags": ["Bags"],
    "batch": ["Batch"],
    "classic": ["CitationKNN", "EMDD", "IteratedAPR", "MIAdaBoost", "MIBagging", "MIWrapper"],
    "classic.transformers": ["BagSummary", "InstanceTransformer"],
    "estimators": [
        "BagClassifier",
        "BagRegressor",
        "DiverseDensity",
        "MILogistic",
        "MIOrdinal",
        "MIRegression",
        "MISurvival",
        "SemiMILogistic",
    ],
    "generative": ["TLD", "BagNaiveBayes", "EmpiricalBayes", "EmpiricalBayesClassifier", "MetaRegression", "TLDSimple"],
    "evaluation": [
        "AtSensitivity",
        "CVRegressionResult",
        "CVResult",
        "Evaluation",
        "MultiOutput",
        "compare",
        "compare_loo",
        "cross_validate",
        "evaluate",
    ],
    "inference": ["MCMC", "NUTS", "SVI", "Laplace", "cache_compiled_code"],
    "io": ["from_anndata", "from_frame", "from_images", "read_bags", "write_bags", "write_regions"],
    "models": ["AtLeast", "Attention", "HierarchicalNormal", "Horseshoe", "Kernel", "Learned", "MostLikely"],
    "persistence": ["load", "save"],
    "posterior": ["Diagnosis"],
    "prototypes": ["MIPrototypes", "MIPrototypesRegressor"],
    "study": [
        "Association",
        "association_test",
        "effect",
        "feature_importance",
        "find_instances",
        "find_states",
        "power",
    ],
    "stack": ["MIStack", "MIStackOrdinal", "MIStackRegressor", "MIStackSurvival"],
}
_MODULES = ["datasets", "inference", "models", "plot", "simulate"]
__all__ = sorted([*_MODULES, *(name for names in _NAMES_BY_MODULE.values() for name in names)])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
