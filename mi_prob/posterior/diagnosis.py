"""Whether a posterior can be trusted, and what to try if not."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from mi_prob._support.checks import preview
from mi_prob._support.html import card
from mi_prob.inference import NUTS, Laplace
from mi_prob.inference.density import Sampling
from mi_prob.inference.mcmc.convergence import MOST_R_HAT, convergence
from mi_prob.posterior import arviz
from mi_prob.posterior.arviz import HIGH_PARETO_K
from mi_prob.posterior.named import NamedDraws

_LEAST_ESS_PER_CHAIN = 100
_DEEP_VALLEY = 6.0


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """What `diagnose()` returns. Print it for the verdict. A figure that does not apply to the method is NaN."""

    method: str
    problems: tuple[str, ...]
    """Each reason not to trust the posterior, with what to try."""
    r_hat: float = np.nan
    """The largest over all parameters."""
    ess_bulk: float = np.nan
    ess_tail: float = np.nan
    """The smallest effective sample sizes."""
    divergences: int = 0
    multimodal: bool = False
    """Whether the chains sit in different modes, or an approximation leaves one out."""
    parameters: pd.DataFrame | None = None
    """For Markov chains, R-hat and the effective sample sizes of each parameter."""
    approximation_k: float = np.nan
    """For Laplace and SVI, the Pareto k of the weights that would make the draws exact. It decides nothing."""
    pareto_k: pd.Series | None = None
    """Per bag. Above 0.7, leave-one-out by importance sampling is unreliable; the posterior itself may be fine.
    It is given as 0 where the weights vary by less than a tenth, since their tail then does not matter."""
    notes: tuple[str, ...] = ()
    """What is worth knowing although the draws are sound."""
    agreement: pd.DataFrame | None = None
    """For Laplace and SVI, a row each for parameters, predictions and instance scores: how many were `checked` against
    short Markov chains, how many are `off`, whether that `agrees`, and the `worst` with its `error` and `sd`.
    None if those chains could not move."""
    prior_share: pd.Series | None = None
    """For a model of labels, each parameter's posterior variance over its prior one. Above 0.5 the prior dominates."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        if self.ok:
            return "No problem was found with the posterior."
        return "\n- ".join(("The posterior cannot be trusted.", *self.problems))

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self._details()])

    def _repr_html_(self) -> str:
        worst = [] if self.parameters is None or self.ok else [self.parameters.nlargest(5, "r_hat")]
        return card(self.verdict.splitlines()[0], *self.problems, *self._details(), *worst)

    def _details(self) -> list[str]:
        if self.agreement is not None:
            counts = (f"{row.checked - row.off:,} of {row.checked:,} {kind}" for kind, row in self.agreement.iterrows())
            figures = f"short Markov chains confirm {', '.join(counts)}"
        elif self.parameters is None:
            figures = f"Pareto k of the approximation {self.approximation_k:.2f}"
        else:
            figures = (
                f"R-hat at most {self.r_hat:.3f}, effective sample size at least {self.ess_bulk:,.0f} "
                f"({self.ess_tail:,.0f} in the tails), {self.divergences} divergences"
            )
        lines = [f"{self.method}: {figures}.", *self.notes]
        if self.pareto_k is not None:
            high = int((self.pareto_k > HIGH_PARETO_K).sum())
            lines.append(
                f"Leave-one-out: Pareto k is above {HIGH_PARETO_K} for {high} of {len(self.pareto_k)} bags."
                + " az.loo will warn. For a model of labels, compare_loo mends that by refits." * bool(high)
            )
        return lines


def of_chains(draws: NamedDraws, sampling: Sampling) -> Diagnosis:
    settings = sampling.method
    entries = draws.entries()
    # An entry that the model fixes says nothing, but if nothing moves at all, the chains are stuck.
    moves = np.ptp(entries.to_numpy(), axis=0) > 0
    entries = entries.loc[:, moves] if moves.any() else entries
    chains = entries.to_numpy().reshape(*sampling.shape, -1)
    table = pd.DataFrame(np.transpose(convergence(chains)), entries.columns, ["r_hat", "ess_bulk", "ess_tail"])
    table = table.fillna({"r_hat": np.inf, "ess_bulk": 0, "ess_tail": 0}).rename_axis("parameter")
    least_ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    divergences = int(sampling.stats["diverging"].any(axis=0).sum())
    name, apart = type(settings).__name__, _apart(chains)
    if isinstance(settings, NUTS):
        enough, more = _LEAST_ESS_PER_CHAIN * settings.chains, "draws"
    else:
        is_long = sampling.shape[1] > settings.max_draws - 32
        more = "max_draws" if is_long else "chains" if len(sampling.stats["lp"]) > 1 else "max_gradients"
        enough = settings.min_ess
    problems = []
    if apart is not None:
        problems.append(
            f"The chains sit in different modes: their draws of {entries.columns[apart]} do not overlap. Predictions "
            "weigh each mode by its number of chains, not by its probability. Look at az.plot_trace; the data may "
            "hold more concepts than the model, or need a stronger prior."
        )
    elif table.r_hat.max() > MOST_R_HAT:
        who = "The chains" if len(chains) > 1 else "The chain's two halves"
        problems.append(
            f"{who} disagree: R-hat is {table.r_hat.max():.3f} for {table.r_hat.idxmax()}, and should be at most "
            f"{MOST_R_HAT}. Raise warmup and {more}, or use a stronger prior."
        )
    if apart is None and least_ess.min() < enough:
        problems.append(
            f"The effective sample size of {least_ess.idxmin()} is {least_ess.min():.0f}, and should be at least "
            f"{enough}. Raise {more}."
        )
    if problems and isinstance(settings, NUTS):
        at_limit = (sampling.stats["n_steps"] >= 2**settings.max_tree_depth - 1).mean(axis=(1, 2)).max()
        problems += [f"{at_limit:.0%} of the trajectories were cut short. Raise max_tree_depth."] * int(at_limit > 0.1)
    if divergences:
        higher = 1 - (1 - cast(float, settings.target_accept)) / 4
        problems.append(
            f"{divergences} of {len(entries):,} draws diverged, so part of the posterior may be missing. Try "
            f"mi.{name}(target_accept={higher:.4g}), or a stronger prior."
        )
    figures = (float(table.r_hat.max()), float(table.ess_bulk.min()), float(table.ess_tail.min()))
    notes = () if problems else _notes_on_modes(entries)
    return Diagnosis(name, tuple(problems), *figures, divergences, apart is not None, table, notes=notes)


def _notes_on_modes(entries: pd.DataFrame) -> tuple[str, ...]:
    """Between two modes, successive quantiles lie far apart."""
    if len(entries) < 1000:
        return ()
    ends = np.quantile(entries, np.linspace(0, 1, 61), axis=0)
    steps = np.diff(np.where(ends[0] > 0, np.log(np.maximum(ends, 1e-300)), ends), axis=0)
    beside = np.maximum(np.minimum.accumulate(steps), np.minimum.accumulate(steps[::-1])[::-1])
    if not len(names := entries.columns[(steps > _DEEP_VALLEY * beside).any(axis=0)]):
        return ()
    found = f"The posterior has several modes in {preview(names, 5)}."
    return (f"{found} The chains move between them, but would miss any that none of them has come near.",)


def _apart(chains: np.ndarray) -> int | None:
    """The entry, if any, in which the central 95% of two chains are farthest from overlapping."""
    lower, upper = np.quantile(chains, [0.025, 0.975], axis=1)
    gap = (lower.max(axis=0) - upper.min(axis=0)) / np.maximum(chains.std(axis=(0, 1)), 1e-300)
    return int(gap.argmax()) if gap.max() > 0 else None


def of_approximation(sampling: Sampling, agreement: pd.DataFrame, is_too_large_for_chains: bool) -> Diagnosis:
    log_weights = sampling.stats["log_weight"][:, 0]
    log_weights = np.maximum(log_weights - log_weights.max(axis=1, keepdims=True), -1e6)
    pareto_k = float(arviz.leave_one_out(-log_weights.T).pareto_k.max())
    advice, problems = _advice(sampling.method, is_too_large_for_chains), []
    if is_stuck := sampling.check is not None and not sampling.check.has_moved:
        problems.append(
            "The normal approximation is poor: in some direction it is so much wider than the posterior that the "
            f"chains which check it could not move. {advice}"
        )
    elif not agreement.agrees.all():
        rows = agreement[~agreement.agrees].iterrows()
        off = (f"{row.off:,} of {row.checked:,} {kind} ({row.worst} is off by {row.error:.2g})" for kind, row in rows)
        sound = f" Its {' and '.join(kinds)} can be used." if len(kinds := agreement.index[agreement.agrees]) else ""
        problems.append(f"The normal approximation is poor for {'; '.join(off)}.{sound} {advice}")
    if sampling.misses_a_mode:
        problems.append(
            "The posterior has different modes that are about equally good, and the approximation covers one. The "
            "data may hold more concepts than the model; inference='mcmc' starts chains in several."
        )
    figures: Any = {"multimodal": sampling.misses_a_mode, "approximation_k": pareto_k}
    table = None if is_stuck else agreement
    return Diagnosis(type(sampling.method).__name__, tuple(problems), **figures, agreement=table)


def _advice(method: Any, is_too_large_for_chains: bool) -> str:
    if not is_too_large_for_chains:
        return "Use inference='mcmc'."
    if isinstance(method, Laplace):
        return "Use inference='svi', or 'mcmc' if it may take some 3,000 passes over the instances."
    rank = " and full_rank=True" * (method.full_rank is False)
    return (
        f"Try mi.SVI(steps={4 * method.steps}){rank}, or inference='mcmc' on a sample of the bags. Geometric and mean "
        "pooling take 'mcmc' at any size."
    )
