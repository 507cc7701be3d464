"""The default prior of the coefficients: Student-t, scaled to what is pooled, with an inferred scale above a floor.

    coef · spread ~ StudentT(df, 0, scale),   scale = floor + usual · exp(width · Normal(0, 1))

The joint mode of the coefficients and their scale would lie at the floor. So both forms below carry the volume of the
coefficients' posterior, from a rough figure of the information in the labels. That puts the mode where Laplace's
approximation to the marginal likelihood has it, at the cost of one fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from mi_prob.inference.sites import KEEPS_A_MODE, STANDS_FOR


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DefaultPrior:
    """This form is for a point estimate. Its fields are arrays, and may differ between folds."""

    spread: Any
    """(features,): how much the pooled score varies between bags per unit of a coefficient; 0 for a constant."""
    within: Any
    """(features,): each standardised feature's variance within a bag."""
    information: Any
    """(features,): the eigenvalues of the labels' information on coef · spread, for a noise of 1."""
    df: Any
    floor: Any
    usual: Any
    width: Any
    size: Any
    """The mean number of instances in a bag."""
    n_unshrunk: Any
    """How many further degrees of freedom an estimate of the noise must allow for, as the intercept's."""

    def scale(self, raw: Any, xp: Any = jnp) -> Any:
        return self.floor + self.usual * xp.exp(self.width * raw)

    def sample(self, names: Sequence[str], scale_site: str, noise: Any, *leading: int) -> list[Array]:
        """The named sites, each of shape (*leading, features). They share one scale."""
        scale = self.scale(numpyro.sample(f"{scale_site}_raw", dist.Normal(), infer={STANDS_FOR: (scale_site, 1.0)}))
        numpyro.deterministic(scale_site, scale)
        unit = self.unit(scale, noise, jnp, *leading)
        # Near 0, this Student-t curves as much as a normal distribution with the deviation `scale` does.
        sizes = scale * jnp.sqrt(1 + 1 / self.df) / self._divisor(jnp)
        shape = (*leading, len(self.spread))
        return [self._site(name, jnp.broadcast_to(sizes, shape), jnp.broadcast_to(unit, shape)) for name in names]

    def unit(self, scale: Any, noise: Any, xp: Any, *leading: int) -> Any:
        """(features,): each coefficient's expected posterior deviation."""
        varies = self.spread > 0
        # Of several classes' coefficients, the labels speak only of the differences.
        informed = 1 - 1 / leading[0] if leading else 1
        gains = informed * xp.log1p(self.information * (scale / (1 if noise is None else noise)) ** 2).sum() / 2
        gains -= 0 if noise is None else self.n_unshrunk * xp.log(noise)
        narrowing = gains / xp.maximum(varies.sum(), 1)
        return scale * xp.exp(-narrowing * varies) / self._divisor(xp)

    def _divisor(self, xp: Any) -> Any:
        return xp.where(self.spread > 0, self.spread, 1)

    def _site(self, name: str, sizes: Array, unit: Array) -> Array:
        numpyro.factor(f"{name}_volume", jnp.log(unit).sum())
        return numpyro.sample(name, dist.StudentT(self.df, 0.0, sizes).to_event(sizes.ndim))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SampledDefaultPrior(DefaultPrior):
    """The form for a posterior. Its raw sites are in expected posterior deviations, which changes no distribution."""

    origins: dict[str, Any]
    """By site, the coefficients at a raw value of 0; by default 0."""

    def _site(self, name: str, sizes: Array, unit: Array) -> Array:
        origin = self.origins.get(name, 0.0)
        prior = dist.StudentT(self.df, -origin / unit, sizes / unit).to_event(sizes.ndim)
        raw = numpyro.sample(f"{name}_raw", prior, infer={KEEPS_A_MODE: True, STANDS_FOR: (name, unit)})
        return numpyro.deterministic(name, origin + unit * raw)
