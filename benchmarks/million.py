"""A million instances of 100 features in 10,000 bags: the cost of a gradient, and of whole fits.

Arguments: float64 (the default) or float32, and perhaps the number of features. Wider data has fewer, larger bags.
"""

import json
import statistics
import sys
import time

import numpy as np
from harness import in_new_process, large_bags, peak_megabytes, timed

import mi_prob as mi
from mi_prob.inference.calls import take
from mi_prob.inference.density import stack
from mi_prob.inference.passes import Passes
from mi_prob.inference.solver.streaming import Evaluator
from mi_prob.inference.tracing import find_space

MODELS = {name: mi.MILogistic(name, ridge=2) for name in ("arithmetic", "noisy_or", "most_likely", "learned")}
MODELS |= {"at_least_2": mi.MILogistic(mi.AtLeast(2), ridge=2), "attention": mi.MILogistic(mi.Attention(25), ridge=6)}
MODELS |= {"geometric": mi.MILogistic("geometric", ridge=2), "TLD": mi.TLD()}


def gradient_and_products(model, bags, y):
    """The medians of alternating runs, on the very arrays and function that a fit uses."""
    training, matrix = model._read(bags, y, None), bags.instances
    problem = model._problem(training.outcome, training.encoding, sampled=False)
    passes = Passes(problem, training.data, stack([training.fold(np.ones(len(y)))]), y)
    space = find_space(take(passes.call, 0))
    # Attention has two scores. NumPy is faster with two vectors than with a matrix of two columns.
    coefs = np.full((1 + ("gate_coef" in space.names), bags.n_features), 0.01, matrix.dtype)
    with passes.running() as run:
        evaluate, point = Evaluator(passes, run, space, 1), (np.zeros(1, int), np.full((1, space.size), 0.01))
        jobs = (lambda: evaluate(*point), lambda: [(matrix @ coef) @ matrix for coef in coefs])
        times = [[fastest(job) for job in jobs] for _ in range(7)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def fastest(job):
    time.sleep(0.2)  # The other job's idle threads go on spinning for a while.
    return min(timed(job)[0] for _ in range(4))


dtype, width = [*sys.argv[1:3], *("float64", "100")[len(sys.argv[1:3]) :]]
if len(sys.argv) > 3:
    size = 100 if width == "100" else 2500
    model, (bags, y) = MODELS[sys.argv[3]], large_bags(10**8 // int(width) // size * size, int(width), dtype, size)
    found = {"seconds": timed(lambda: model.fit(bags, y))[0], "peak": peak_megabytes(), "steps": model.n_iter_}
    if sys.argv[3] not in ("geometric", "TLD"):
        found["gradient"] = gradient_and_products(model, bags, y)
    print(json.dumps(found, default=int))
else:
    for name in MODELS:
        found = in_new_process(__file__, dtype, width, name)
        ours, bare = found.get("gradient", (np.nan, np.nan))
        print(
            f"| {name} | {1000 * ours:.0f} ms | {1000 * bare:.0f} ms | {ours / bare:.2f} | {found['seconds']:.1f} s "
            f"| {found['peak']:,.0f} MB | {found['steps']} steps |",
            flush=True,
        )
