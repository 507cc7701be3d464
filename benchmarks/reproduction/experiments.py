"""Variations that look for the cause of a gap. Each is a recipe, a data set and a protocol."""

import numpy as np
from recipes import Recipe, cart, on_bins
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier

import mi_prob as mi
from mi_prob.estimators.families import TwoLevelSimple


class _WithoutConstantBags(TwoLevelSimple):
    def fold(self, moments, y, weights, standardising):
        fold, pooled = super().fold(moments, y, weights, standardising), []
        for code in range(2):
            used = (weights * (y == code))[:, None] * (moments.variance > 0)
            pooled.append((used * moments.variance).sum(axis=0) / (used * (1 - 1 / moments.count)).sum(axis=0))
        return fold._replace(hyper={"v": np.array(pooled) * fold.scaling.inverse_scale**2})


class TLDSimpleWithoutConstantBags(mi.TLDSimple):
    def _family(self):
        return _WithoutConstantBags()


def on_both(setting, model, musk1, musk2):
    return [(Recipe(setting, model), "musk1", musk1), (Recipe(setting, model), "musk2", musk2)]


EXPERIMENTS = [
    *on_both("TLDSimple, v without bags of no scatter", TLDSimpleWithoutConstantBags(), "loo", "loo"),
    *on_both("Wrapper, CART, bins as categories", on_bins(cart(2), "onehot-dense"), "5x10", "2x10"),
    *on_both(
        "Wrapper, 10 bagged CART trees, bins as categories",
        on_bins(BaggingClassifier(cart(2)), "onehot-dense"),
        "5x10",
        "1x10",
    ),
    *on_both("Wrapper, 10 randomised trees, 10 bins", on_bins(ExtraTreesClassifier(10)), "5x10", "2x10"),
]
