"""An estimator's parameters, some of which are frozen settings such as `NUTS(draws=500)`."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from mi_prob._support.checks import preview
from mi_prob.inference.methods import resolve_inference


def parameters_of(estimator: Any) -> dict[str, Any]:
    """The parameters now. `set_params` after a fit does not change the fitted model, nor what `load` rebuilds."""
    given = estimator.get_params(deep=False)
    return {name: value.copy() if type(value) in (dict, list) else value for name, value in given.items()}


def with_settings_replaced(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `set_params`, with each such as `inference__draws=10` turned into a changed copy."""
    plain = {key: value for key, value in params.items() if "__" not in key}
    current = estimator.get_params(deep=False) | plain
    for key in [key for key in params if key not in plain]:
        name, _, inner = key.partition("__")
        if name not in current or hasattr(current[name], "set_params"):
            plain[key] = params[key]
            continue
        settings: Any = resolve_inference(current[name]) if name == "inference" else current[name]
        known = [each.name for each in fields(settings)] if is_dataclass(settings) else []
        if inner not in known:
            advice = f"Its settings are {preview(known)}." if known else f"Set {name} to an object that has it."
            raise ValueError(f"Cannot set {key}: {name}={current[name]!r} has no setting {inner!r}. {advice}")
        plain[name] = current[name] = replace(settings, **{inner: params[key]})
    return plain
