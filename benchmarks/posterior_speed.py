"""Effective draws per CPU second of MCMC and of plain NumPyro, for noisy-or, with compiling.

Arguments: musk2, or a Python file with `cells` as for `attention.py` and cohorts such as 80,0 for 80 bags and seed 0.
A last argument "exact" also compares the posterior with a long run of NUTS in float64.
"""

import runpy
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from harness import row

import mi_prob as mi
from mi_prob.inference.mcmc.convergence import convergence


def plain_model(x, bag_of, y):
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    coef = numpyro.sample("coef", dist.Normal(0, 0.5).expand([x.shape[1]]).to_event(1))
    log_none = jax.ops.segment_sum(jax.nn.log_sigmoid(-intercept - x @ coef), bag_of, len(y), indices_are_sorted=True)
    numpyro.factor("y", jnp.where(y, jnp.log(-jnp.expm1(jnp.minimum(log_none, -1e-30))), log_none))


def plain_numpyro(bags, y):
    """In JAX's default float32, on the library's standardised features."""
    batch = mi.Batch.from_bags(bags)
    sampler = numpyro.infer.MCMC(numpyro.infer.NUTS(plain_model), num_warmup=500, num_samples=1000, progress_bar=False)
    sampler.run(jax.random.key(0), batch.features, batch.segment_ids, jnp.asarray(y == 1))
    return np.column_stack([sampler.get_samples()[name] for name in ("intercept", "coef")])[None]


def ours(bags, y, inference="mcmc"):
    model = mi.MILogistic("noisy_or", inference=inference, ridge=2).fit(bags, y)
    fit = model._state.fit
    assert model.converged_
    return np.column_stack([fit.params["intercept"], fit.params["coef"]]).reshape(*fit.sampling.shape, -1)


def figures(draws):
    flat = draws.reshape(-1, draws.shape[2])
    return np.vstack([flat.mean(axis=0), np.quantile(flat, [0.05, 0.95], axis=0)])


def errors_of_figures(draws):
    """Monte Carlo errors in standard deviations, as for a normal posterior."""
    found = convergence(draws)
    return np.vstack([found.ess_bulk**-0.5, *[2.11 * found.ess_tail**-0.5] * 2])


def compare(name, bags, y, exact):
    """Prints the seconds and the least ESS per second of each sampler, and the ratio of those."""
    draws, cells = {}, []
    for sample in (ours, plain_numpyro):
        began = time.process_time()
        draws[sample] = sample(bags, y)
        seconds, ess = time.process_time() - began, convergence(draws[sample]).ess_bulk.min()
        cells += [seconds, ess / seconds]
    row(name, *(f"{cell:.1f}" for cell in [*cells, cells[1] / cells[3]]))
    if exact:
        show_gaps(draws[ours], draws[plain_numpyro], "plain NumPyro")
        show_gaps(draws[ours], ours(bags, y, mi.NUTS(2500)), "float64 NUTS")


def show_gaps(draws, other, name):
    gaps = (figures(draws) - figures(other)) / other.std(axis=(0, 1))
    in_errors = gaps / np.hypot(errors_of_figures(draws), errors_of_figures(other))
    print(f"Against {name}, for means and 5% and 95% quantiles: largest gaps in sd {abs(gaps).max(axis=1).round(2)};")
    print(f"  root mean square in Monte Carlo errors {np.sqrt(np.mean(in_errors**2, axis=1)).round(2)}", flush=True)


source, *cohorts = (argument for argument in sys.argv[1:] if argument != "exact")
is_exact = sys.argv[-1] == "exact"
if source == "musk2":
    compare(source, *mi.datasets.load_musk2(), is_exact)
elif len(cohorts) == 1:
    bags, y, _ = runpy.run_path(source)["cells"](*map(int, cohorts[0].split(",")))
    compare(cohorts[0], bags, y, is_exact)
else:
    for cohort in cohorts:
        subprocess.run([sys.executable, __file__, source, cohort, *["exact"] * is_exact], check=True)
