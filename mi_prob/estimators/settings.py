"""What an estimator's parameters come to. A fit works this out once, and then reads only the record."""

from dataclasses import dataclass

from mi_prob.inference.density import Method
from mi_prob.inference.methods import MAP
from mi_prob.outcomes import Outcome


@dataclass(frozen=True)
class Settings:
    outcome: Outcome
    method: Method
    two_classes_only: bool
    treats_classes_differently: bool
    """Whether swapping two classes would give another model, as it does when one instance decides."""

    @property
    def is_sampled(self) -> bool:
        return self.method is not MAP
