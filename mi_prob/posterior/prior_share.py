"""How much of what a posterior says comes from the prior."""

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob.posterior.named import NamedDraws, interval

_WITHIN_ONE_SD = 0.6827
_DOMINATES = 0.5


def prior_shares(posterior: NamedDraws, prior: NamedDraws) -> pd.Series:
    """Each entry's posterior variance over its prior one, which for normal ones is the prior's share of the precision.

    Both come from quantiles, since a prior's variance may be infinite.
    """
    after, before = posterior.entries().align(prior.entries(), join="inner", axis=1)
    names = after.columns
    narrow, wide = (np.ptp(interval(own.to_numpy(), _WITHIN_ONE_SD), axis=1) for own in (after, before))
    shares = np.minimum(np.divide(narrow, wide, out=np.full(len(names), np.nan), where=wide > 0) ** 2, 1)
    return pd.Series(shares, names.rename("parameter"), name="prior_share")


def note_on_shares(shares: pd.Series) -> tuple[str, ...]:
    coefficients = shares[shares.index.str.match(r"\w*coef\[")].sort_values(ascending=False, kind="stable")
    if not len(dominated := coefficients.index[coefficients > _DOMINATES]):
        return ()
    return (
        f"The prior dominates {len(dominated):,} of the {len(coefficients):,} coefficients: {preview(dominated, 5)}. "
        "The labels remove less than half of their variance; `prior_share` has each one's figure.",
    )
