"""Errors on both Musk sets of models without a published figure. Arguments: the names to run, by default all."""

import sys

import mi_prob as mi

# Name: the model, and whether leave-one-out is run too.
MODELS = {
    "tld": (mi.TLD(), True),
    "quadratic_noisy_or": (mi.MILogistic("noisy_or", quadratic=True, ridge=2), False),
}

data = [mi.datasets.load_musk1(), mi.datasets.load_musk2()]
for name in sys.argv[1:] or MODELS:
    model, with_loo = MODELS[name]
    results = [mi.cross_validate(model, *pair) for pair in data]
    cells = " | ".join(f"{100 * result.error:.1f} ± {100 * result.error_sd:.1f}" for result in results)
    print(f"| {name} | 10 × 10 | {cells} |", flush=True)
    if with_loo:
        cells = " | ".join(f"{100 * mi.cross_validate(model, *pair, 'loo').error:.1f}" for pair in data)
        print(f"| {name} | leave-one-out | {cells} |", flush=True)
