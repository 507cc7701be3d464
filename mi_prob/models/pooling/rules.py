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

_FOR_ALL = {"learned": Learned(), "attention": Attention(), "none": NoInstances()}
# "mean" would be ambiguous for classes, where it could be of the log-odds or of the probabilities.
_FOR_CLASSES = {
    "geometric": geometric,
    "arithmetic": arithmetic,
    "noisy_or": noisy_or,
    "most_likely": MostLikely(),
    **_FOR_ALL,
}


def resolve_pooling(pooling: Any, outcome: Outcome) -> Pooling:
    of_scores = {"mean": geometric, "sum": Sum(), "max": MostLikely(outcome.sharpness_of_max), **_FOR_ALL}
    names = _FOR_CLASSES if outcome.has_probabilities else of_scores
    rule: Any = names.get(pooling) if isinstance(pooling, str) else pooling
    if callable(rule) and not isinstance(rule, Pooling | type):
        rule = PoolingFunction(rule)
    if isinstance(rule, Pooling) and (outcome.has_probabilities or not rule.needs_probabilities):
        return rule
    others = (
        "AtLeast(r), a function" if outcome.has_probabilities else "MostLikely(t), Learned(prior), Attention(ridge)"
    )
    why = f" It pools probabilities, which {outcome.kind} do not have." * isinstance(rule, Pooling)
    raise ValueError(
        f"pooling must be one of {preview(names)}, {others} or an instance of your own subclass of mi.models.Pooling; "
        f"got {pooling!r}.{why}"
    )
