"""NumPyro's distributions as a name and a constructor's arguments, which outlast its internals."""

from __future__ import annotations

import inspect
from typing import Any

import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from mi_prob.models.distributions import ClosedExponential, Ridge

NAMED: dict[str, Any] = {
    **{name: value for name, value in vars(dist).items() if name[0].isupper() and callable(value)},
    **{name: value for name, value in vars(transforms).items() if name.endswith("Transform") and callable(value)},
    **{name: value for name, value in vars(constraints).items() if isinstance(value, constraints.Constraint)},
    "ClosedExponential": ClosedExponential,
    "Ridge": Ridge,
}

_STORED_AS = {"base_distribution": "base_dist"}


def constructor_arguments(value: Any) -> dict[str, Any] | None:
    """None if the object does not keep them all."""
    if type(value).__init__ is object.__init__:
        return {}
    names = [
        name for name in inspect.signature(type(value).__init__).parameters if name not in ("self", "validate_args")
    ]
    if "scale_tril" in names:
        names = [name for name in names if name not in ("covariance_matrix", "precision_matrix")]
    if not all(hasattr(value, _STORED_AS.get(name, name)) for name in names):
        return None
    return {name: getattr(value, _STORED_AS.get(name, name)) for name in names}
