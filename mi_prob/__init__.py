"""Probabilistic multiple-instance learning.

Names load on first use, so that reading a file or asking the command for help does not wait for JAX.
"""

import sys
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if "ipykernel" in sys.modules:
    # NumPyro imports this, which in a notebook without ipywidgets warns of progress bars that are never used.
    with warnings.catch_warnings(action="ignore"):
        import_module("tqdm.auto")

if TYPE_CHECKING:
    from mi_prob import datasets, inference, models, plot, simulate
    from mi_prob.bags import Bags
    from mi_prob.batch import Batch
    from mi_prob.classic import (
        EMDD,
        BagSummary,
        CitationKNN,
        InstanceTransformer,
        IteratedAPR,
        MIAdaBoost,
        MIBagging,
        MIWrapper,
    )
    from mi_prob.estimators import (
        TLD,
        BagClassifier,
        BagNaiveBayes,
        BagRegressor,
        DiverseDensity,
        EmpiricalBayes,
        EmpiricalBayesClassifier,
        MILogistic,
        MIRegression,
        SemiMILogistic,
        TLDSimple,
    )
    from mi_prob.evaluation import CVRegressionResult, CVResult, compare, compare_loo, cross_validate
    from mi_prob.inference import NUTS, SVI, Laplace
    from mi_prob.io import from_frame, from_images, read_bags, write_bags
    from mi_prob.models import AtLeast, HierarchicalNormal, Horseshoe, Learned, MostLikely
    from mi_prob.persistence import load, save
    from mi_prob.posterior import Diagnosis
    from mi_prob.prototypes import MIPrototypes, MIPrototypesRegressor

__all__ = [
    "EMDD",
    "NUTS",
    "SVI",
    "TLD",
    "AtLeast",
    "BagClassifier",
    "BagNaiveBayes",
    "BagRegressor",
    "BagSummary",
    "Bags",
    "Batch",
    "CVRegressionResult",
    "CVResult",
    "CitationKNN",
    "Diagnosis",
    "DiverseDensity",
    "EmpiricalBayes",
    "EmpiricalBayesClassifier",
    "HierarchicalNormal",
    "Horseshoe",
    "InstanceTransformer",
    "IteratedAPR",
    "Laplace",
    "Learned",
    "MIAdaBoost",
    "MIBagging",
    "MILogistic",
    "MIPrototypes",
    "MIPrototypesRegressor",
    "MIRegression",
    "MIWrapper",
    "MostLikely",
    "SemiMILogistic",
    "TLDSimple",
    "compare",
    "compare_loo",
    "cross_validate",
    "datasets",
    "from_frame",
    "from_images",
    "inference",
    "load",
    "models",
    "plot",
    "read_bags",
    "save",
    "simulate",
    "write_bags",
]

_NAMES_BY_MODULE = {
    "bags": ["Bags"],
    "batch": ["Batch"],
    "classic": [
        "EMDD",
        "BagSummary",
        "CitationKNN",
        "InstanceTransformer",
        "IteratedAPR",
        "MIAdaBoost",
        "MIBagging",
        "MIWrapper",
    ],
    "estimators": [
        "TLD",
        "BagClassifier",
        "BagNaiveBayes",
        "DiverseDensity",
        "EmpiricalBayes",
        "EmpiricalBayesClassifier",
        "MILogistic",
        "BagRegressor",
        "MIRegression",
        "SemiMILogistic",
        "TLDSimple",
    ],
    "evaluation": ["CVRegressionResult", "CVResult", "compare", "compare_loo", "cross_validate"],
    "inference": ["NUTS", "SVI", "Laplace"],
    "io": ["from_frame", "from_images", "read_bags", "write_bags"],
    "models": ["AtLeast", "HierarchicalNormal", "Horseshoe", "Learned", "MostLikely"],
    "persistence": ["load", "save"],
    "posterior": ["Diagnosis"],
    "prototypes": ["MIPrototypes", "MIPrototypesRegressor"],
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    return import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
