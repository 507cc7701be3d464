"""A fitted model as a plain NumPyro function with its arguments."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.transforms import AffineTransform
from numpyro.primitives import Messenger

from mi_prob.batch import Batch, Dataset, Layout
from mi_prob.estimators.fitted import FittedModel
from mi_prob.inference.calls import Call
from mi_prob.inference.sites import OBSERVATION, Site, WeighBags
from mi_prob.inference.tracing import latent_names


class NumPyroModel(NamedTuple):
    """What `to_numpyro` returns. Run it as `model(*args, **kwargs)`."""

    model: Callable[..., None]
    args: tuple[Batch]
    kwargs: dict[str, Any]
    """The labels as "y", and the parts of the model, such as "pooling"."""
    draws: dict[str, np.ndarray]
    """Of the latent sites, in their own units, with one leading axis."""


@dataclass(frozen=True, eq=False)
class _Exported:
    """The labels are in their own units, and bags count by their weights."""

    model: Callable[..., Any]
    origin: float
    unit: float

    @property
    def __name__(self) -> str:
        return getattr(self.model, "__name__", "model")

    def __call__(self, batch: Batch, y: Any = None, **parts: Any) -> None:
        # Predictive masks the model, and wants new labels where NUTS wants the observed ones.
        observed = None if numpyro.get_mask() is False else y
        # Those terms only move a point estimate, and are no part of the model.
        without_volumes = handlers.block(hide_fn=lambda site: site.get("name", "").endswith("coef_volume"))
        with without_volumes, WeighBags(None, batch.weights), _InOwnUnits(self.origin, self.unit):
            self.model(batch, observed, **parts)


class _InOwnUnits(Messenger):
    def __init__(self, origin: float, unit: float) -> None:
        super().__init__()
        self.origin, self.unit = origin, unit

    def process_message(self, site: Site) -> None:
        if site["type"] == "sample" and site["name"] == OBSERVATION and (self.origin, self.unit) != (0, 1):
            site["fn"] = dist.TransformedDistribution(site["fn"], AffineTransform(self.origin, self.unit))


def to_numpyro(fitted: FittedModel, data: Dataset, y: np.ndarray | None, weights: np.ndarray) -> NumPyroModel:
    problem, fold = fitted.problem, fitted.fit.fold
    layout = Layout(problem.prepare(data), None, fold.origins)
    batch = layout.batch(fold._replace(weights=weights))
    labels = None if y is None else problem.outcome.observations(layout, y)
    latents = latent_names(Call.of(problem.model, batch, labels, problem.hyper))
    model = _Exported(problem.model, np.asarray(fold.in_target_units(np.zeros(()))).item(), fold.target_unit)
    draws = {name: fitted.fit.params[name].copy() for name in latents}
    # JAX remembers an array's precision, so the user's float32 run must not touch the arrays that predictions use.
    batch, hyper = deepcopy((batch, problem.hyper))
    return NumPyroModel(model, (jax.device_put(batch),), {"y": labels, **hyper}, draws)
