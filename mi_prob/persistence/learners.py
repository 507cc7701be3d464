"""scikit-learn's own objects, through skops, which is imported only for them."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

# Beyond skops's own list: what these modules define is trees, splitters, scorers and the like.
_KNOWN_MODULES = {
    "numpy.ma",
    "sklearn._loss._loss",
    "sklearn._loss.link",
    "sklearn._loss.loss",
    "sklearn.calibration",
    "sklearn.ensemble._hist_gradient_boosting.binning",
    "sklearn.ensemble._hist_gradient_boosting.predictor",
    "sklearn.feature_selection._univariate_selection",
    "sklearn.metrics._classification",
    "sklearn.metrics._dist_metrics",
    "sklearn.metrics._ranking",
    "sklearn.metrics._regression",
    "sklearn.metrics._scorer",
    "sklearn.model_selection._split",
    "sklearn.neighbors._ball_tree",
    "sklearn.neighbors._kd_tree",
    "sklearn.neural_network._stochastic_optimizers",
    "sklearn.tree._tree",
    "sklearn.utils._metadata_requests",
}


class NeedsUserError(ValueError):
    """The file is sound, but opening it takes something from the user."""


def dump_learners(learners: list[Any]) -> bytes:
    import skops.io

    data = skops.io.dumps(learners)
    unknown = [name for name in skops.io.get_untrusted_types(data=data) if not _is_known(name)]
    if ours := [name for name in unknown if name.startswith("mi_prob.")]:
        raise ValueError(f"{ours[0].split('.')[-1]} is inside an estimator that a saved model cannot hold. Use pickle.")
    if nameless := [name for name in unknown if not _can_be_found(name)]:
        raise ValueError(f"The model uses {nameless[0]}, which no file can refer to. Define it at the top of a module.")
    if unknown:
        warnings.warn(f"Loading this model will need trusted={unknown!r}.", stacklevel=3)
    return data


def load_learners(data: bytes, trusted: Sequence[str]) -> list[Any]:
    import skops.io

    names = skops.io.get_untrusted_types(data=data)
    if unknown := [name for name in names if name not in trusted and not _is_known(name)]:
        raise NeedsUserError(f"It uses code that is not known to be safe. If you trust that, pass trusted={unknown!r}.")
    for name in names:
        if not _can_be_found(name):
            raise NeedsUserError(f"It uses {name}, which is not defined here.")
    return skops.io.loads(data, trusted=names)


def _can_be_found(name: str) -> bool:
    module, _, attribute = name.rpartition(".")
    return hasattr(import_module(module), attribute)


def _is_known(name: str) -> bool:
    """Not what a known module merely imports."""
    module, _, attribute = name.rpartition(".")
    defined_in = getattr(getattr(sys.modules.get(module), attribute, None), "__module__", None)
    return name == "numpy.dtype" or (module in _KNOWN_MODULES and defined_in == module)
