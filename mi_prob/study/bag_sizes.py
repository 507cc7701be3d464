"""Keep the numbers of instances, which every description feels, from passing for what the instances say."""

import numpy as np
from sklearn.isotonic import IsotonicRegression

from mi_prob.bags import Bags
from mi_prob.bags.blank import allowing_blank, refuse_blank

_MOST_SHARE_EXPLAINED, _MOST_CELLS = 0.9, 2**26


def sizes_give_labels_away(sizes: np.ndarray, labels: np.ndarray) -> bool:
    """Whether adjusting for the sizes would leave next to nothing of the labels."""
    varying = labels[:, np.ptp(labels, axis=0) > 0]
    fits = [[IsotonicRegression(increasing=way).fit(sizes, own) for way in (True, False)] for own in varying.T]
    shares = [max(fit.score(sizes, own) for fit in both) for both, own in zip(fits, varying.T, strict=True)]
    return bool(shares) and min(shares) > _MOST_SHARE_EXPLAINED


def of_one_size(bags: Bags, rng: np.random.Generator) -> Bags:
    """A sample of each bag, as large as the smallest bag is and memory allows."""
    refuse_blank(bags, bags._instances)
    size = int(min(bags.sizes.min(), max(1, _MOST_CELLS // (len(bags) * bags.n_features))))
    # Sorted, so that the order of a bag's rows does not matter.
    samples = [bag[np.lexsort(bag.T)[rng.choice(len(bag), size, replace=False)]] for bag in bags]
    sampled = Bags.from_flat(
        np.vstack(samples), np.full(len(bags), size), feature_names=bags.feature_names, levels=bags.levels
    )
    return allowing_blank(sampled)
