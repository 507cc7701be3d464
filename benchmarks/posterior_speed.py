"""Effective draws per CPU second of MCMC and of plain NumPyro, for noisy-or, with compiling.

Arguments: musk2, or a Python file and a name in its `COHORTS` as for `attention.py`. A last argument "exact" also
compares the posterior with a long run of NUTS in float64.
"""

import runpy
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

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


if sys.argv[1] == "musk2":
    bags, y = mi.datasets.load_musk2()
else:
    generator, n = runpy.run_path(sys.argv[1])["COHORTS"][sys.argv[2]]
    bags, y, _ = generator(n, 0)
draws, rates = {}, {}
for sample in (ours, plain_numpyro):
    began = time.process_time()
    draws[sample] = sample(bags, y)
    seconds, ess = time.process_time() - began, convergence(draws[sample]).ess_bulk.min()
    rates[sample] = ess / seconds
    print(
        f"{sample.__name__}: {seconds:.1f} CPU s, least bulk ESS {ess:,.0f}, {ess / seconds:.1f} a second", flush=True
    )
print(f"Ratio {rates[ours] / rates[plain_numpyro]:.1f}", flush=True)
if sys.argv[-1] == "exact":
    for name, other in (("plain NumPyro", draws[plain_numpyro]), ("float64 NUTS", ours(bags, y, mi.NUTS(2500)))):
        gaps = (figures(draws[ours]) - figures(other)) / other.std(axis=(0, 1))
        in_errors = gaps / np.hypot(errors_of_figures(draws[ours]), errors_of_figures(other))
        print(
            f"Against {name}, for means and 5% and 95% quantiles: largest gaps in sd {abs(gaps).max(axis=1).round(2)};"
        )
        print(f"  root mean square in Monte Carlo errors {np.sqrt(np.mean(in_errors**2, axis=1)).round(2)}", flush=True)
