"""Variations that look for the cause of a gap. Each is a recipe, a data set and a protocol."""

from recipes import Recipe, cart, min_max_svm, on_bins
from sklearn.ensemble import ExtraTreesClassifier

import mi_prob as mi


def on_both(setting, model, musk1, musk2):
    return [(Recipe(setting, model), "musk1", musk1), (Recipe(setting, model), "musk2", musk2)]


def by_weight(rounds, share, max_features=None):
    """C4.5 measures a leaf by its instances' weight, where CART's `min_samples_leaf` counts them."""
    return mi.MIAdaBoost(cart(min_weight_fraction_leaf=share, max_features=max_features), rounds)


EXPERIMENTS = [
    *on_both("TLDSimple, v from all bags", mi.TLDSimple(), "loo", "loo"),
    *on_both("Wrapper, 10 randomised trees, 10 bins", on_bins(ExtraTreesClassifier(10)), "5x10", "2x10"),
    *on_both("Min-max SVM of degree 2", min_max_svm(2), "10x10", "10x10"),
    (Recipe("MI AdaBoost, 50 CART trees, leaves of 2% of the weight", by_weight(50, 0.02, 8)), "musk2", "2x10"),
    (
        Recipe("MI AdaBoost, 200 CART trees, leaves of 1.3% of the weight", by_weight(200, 0.013)),
        "mutagenesis188",
        "1x10",
    ),
    (Recipe("Diverse Density, three times the initial scale", mi.DiverseDensity(initial_scale=3)), "musk2", "1x10"),
]
