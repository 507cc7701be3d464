"""Whether predicted probabilities are too extreme, or too timid."""

import numpy as np

_MOST_STEPS, _SMALL_STEP = 20, 1e-6


def calibration_slope(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Cox's slope b in P(class k) ∝ exp(a_k + b · log p_k). Below 1, the probabilities are too extreme.

    NaN if the probabilities separate the classes, do not vary or reach 0, so that the slope has no estimate.
    """
    present, truth = np.unique(truth, return_inverse=True)
    if not (probabilities[:, present] > 0).all():
        return np.nan
    logs = np.log(probabilities[:, present])
    logs -= logs[:, :1]
    if len(present) < 2 or not np.ptp(logs, axis=0).max() > 0:
        return np.nan
    logs -= logs.mean(axis=0)
    unit = np.abs(logs).max()
    intercepts = np.broadcast_to(np.eye(len(present))[:, 1:], (*logs.shape, len(present) - 1))
    design = np.dstack([intercepts, logs / unit])
    observed = design[np.arange(len(truth)), truth].sum(axis=0)
    flat = design.reshape(-1, len(present))
    coef = np.zeros(len(present))
    for _ in range(_MOST_STEPS):
        logits = design @ coef
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        means = np.einsum("ik,ikj->ij", shares, design)
        curvature = flat.T * shares.ravel() @ flat - means.T @ means
        step = np.linalg.solve(curvature + 1e-12 * np.eye(len(coef)), observed - means.sum(axis=0))
        coef += step
        if np.abs(step).max() < _SMALL_STEP:
            return float(coef[-1] / unit)
    return np.nan
