"""All that differs between ArviZ 0.23 and 1.x. ArviZ is imported on first use, since that takes seconds."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mi_prob._support.cautions import ONE_AT_A_TIME

Groups = Mapping[str, Mapping[str, np.ndarray]]

HIGH_PARETO_K = 0.7
_SAMPLE_DIMS = ["chain", "draw"]


class LeaveOneOut(NamedTuple):
    """Per observation."""

    elpd: np.ndarray
    pareto_k: np.ndarray


@contextmanager
def _quietly() -> Iterator[Any]:
    """ArviZ 0.23 warns when imported, and both lines warn of the figures that `Diagnosis` explains."""
    with ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz

        yield arviz


def _is_old(arviz: Any) -> bool:
    return arviz.__version__.startswith("0.")


def from_groups(groups: Groups, dims: Mapping[str, list[str]] | None = None, coords: Any = None) -> Any:
    """An `InferenceData` in 0.23 and a `DataTree` in 1.x."""
    with _quietly() as arviz:
        if _is_old(arviz):
            return arviz.from_dict(**groups, dims=dims, coords=coords)
        return arviz.from_dict(groups, dims=dims, coords=coords, sample_dims=_SAMPLE_DIMS)


def set_groups(idata: Any, groups: Groups, dims: Mapping[str, list[str]], coords: Any) -> None:
    further = from_groups(groups, dims, coords)
    with _quietly() as arviz:
        if _is_old(arviz):
            idata.extend(further, join="right")
        else:
            idata.update({name: further[name] for name in groups})


def add_log_prior(idata: Any, by_site: Mapping[str, np.ndarray]) -> None:
    """Its variables have the posterior's names, but none of their axes."""
    group = from_groups({"posterior": by_site}).posterior
    with _quietly() as arviz:
        if _is_old(arviz):
            idata.add_groups(log_prior=group)
        else:
            idata["log_prior"] = group.to_dataset()


def leave_one_out(log_likelihood: np.ndarray, efficiency: float = 1.0) -> LeaveOneOut:
    """Pareto-smoothed importance sampling from (draws, observations). `efficiency` is the draws' ESS per draw."""
    # A likelihood that every draw agrees on has no tail to fit, and needs none.
    varies = np.ptp(log_likelihood, axis=0) > 1e-10
    elpd, pareto_k = log_likelihood[0].copy(), np.zeros(len(varies))
    if varies.any():
        values = log_likelihood[None, :, varies]
        idata = from_groups({"posterior": {"unused": values[..., 0]}, "log_likelihood": {"y": values}})
        with _quietly() as arviz:
            # Without a scale, 0.23 takes that of the user's rcParams.
            scale = {"scale": "log"} if _is_old(arviz) else {}
            result = arviz.loo(idata, pointwise=True, reff=float(efficiency), **scale)
            elpd[varies] = result.loo_i if _is_old(arviz) else result.elpd_i
        pareto_k[varies] = np.nan_to_num(result.pareto_k.to_numpy(), nan=np.inf, posinf=np.inf)
    return LeaveOneOut(elpd, pareto_k)
