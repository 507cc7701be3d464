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
from numpyro.distributions.transforms import AffineTransform

from mi_prob.inference.sites import FOR_CHAINS, KEEPS_A_MODE, STANDS_FOR

# See `for_chains`. Only the speed of Markov chains depends on it.
_MOST_GAIN_PER_BAG = 0.05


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

    def sample_scale(self, site: str) -> Array:
        scale = self.scale(numpyro.sample(f"{site}_raw", dist.Normal(), infer={STANDS_FOR: (site, 1.0)}))
        return numpyro.deterministic(site, scale)

    def sample(self, names: Sequence[str], scale: Array, noise: Any, *leading: int, infer: Any = None) -> list[Array]:
        """The named sites, each of shape (*leading, features)."""
        shape = (*leading, len(self.spread))
        unit = jnp.broadcast_to(self.unit(scale, noise, jnp, *leading), shape)
        # Near 0, this Student-t curves as much as a normal distribution with the deviation `scale` does.
        sizes = jnp.broadcast_to(scale * jnp.sqrt(1 + 1 / self.df) / self._divisor(jnp), shape)
        return [self._site(name, sizes, unit, infer or {}) for name in names]

    def unit(self, scale: Any, noise: Any, xp: Any, *leading: int) -> Any:
        """(features,): each coefficient's expected posterior deviation."""
        varies = self.spread > 0
        narrowing = self._gains(scale, noise, xp, *leading) / xp.maximum(varies.sum(), 1)
        return scale * xp.exp(-narrowing * varies) / self._divisor(xp)

    def _gains(self, scale: Any, noise: Any, xp: Any, *leading: int) -> Any:
        """The logarithm of the prior's volume over the posterior's."""
        # Of several classes' coefficients, the labels speak only of the differences.
        informed = 1 - 1 / leading[0] if leading else 1
        gains = informed * xp.log1p(self.information * (scale / (1 if noise is None else noise)) ** 2).sum() / 2
        return gains - (0 if noise is None else self.n_unshrunk * xp.log(noise))

    def _divisor(self, xp: Any) -> Any:
        return xp.where(self.spread > 0, self.spread, 1)

    def _site(self, name: str, sizes: Array, unit: Array, infer: dict[str, Any]) -> Array:
        numpyro.factor(f"{name}_volume", jnp.log(unit).sum())
        return numpyro.sample(name, dist.StudentT(self.df, 0.0, sizes).to_event(sizes.ndim))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SampledDefaultPrior(DefaultPrior):
    """The form for a posterior. Its raw sites are in expected posterior deviations, which changes no distribution."""

    origins: dict[str, Any]
    """By site, the coefficients at a raw value of 0; by default 0."""

    def for_chains(self, scale: Array, n_bags: Array, *leading: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The `infer` of the coefficients and of the intercept, where the labels are classes.

        A few bags can often be told apart without error. The labels then narrow the coefficients only so far, and all
        grow with the scale, the intercept too. In the raw sites, that would be a long curved valley.
        """
        most, width = _MOST_GAIN_PER_BAG * n_bags, jnp.maximum(jnp.sum(self.spread > 0), 1)

        def log_growths(scale: Any) -> Array:
            gains = self._gains(scale, None, jnp, *leading)
            capped = -most * jnp.expm1(-gains / most)
            return jnp.array([(gains - capped) / width, jnp.log(scale) - capped / width])

        of_raw, of_intercept = jnp.exp(log_growths(scale) - log_growths(self.scale(0.0)))
        of_raw = jnp.where(self.spread > 0, of_raw, 1)
        return {FOR_CHAINS: AffineTransform(0.0, of_raw)}, {FOR_CHAINS: AffineTransform(0.0, of_intercept)}

    def _site(self, name: str, sizes: Array, unit: Array, infer: dict[str, Any]) -> Array:
        origin = self.origins.get(name, 0.0)
        prior = dist.StudentT(self.df, -origin / unit, sizes / unit).to_event(sizes.ndim)
        raw = numpyro.sample(f"{name}_raw", prior, infer={KEEPS_A_MODE: True, STANDS_FOR: (name, unit)} | infer)
        return numpyro.deterministic(name, origin + unit * raw)
