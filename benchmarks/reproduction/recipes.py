"""Our nearest counterpart of each published row. scikit-learn has no C4.5 or PART, so CART stands in for both."""

import zlib
from typing import NamedTuple

from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import mi_prob as mi


class Recipe(NamedTuple):
    setting: str
    model: object
    repeats: dict[str, int] = {}  # noqa: RUF012
    """By data set, where 10 would be too slow."""


class SeededByFold(mi.MIBagging):
    """One seed would draw about the same samples in every fold, so that a whole run is lucky or unlucky."""

    def fit(self, bags, y, **given):
        self.random_state = zlib.crc32(str(bags.ids.tolist()).encode())
        return super().fit(bags, y, **given)


def cart(leaf=1, **settings):
    return DecisionTreeClassifier(criterion="entropy", min_samples_leaf=leaf, **settings)


def on_bins(learner, encode="ordinal"):
    return mi.MIWrapper(make_pipeline(KBinsDiscretizer(10, encode=encode, strategy="uniform"), learner))


def min_max_svm(degree=5):
    return make_pipeline(
        mi.BagSummary(["min", "max"]), StandardScaler(), SVC(C=100, kernel="poly", degree=degree, coef0=1)
    )


def boosted_trees(rounds, leaf, **repeats):
    return Recipe(f"{rounds} CART trees, leaves of {leaf}", mi.MIAdaBoost(cart(leaf), rounds), repeats)


def boosted_stumps(rounds, **repeats):
    return Recipe(f"{rounds} stumps", mi.MIAdaBoost(cart(max_depth=1), rounds), repeats)


BAGGED_ON_BINS = Recipe("10 bagged CART trees, 10 bins", on_bins(BaggingClassifier(cart(2))), {"musk1": 5, "musk2": 2})
BAGGED_REPEATS = {
    "diverse density": {"musk1": 3, "musk2": 1},
    "Citation-kNN": {"musk2": 5},
    "iterated APR": {"musk2": 5},
    "EM-DD": {"musk1": 3, "musk2": 3},
}
SINGLES = {
    "diverse density": mi.DiverseDensity(),
    "Citation-kNN": mi.CitationKNN(),
    "iterated APR": mi.IteratedAPR(),
    "EM-DD": mi.EMDD(),
}
DEFAULTS = {
    "MIWrapper": Recipe("defaults", mi.MIWrapper(), {"musk2": 3}),
    "MIAdaBoost": Recipe("defaults", mi.MIAdaBoost(), {"musk1": 5, "musk2": 3}),
    "IteratedAPR": Recipe("defaults", mi.IteratedAPR()),
    "EMDD": Recipe("defaults", mi.EMDD(), {"musk2": 3}),
}
_BY_SETTING = {
    "threshold 0.5": Recipe("defaults", mi.DiverseDensity(), {"musk2": 1}),
    "RBF SVM": Recipe("C = 10, scaled to [0, 1]", mi.MIWrapper(make_pipeline(MinMaxScaler(), SVC(C=10))), {"musk2": 3}),
    "bagged C4.5 on equal-width bins": BAGGED_ON_BINS,
    "bagged PART on equal-width bins": BAGGED_ON_BINS,
    "AdaBoost of C4.5 on equal-width bins": Recipe(
        "10 boosted CART trees, 10 bins",
        on_bins(AdaBoostClassifier(cart(2), n_estimators=10)),
        {"musk1": 5, "musk2": 1},
    ),
    "C4.5 on equal-width bins": Recipe("CART, 10 bins", on_bins(cart(2)), {"musk2": 3}),
    "bagged PART": Recipe("10 bagged CART trees", mi.MIWrapper(BaggingClassifier(cart(2))), {"mutagenesis188": 5}),
    "50 unpruned C4.5 trees with leaves of 10": boosted_trees(50, 10, musk1=3),
    "50 unpruned C4.5 trees with leaves of 120": Recipe(
        "50 CART trees, leaves of 120, 8 features tried per split",
        mi.MIAdaBoost(cart(120, max_features=8)),
        {"musk2": 3},
    ),
    "800 stumps": boosted_stumps(800, musk1=1),
    "200 C4.5 trees with leaves of 120": boosted_trees(200, 120, mutagenesis188=1),
    "250 stumps": boosted_stumps(250, mutagenesis42=3),
}


def recipe_for(method, setting):
    if setting in _BY_SETTING:
        return _BY_SETTING[setting]
    if method.startswith("logistic"):
        pooling = method.split()[1].replace("-", "_")
        return Recipe(setting, mi.MILogistic(pooling, ridge=float(setting.split()[1])))
    if method == "TLDSimple":
        return Recipe(f"{setting}, v without constant bags", mi.TLDSimple(skip_constant_bags=True))
    if method == "bag naive Bayes":
        return Recipe(setting, mi.BagNaiveBayes(0.0 if setting == "cut-point 0" else "empirical"))
    if method.startswith("bagged"):
        return Recipe(
            "5 members, majority", SeededByFold(SINGLES[name := method.removeprefix("bagged ")]), BAGGED_REPEATS[name]
        )
    if method in SINGLES:
        return Recipe("defaults", SINGLES[method])
    return {
        "diverse density arithmetic": Recipe("defaults", mi.DiverseDensity("arithmetic"), {"musk1": 5}),
        "min-max polynomial SVM": Recipe("degree 5, C = 100, standardised", min_max_svm()),
    }[method]
