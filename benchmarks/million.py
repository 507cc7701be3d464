"""A million instances of 100 features in 10,000 bags: the cost of a gradient, and of whole fits."""

import json
import statistics
import sys
from functools import partial

import jax
import numpy as np
from harness import in_new_process, large_bags, peak_megabytes, timed

import mi_prob as mi
from mi_prob.batch.layout import Layout
from mi_prob.inference.tracing import find_space

MODELS = {name: mi.MILogistic(name) for name in ("arithmetic", "noisy_or", "most_likely", "learned", "geometric")}
MODELS |= {"TLD": mi.TLD(), "at_least_2": mi.MILogistic(mi.AtLeast(2))}


def gradient_over_products(model, bags, y):
    """The medians of alternating runs, on the very arrays and function that a fit uses."""
    training, matrix, coef = model._read(bags, y, None), bags.instances, np.full(100, 0.01)
    problem = model._problem(training.outcome, training.encoding, sampled=False)
    with jax.enable_x64(True):
        layout = Layout(training.data, 2, bag_means=problem.needs_only_bag_means)
        call = problem.call(layout, training.fold(np.ones(len(y))), y)
        space = find_space(call)
        evaluate = partial(jax.jit(jax.value_and_grad(space.negative_log_density, 1)), call, np.full(space.size, 0.01))
        jobs = (lambda: jax.block_until_ready(evaluate()), lambda: (matrix @ coef) @ matrix)
        # Each runs a few times in a row, since the other's idle threads go on spinning for a while.
        times = [[min(timed(job)[0] for _ in range(4)) for job in jobs] for _ in range(5)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


if len(sys.argv) > 1:
    model, (bags, y) = MODELS[sys.argv[1]], large_bags(10**6, 100)
    found = {"seconds": timed(lambda: model.fit(bags, y))[0], "peak": peak_megabytes()}
    if isinstance(model, mi.MILogistic):
        found["gradient"] = gradient_over_products(model, bags, y)
    print(json.dumps(found))
else:
    print(f"The data takes {8e8 / 2**20:.0f} MB.")
    for name in MODELS:
        found = in_new_process(__file__, name)
        ours, bare = found.get("gradient", (np.nan, np.nan))
        print(
            f"| {name} | {1000 * ours:.0f} ms | {1000 * bare:.0f} ms | {ours / bare:.2f} | {found['seconds']:.1f} s "
            f"| {found['peak']:,.0f} MB |",
            flush=True,
        )
