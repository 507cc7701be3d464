"""A large fit and a posterior on JAX's default device, checked against the same on the CPU.

It exits with an error if the answers differ. Without an accelerator, both runs are on the CPU.
"""

import json
import os
import sys

import jax
import numpy as np
from harness import in_new_process, large_bags, timed

import mi_prob as mi
from mi_prob.inference.mcmc.convergence import convergence

MOST_GAP_IN_PROBABILITY, MOST_MONTE_CARLO_ERRORS = 1e-3, 4.5


def first_and_compiled(model, bags, y):
    return [timed(lambda: model.fit(bags, y))[0] for _ in range(2)]


def measure(seed):
    bags, y = large_bags(500_000, 512, np.float32, size=2500)
    model, posterior = (
        mi.MILogistic("noisy_or", ridge=2),
        mi.MILogistic("noisy_or", inference="mcmc", random_state=seed, ridge=2),
    )
    seconds = first_and_compiled(model, bags, y) + first_and_compiled(posterior, *mi.datasets.load_musk2())
    draws = np.asarray(posterior.idata_.posterior["coef"])
    return {
        "device": jax.devices()[0].device_kind,
        "seconds": seconds,
        "converged": bool(model.converged_ and posterior.converged_),
        "probabilities": model.predict_proba(bags)[:, 1].tolist(),
        "means": draws.mean(axis=(0, 1)).tolist(),
        "errors": (draws.std(axis=(0, 1)) / np.sqrt(convergence(draws).ess_bulk)).tolist(),
    }


if len(sys.argv) > 1:
    print(json.dumps(measure(int(sys.argv[1]))))
else:
    # With separate seeds the two posteriors' Monte Carlo errors are independent.
    device = in_new_process(__file__, 0)
    os.environ["JAX_PLATFORMS"] = "cpu"
    cpu = in_new_process(__file__, 1)
    for run in (device, cpu):
        print(
            "{}: fit {:.1f} s, compiled {:.1f} s; MCMC {:.1f} s, compiled {:.1f} s".format(
                run["device"], *run["seconds"]
            )
        )
    gap = np.abs(np.subtract(device["probabilities"], cpu["probabilities"])).max()
    errors = np.abs(np.subtract(device["means"], cpu["means"]) / np.hypot(device["errors"], cpu["errors"])).max()
    print(f"Probabilities differ by up to {gap:.0e}, and posterior means by up to {errors:.1f} Monte Carlo errors.")
    if not (device["converged"] and cpu["converged"]):
        raise SystemExit("A fit did not converge.")
    if not (gap < MOST_GAP_IN_PROBABILITY and errors < MOST_MONTE_CARLO_ERRORS):
        raise SystemExit("The device's answers differ from the CPU's.")
