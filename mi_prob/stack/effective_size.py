"""How much less than their number weighted or related bags are worth."""

import numpy as np
import pandas as pd


def effective_share(weights: np.ndarray, groups: np.ndarray, residuals: np.ndarray, scores: np.ndarray) -> float:
    """How many independent bags one bag is worth, in judging whether these scores go with the labels.

    It is less than 1 for unequal weights (Kish 1965), and for groups in which both labels and scores are alike
    (Moulton 1986). The weights have a mean of 1.
    """
    squares = np.sum(residuals**2, axis=1)
    of_weights = min(1, (weights @ squares + 1e-12) / (weights**2 @ squares + 1e-12))
    others = np.sum(np.bincount(groups) ** 2) / len(weights) - 1
    if not others:
        return of_weights

    def inflation(values: np.ndarray) -> np.ndarray:
        """Of the variance of a sum by the groups, less 1."""
        terms = weights[:, None] * (values - np.average(values, axis=0, weights=weights))
        sums = pd.DataFrame(terms).groupby(groups).sum().to_numpy()
        return np.clip(np.sum(sums**2, axis=0) / (np.sum(terms**2, axis=0) + 1e-300) - 1, 0, others)

    # Held-out scores of noise vary little, so the members that are most alike within groups set the pace.
    of_scores = np.quantile(inflation(scores.reshape(len(scores), -1)), 0.75)
    return float(of_weights / (1 + inflation(residuals).mean() * of_scores / others))
