"""The memory of a fit to 5,000 bags of 24 instances with 100 features, beyond what JAX and the data already take."""

import numpy as np
from harness import peak_megabytes, timed

import mi_prob as mi

rng = np.random.default_rng(0)
mi.MILogistic().fit(rng.normal(size=(40, 3, 100)), np.arange(40) % 2)
bags = mi.Bags.from_flat(rng.normal(size=(120_000, 100)), np.full(5000, 24))
y = np.array([bag[:, 0].mean() for bag in bags]) + rng.normal(0, 0.2, 5000) > 0
before = peak_megabytes()
seconds, _ = timed(lambda: mi.MILogistic().fit(bags, y))
print(
    f"Data {bags.instances.nbytes / 2**20:.0f} MB; the fit adds {peak_megabytes() - before:.0f} MB in {seconds:.1f} s"
)
