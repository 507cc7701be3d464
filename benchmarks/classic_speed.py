"""Citation-kNN on Musk2 and EM-DD on Musk1, beside Weka on the same 10 folds.

Weka's Citation-kNN is timed on the first fold alone, since all ten would take too long.
"""

import tracemalloc

from harness import run_weka, timed

import mi_prob as mi

bags, y = mi.datasets.load_musk1()
first, _ = timed(lambda: mi.cross_validate(mi.EMDD(), bags, y, repeats=1))
seconds, result = timed(lambda: mi.cross_validate(mi.EMDD(), bags, y, repeats=1))
print(f"EM-DD: {seconds:.1f} s once compiled ({first:.1f} s at first), error {result.error:.1%}", flush=True)
weka = run_weka(bags, y, result.splits, "MIEMDD")
print(f"Weka: {weka['seconds']:.0f} s, error {weka['error']:.1%}, ratio {weka['seconds'] / seconds:.0f}", flush=True)

bags, y = mi.datasets.load_musk2()
seconds, result = timed(lambda: mi.cross_validate(mi.CitationKNN(), bags, y, repeats=1))
one_fold, _ = timed(lambda: mi.cross_validate(mi.CitationKNN(), bags, y, result.splits[:1]))
tracemalloc.start()
mi.CitationKNN().fit(bags, y).predict(bags)
peak, matrix = tracemalloc.get_traced_memory()[1] / 2**20, 8 * len(bags.instances) ** 2 / 2**20
print(f"Citation-kNN: {seconds:.1f} s, {one_fold:.2f} s for the first fold, error {result.error:.1%}")
print(f"Peak {peak:.0f} MB, where all pairs of instances would take {matrix:.0f} MB", flush=True)
weka = run_weka(bags, y, result.splits[:1], "CitationKNN", "-R", "2", "-C", "4", "-H", "1")
print(f"Weka, first fold: {weka['seconds']:.0f} s, ratio {weka['seconds'] / one_fold:.0f}")
