"""Cross-validated errors on both Musk sets, as Markdown rows. Arguments: the names to run, by default all."""

import sys

import mi_prob as mi

# Name: the model, and whether leave-one-out is run too.
MODELS = {
    "geometric": (mi.MILogistic("geometric"), True),
    "arithmetic": (mi.MILogistic("arithmetic"), True),
    "noisy_or_ridge_12": (mi.MILogistic("noisy_or", ridge=12), False),
    "tld_simple": (mi.TLDSimple(), True),
    "naive_bayes": (mi.BagNaiveBayes(), True),
    "naive_bayes_cut_0": (mi.BagNaiveBayes(cut_point=0.0), True),
    "tld": (mi.TLD(), True),
    "quadratic_noisy_or": (mi.MILogistic("noisy_or", quadratic=True), False),
    "diverse_density": (mi.DiverseDensity(), False),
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
