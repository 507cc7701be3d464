"""What an estimator's `inference` can be. Each method has one job, `_infer`, and knows a model only as a `Target`."""

import sys
from collections.abc import Sequence
from typing import Any

from mi_prob._support.progress import Report
from mi_prob.inference.approximate.laplace import Laplace
from mi_prob.inference.approximate.svi import SVI
from mi_prob.inference.density import Method, Target
from mi_prob.inference.mcmc.nuts import NUTS
from mi_prob.inference.mcmc.sampler import MCMC


class _Map(Method):
    progress = False
    _needs_a_mode = True
    _folds_per_pass = sys.maxsize

    def _infer(self, target: Target, folds: Sequence[Any], report: Report) -> list[Any]:
        return target.maximise(folds, report)


MAP = _Map()
_BY_NAME = {"map": MAP, "laplace": Laplace(), "mcmc": MCMC(), "nuts": NUTS(), "svi": SVI()}


def resolve_inference(inference: Any) -> Method:
    method = _BY_NAME.get(inference) if isinstance(inference, str) else inference
    if not isinstance(method, Method):
        raise ValueError(
            "inference must be 'map', 'mcmc', 'nuts', 'laplace', 'svi' or settings such as mi.MCMC(min_ess=1000); "
            f"got {inference!r}."
        )
    return method
