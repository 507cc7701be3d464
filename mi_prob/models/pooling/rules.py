"""The pooling rules by name."""

from collections.abc import Callable
from typing import Any

from mi_prob._support.checks import preview
from mi_prob.models.pooling.attention import Attention
from mi_prob.models.pooling.base import Geometric, Learned, MostLikely, NoInstances, Pooling, Sum
from mi_prob.models.pooling.probabilities import Arithmetic, NoisyOr, PoolingFunction
from mi_prob.outcomes import Outcome

AnyPooling = str | Pooling | Callable[..., Any]

geometric, arithmetic, noisy_or = Geometric(), Arithmetic(), NoisyOr()

_BY_NAME = {
    "mean": geometric,
    "geometric": geometric,
    "sum": Sum(),
    "arithmetic": arithmetic,
    "noisy_or": noisy_or,
    "learned": Learned(),
    "attention": Attention(),
    "none": NoInstances(),
}


def resolve_pooling(pooling: Any, outcome: Outcome) -> Pooling:
    names = _BY_NAME | dict.fromkeys(["max", "most_likely"], MostLikely(outcome.sharpness_of_max))
    rule: Any = names.get(pooling) if isinstance(pooling, str) else pooling
    if callable(rule) and not isinstance(rule, Pooling | type):
        rule = PoolingFunction(rule)
    if isinstance(rule, Pooling) and (outcome.has_probabilities or not rule.needs_probabilities):
        return rule
    usable = [name for name, own in names.items() if outcome.has_probabilities or not own.needs_probabilities]
    others = (
        "AtLeast(r), a function" if outcome.has_probabilities else "MostLikely(t), Learned(prior), Attention(ridge)"
    )
    why = f" It pools probabilities, which {outcome.kind} do not have." * isinstance(rule, Pooling)
    raise ValueError(
        f"pooling must be one of {preview(usable, len(usable))}, {others} or an instance of your own subclass of "
        f"mi.models.Pooling; got {pooling!r}.{why}"
    )
