"""Whether a posterior can be trusted, and what to try if not."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from mi_prob._support.html import card
from mi_prob.inference import NUTS, Laplace
from mi_prob.inference.density import Sampling
from mi_prob.posterior import arviz
from mi_prob.posterior.arviz import HIGH_PARETO_K
from mi_prob.posterior.named import NamedDraws

_MOST_R_HAT = 1.01
_LEAST_ESS_PER_CHAIN = 100
# With weights this even, an approximation is close whatever the shape of their tail, which is hard to estimate.
_CLEARLY_EFFICIENT = 0.3
_MOST_DIVERGENCE = 0.5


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
    """For NUTS, R-hat and the effective sample sizes of each parameter."""
    approximation_k: float = np.nan
    """For Laplace and SVI, the Pareto k of the importance weights that would make the draws exact."""
    pareto_k: pd.Series | None = None
    """Per bag. Above 0.7, leave-one-out by importance sampling is unreliable; the posterior itself may be fine."""
    notes: tuple[str, ...] = ()
    """What is worth knowing although the draws are sound."""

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
        if self.parameters is None:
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
                + " az.loo will warn; compare_loo says whether it matters, and can refit those bags." * bool(high)
            )
        return lines


def diagnose(draws: NamedDraws, sampling: Sampling) -> Diagnosis:
    return _of_approximation(sampling) if sampling.is_approximation else _of_chains(draws, sampling, sampling.method)


def _of_chains(draws: NamedDraws, sampling: Sampling, settings: NUTS) -> Diagnosis:
    entries = draws.entries()
    # An entry that the model fixes says nothing, but if nothing moves at all, the chains are stuck.
    moves = np.ptp(entries.to_numpy(), axis=0) > 0
    entries = entries.loc[:, moves] if moves.any() else entries
    chains = entries.to_numpy().reshape(*sampling.shape, -1)
    table = pd.DataFrame(np.transpose(arviz.convergence(chains)), entries.columns, ["r_hat", "ess_bulk", "ess_tail"])
    table = table.fillna({"r_hat": np.inf, "ess_bulk": 0, "ess_tail": 0}).rename_axis("parameter")
    least_ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    divergences = int(sampling.stats["diverging"].any(axis=0).sum())
    at_limit = (sampling.stats["n_steps"] >= 2**settings.max_tree_depth - 1).mean(axis=(1, 2)).max()
    apart = _apart(chains)
    problems = []
    if apart is not None:
        problems.append(
            f"The chains sit in different modes: their draws of {entries.columns[apart]} do not overlap. Predictions "
            "weigh each mode by its number of chains, not by its probability. Look at az.plot_trace; the data may "
            "hold more concepts than the model, or need a stronger prior."
        )
    elif table.r_hat.max() > _MOST_R_HAT:
        who = "The chains" if settings.chains > 1 else "The chain's two halves"
        problems.append(
            f"{who} disagree: R-hat is {table.r_hat.max():.3f} for {table.r_hat.idxmax()}, and should be at most "
            f"{_MOST_R_HAT}. Raise warmup and draws, or use a stronger prior."
        )
    if apart is None and least_ess.min() < (enough := _LEAST_ESS_PER_CHAIN * settings.chains):
        problems.append(
            f"The effective sample size of {least_ess.idxmin()} is {least_ess.min():.0f}, and should be at least "
            f"{enough}. Raise draws."
        )
    if problems and at_limit > 0.1:
        problems.append(f"{at_limit:.0%} of the trajectories were cut short. Raise max_tree_depth.")
    if divergences:
        higher = 1 - (1 - cast(float, settings.target_accept)) / 4
        problems.append(
            f"{divergences} of {len(entries):,} draws diverged, so part of the posterior may be missing. Try "
            f"mi.NUTS(target_accept={higher:.4g}), or a stronger prior."
        )
    figures = (float(table.r_hat.max()), float(table.ess_bulk.min()), float(table.ess_tail.min()))
    return Diagnosis("NUTS", tuple(problems), *figures, divergences, apart is not None, table)


def _apart(chains: np.ndarray) -> int | None:
    """The entry, if any, in which the central 95% of two chains are farthest from overlapping."""
    lower, upper = np.quantile(chains, [0.025, 0.975], axis=1)
    gap = (lower.max(axis=0) - upper.min(axis=0)) / np.maximum(chains.std(axis=(0, 1)), 1e-300)
    return int(gap.argmax()) if gap.max() > 0 else None


def _of_approximation(sampling: Sampling) -> Diagnosis:
    """By importance weights, as Yao, Vehtari, Simpson and Gelman (2018) propose."""
    log_weights = sampling.stats["log_weight"][:, 0]
    log_weights = np.maximum(log_weights - log_weights.max(axis=1, keepdims=True), -1e6)
    pareto_k = arviz.leave_one_out(-log_weights.T).pareto_k
    efficiency = 1 / (softmax(log_weights, axis=1) ** 2).sum(axis=1) / log_weights.shape[1]
    # Pareto k sees mass that the approximation misses. Mass where the posterior has none shows in Kullback–Leibler.
    divergence = logsumexp(log_weights, axis=1) - np.log(log_weights.shape[1]) - log_weights.mean(axis=1)
    is_poor = ~(divergence <= _MOST_DIVERGENCE) | ((pareto_k > HIGH_PARETO_K) & (efficiency < _CLEARLY_EFFICIENT))
    name, worst = type(sampling.method).__name__, int(np.argmax(np.where(is_poor, 1e3, 0) + pareto_k))
    problems: tuple[str, ...] = ()
    if is_poor.any():
        where = f" for {is_poor.sum()} of {len(is_poor)} pairs of class and feature" if len(is_poor) > 1 else ""
        problems = (
            f"The normal approximation is poor{where}: its Kullback–Leibler divergence is {divergence[worst]:.1f} and "
            f"its Pareto k {pareto_k[worst]:.2f}. Intervals may be far off. Use "
            f"inference='nuts'{'' if isinstance(sampling.method, Laplace) else ', or try more steps'}.",
        )
    if sampling.misses_a_mode:
        problems += (
            "The posterior has different modes that are about equally good, and the approximation covers one. The "
            "data may hold more concepts than the model; inference='nuts' starts chains in several.",
        )
    return Diagnosis(name, problems, multimodal=sampling.misses_a_mode, approximation_k=float(pareto_k[worst]))
