"""MCMC with its defaults on a Musk set, as Markdown rows. Arguments: the set, then the names to run, by default all."""

import sys
import time
import warnings

from harness import timed
from sklearn.exceptions import ConvergenceWarning

import mi_prob as mi

MODELS = {
    pooling: mi.MILogistic(pooling, ridge=2)
    for pooling in ("geometric", "arithmetic", "noisy_or", "most_likely", "learned")
}
MODELS |= {f"default_{pooling}": mi.MILogistic(pooling) for pooling in ("geometric", "arithmetic", "noisy_or")}
MODELS |= {
    "at_least_2": mi.MILogistic(mi.AtLeast(2), ridge=2),
    "quadratic_noisy_or": mi.MILogistic("noisy_or", quadratic=True, ridge=2),
    "hierarchical": mi.MILogistic(prior="hierarchical"),
    "horseshoe": mi.MILogistic(prior="horseshoe"),
    "diverse_density": mi.DiverseDensity(),
    "tld": mi.TLD(),
    "tld_simple": mi.TLDSimple(),
    "naive_bayes": mi.BagNaiveBayes(),
    "empirical_bayes": mi.EmpiricalBayesClassifier(),
}

warnings.simplefilter("ignore", ConvergenceWarning)
bags, y = getattr(mi.datasets, f"load_{sys.argv[1]}")()
for name in sys.argv[2:] or MODELS:
    model = MODELS[name].set_params(inference="mcmc")
    began = time.process_time()
    seconds, _ = timed(lambda: model.fit(bags, y))  # noqa: B023
    busy = time.process_time() - began
    found = model.diagnose()
    cells = [f"{seconds:.0f} s ({busy:.0f} of CPU)", f"{found.r_hat:.3f}", f"{found.ess_bulk:,.0f}", found.divergences]
    cells += [(found.pareto_k > 0.7).sum(), "passes" if found.ok else "modes" if found.multimodal else "warns"]
    print(f"| {name} | {' | '.join(map(str, cells))} |", *found.problems, *found.notes, flush=True)
