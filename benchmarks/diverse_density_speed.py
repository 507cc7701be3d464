"""Diverse Density: 10 folds of Musk1 beside Weka's MIDD, then one fit to Musk2 from every positive instance."""

from harness import peak_megabytes, run_weka, timed

import mi_prob as mi

seconds, _ = timed(lambda: mi.DiverseDensity(starts="all").fit(*mi.datasets.load_musk2()))
print(f"Musk2, all 1,017 starts: {seconds:.1f} s with compiling, peak {peak_megabytes():.0f} MB", flush=True)

bags, y = mi.datasets.load_musk1()
splits = mi.cross_validate(mi.BagNaiveBayes(), bags, y, repeats=1).splits


def fold_by_fold():
    return sum((mi.DiverseDensity().fit(bags[a], y[a]).predict(bags[b]) != y[b]).sum() for a, b in splits) / len(y)


fold_by_fold()
seconds, error = timed(fold_by_fold)
print(f"mi_prob: {seconds / len(splits):.2f} s a fit once compiled, error {error:.1%}", flush=True)
weka = run_weka(bags, y, splits, "MIDD")
print(f"Weka: {weka['seconds'] / len(splits):.1f} s a fit, error {weka['error']:.1%}")
print(f"Ratio: {weka['seconds'] / seconds:.0f}")
