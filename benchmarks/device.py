"""Large fits, a posterior and the stack on JAX's default device, checked against the same on the CPU.

It exits with an error if the answers differ, or if a seed does not repeat its draws. Without an accelerator, both runs
are on the CPU.
"""

import json
import os
import sys

import jax
import numpy as np
from harness import in_new_process, large_bags, timed

import mi_prob as mi
from mi_prob.inference.mcmc.convergence import convergence

MOST_GAP_IN_PROBABILITY = 1e-3
# Its members stop early, so that rounding may move them a little.
MOST_GAP_FOR_THE_STACK = 0.02
MOST_MONTE_CARLO_ERRORS = 4.5


def fit_twice(model, bags, y, answer):
    """The seconds with and without compiling, the answer, and whether the second fit repeats it."""
    seconds, answers = [], []
    for _ in range(2):
        seconds.append(timed(lambda: model.fit(bags, y))[0])
        answers.append(answer(model))
    return {"seconds": seconds, "answer": answers[0].tolist(), "repeats": np.array_equal(*answers)}


def with_clear_signal(bags, y):
    """The ten shifted instances of each positive bag move further out."""
    instances = bags.instances.copy()
    instances.reshape(len(y), -1, instances.shape[1])[y == 1, :10, :2] += 2
    return mi.Bags.from_flat(instances, bags.sizes)


def measure(seed):
    bags, y = large_bags(500_000, 512, np.float32, size=2500)

    def probabilities(model):
        return model.predict_proba(bags)[:, 1]

    def draws(model):
        return np.asarray(model.idata_.posterior["coef"])

    point = mi.MILogistic("noisy_or", ridge=2)
    posterior = mi.MILogistic("noisy_or", inference="mcmc", random_state=seed, ridge=2)
    jobs = {
        "noisy-or, faint signal": fit_twice(point, bags, y, probabilities),
        "stack": fit_twice(mi.MIStack(), bags, y, probabilities),
        "mcmc": fit_twice(posterior, *mi.datasets.load_musk2(), lambda model: draws(model).mean(axis=(0, 1))),
    }
    # The faint signal has many optima, and rounding chooses among them. So only the clear one's answers are compared.
    converged = point.converged_
    bags = with_clear_signal(bags, y)
    jobs["noisy-or, clear signal"] = fit_twice(point, bags, y, probabilities)
    errors = draws(posterior).std(axis=(0, 1)) / np.sqrt(convergence(draws(posterior)).ess_bulk)
    return {
        "device": jax.devices()[0].device_kind,
        "jobs": jobs,
        "converged": bool(converged and point.converged_ and posterior.converged_),
        "errors": errors.tolist(),
    }


if len(sys.argv) > 1:
    print(json.dumps(measure(int(sys.argv[1]))))
else:
    # With separate seeds the two posteriors' Monte Carlo errors are independent.
    device = in_new_process(__file__, 0)
    os.environ["JAX_PLATFORMS"] = "cpu"
    cpu = in_new_process(__file__, 1)
    for run in (device, cpu):
        for name, job in run["jobs"].items():
            print("{}, {}: {:.1f} s, once compiled {:.1f} s".format(run["device"], name, *job["seconds"]))
    gaps = {
        name: np.abs(np.subtract(job["answer"], cpu["jobs"][name]["answer"])) for name, job in device["jobs"].items()
    }
    point, stack = gaps["noisy-or, clear signal"].max(), gaps["stack"].max()
    errors = (gaps["mcmc"] / np.hypot(device["errors"], cpu["errors"])).max()
    print(f"Probabilities differ by up to {point:.0e}, and the stack's by up to {stack:.0e}.")
    print(f"Posterior means differ by up to {errors:.1f} Monte Carlo errors.")
    if not (device["converged"] and cpu["converged"]):
        raise SystemExit("A fit did not converge.")
    if not all(job["repeats"] for job in device["jobs"].values()):
        raise SystemExit("A second fit with the same seed gave other answers.")
    if not (point < MOST_GAP_IN_PROBABILITY and stack < MOST_GAP_FOR_THE_STACK and errors < MOST_MONTE_CARLO_ERRORS):
        raise SystemExit("The device's answers differ from the CPU's.")
