"""Priors for single rows of a summary, in the data's units.

A row such as the intercept or a contrast of two levels is a function of several sites. So each gets a site of its own,
with just the prior that the user gave, and the entry of the model's site is overwritten to agree with it. What is
overwritten follows its usual prior and bears on nothing. A site that is one number simply gets the new prior.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import AffineTransform
from numpyro.primitives import Messenger

from mi_prob.models.groups import spread_and_unit
from mi_prob.models.priors.cutpoints import OfCutpoints
from mi_prob.outcomes import Outcome

OWN_SITE = "named_"
"""The sites are numbered after this."""
ORIGINS, FACTORS = "named_origins", "named_factors"
"""In a fold's `learned`: a row is origin + factor · its site."""
MEANS, COVARIATE_UNITS = "means_in_deviations", "covariate_inverse_scale"
OF_SCORES = ("quadratic_coef", "coef", "intercept")
"""In the order in which they must be overwritten."""
_FREE_SITES = {"group_effect": "group_effect_free"}
# With several classes, these are reported less their mean over the classes.
_CENTRED = {*OF_SCORES, "offset", "covariate_coef", "group_effect_free"}


@dataclass(frozen=True)
class Row:
    name: str
    site: str
    """As it is reported."""
    index: tuple[int, ...]

    @property
    def overwrites(self) -> str | None:
        """The model's site, unless the row's prior takes that site's place."""
        if self.site == "cutpoints" or (not self.index and self.site not in OF_SCORES):
            return None
        return _FREE_SITES.get(self.site, self.site)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NamedPriors:
    distributions: tuple[Distribution, ...] = ()
    rows: tuple[Row, ...] = field(default=(), metadata={"static": True})

    def of_site(self, number: int, learned: Mapping[str, Any]) -> Distribution:
        """A row's prior, on the standardised scale."""
        prior, origin, factor = self.distributions[number], learned[ORIGINS][number], learned[FACTORS][number]
        return dist.TransformedDistribution(prior, AffineTransform(-origin / factor, 1 / factor, prior.support))

    def entries_of(self, site: str) -> list[tuple[int, ...]]:
        """Those that are overwritten."""
        return [row.index for row in self.rows if row.overwrites == site]

    def settled(self, site: str, values: Mapping[str, Any], learned: Any, outcome: Outcome, xp: ModuleType) -> Any:
        """The site with its named entries. `values` has the sites so far, with or without an axis of draws."""
        value = values[site]
        rows = {number: row for number, row in enumerate(self.rows) if row.overwrites == site}
        if not rows:
            return value
        depth = len(next(iter(rows.values())).index)
        shape = value.shape[value.ndim - depth :]
        is_centred = outcome.is_multiclass and site in _CENTRED

        def centred(own: Any, depth: int) -> Any:
            return own - own.mean(axis=-depth, keepdims=True) if is_centred else own

        value = centred(value, depth)
        is_named = np.zeros(shape, bool)
        wanted = 0.0
        for number, row in rows.items():
            is_own = np.zeros(shape, bool)
            is_own[row.index] = True
            is_named |= is_own
            wanted += is_own * values[f"{OWN_SITE}{number}"][(..., *[None] * depth)]
        scores = [centred(values[name], 2) for name in ("coef", "quadratic_coef") if name in values]
        value = xp.where(is_named, _standardised(site, wanted, value, scores, values, learned), value)
        if is_centred:
            # The other classes make room.
            n_others = np.maximum(np.sum(~is_named, axis=0), 1)
            value = value - ~is_named * value.sum(axis=-depth, keepdims=True) / n_others
        return value

    def applied(self, params: Mapping[str, np.ndarray], learned: Any, outcome: Outcome) -> dict[str, np.ndarray]:
        """Draws as the model uses them, without the rows' own sites."""
        values = dict(params)
        for site in dict.fromkeys([*OF_SCORES, "group_sd", *params]):
            if site in values:
                values[site] = self.settled(site, values, learned, outcome, np)
        return {name: draws for name, draws in values.items() if not name.startswith(OWN_SITE)}


def _standardised(
    site: str, wanted: Any, value: Any, scores: list[Any], values: Mapping[str, Any], learned: Any
) -> Any:
    """From the rows' own sites to the entries that give those rows."""
    if site == "intercept":
        terms = [own @ learned[MEANS] ** power for power, own in enumerate(scores, start=1)]
        return wanted + sum(sign * term for sign, term in zip((1, -1), terms, strict=False))
    if site == "coef" and len(scores) > 1:
        return wanted + 2 * scores[1] * learned[MEANS]
    if site == "covariate_coef" and "reference" in learned:
        units, reference = learned[COVARIATE_UNITS], learned["reference"]
        return wanted + (reference >= 0) * (value * units)[..., reference] / units
    if site == "group_effect_free":
        noise = values["noise_scale"][..., None] if "noise_scale" in values else None
        unit = spread_and_unit(values["group_sd"], noise, learned)[1]
        return wanted / (unit[..., None, :] if value.ndim > unit.ndim else unit)
    return wanted


class Naming(Messenger):
    """Around a linear model. That calls `of_scores` for the sites that depend on each other, and this does the rest."""

    def __init__(self, priors: NamedPriors, learned: Mapping[str, Any], outcome: Outcome) -> None:
        super().__init__()
        self.priors, self.learned, self.outcome = priors, learned, outcome
        self.values: dict[str, Any] = {
            f"{OWN_SITE}{number}": numpyro.sample(f"{OWN_SITE}{number}", priors.of_site(number, learned))
            for number, row in enumerate(priors.rows)
            if row.overwrites
        }

    def of_scores(self, **sites: Any) -> list[Any]:
        self.values |= sites
        for site in filter(sites.__contains__, OF_SCORES):
            self._settle(site)
        return [self.values[site] for site in sites]

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] != "sample":
            return
        rows = self.priors.rows
        for number, row in enumerate(rows):
            if row.site == site["name"] and not row.overwrites:
                site["fn"] = self.priors.of_site(number, self.learned)
        if site["name"] == "log_gaps":
            pairs = zip(rows, self.priors.distributions, strict=True)
            if given := {row.index[0]: prior for row, prior in pairs if row.site == "cutpoints"}:
                site["fn"] = OfCutpoints.of(given, site["fn"].event_shape[0] + 1, not self.outcome.has_flat_priors)

    def postprocess_message(self, site: dict[str, Any]) -> None:
        """Outer handlers have seen the site by now, so only the model gets the new value."""
        if self.priors.rows and site["type"] in ("sample", "deterministic") and site["name"] not in OF_SCORES:
            self.values[site["name"]] = site["value"]
            site["value"] = self._settle(site["name"])

    def _settle(self, site: str) -> Any:
        self.values[site] = self.priors.settled(site, self.values, self.learned, self.outcome, jnp)
        return self.values[site]
