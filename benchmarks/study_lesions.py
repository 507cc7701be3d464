"""Cohorts with lesions, in which something else moves the ordinary instances too.

Each takes a random generator, and returns bags, their labels and which instances are lesions.
"""

import numpy as np
from scipy.special import expit

import mi_prob as mi

BAGS, SIZE, FEATURES = 60, 50, 5
LESIONS = {}


def design(function):
    LESIONS[function.__name__] = function
    return function


def cohort(y, rng, shift=0.0, spread=1.0, share=0.08, **covariates):
    """Lesions lie 4 away in the first feature. `shift` moves that feature, by bag or by instance."""
    is_lesion = y[:, None] & (np.arange(SIZE) < share * SIZE)
    features = rng.normal(size=(BAGS, SIZE, FEATURES)) * np.reshape(spread, (-1, 1, 1))
    features[..., 0] += 4 * is_lesion + (shift[:, None] if np.ndim(shift) == 1 else shift)
    return mi.Bags(features, covariates=covariates or None), y.astype(int), is_lesion.ravel()


def halves():
    return np.arange(BAGS) % 2 == 1


def uneven_batches():
    """Nine in ten cases and one in ten controls are in the second batch."""
    y = halves()
    return y, y ^ (np.arange(BAGS) < BAGS // 10)


@design
def nothing_else(rng):
    return cohort(halves(), rng)


@design
def large_lesions(rng):
    return cohort(halves(), rng, share=0.5)


@design
def every_bag_has_a_stain(rng):
    return cohort(halves(), rng, rng.normal(0, 0.7, BAGS))


@design
def harmless_covariates(rng):
    return cohort(halves(), rng, age=rng.normal(size=BAGS), batch=rng.integers(4, size=BAGS))


@design
def batch_with_most_cases_is_shifted(rng):
    y, batch = uneven_batches()
    return cohort(y, rng, 2.0 * batch, batch=batch)


@design
def batch_with_most_cases_is_noisy(rng):
    y, batch = uneven_batches()
    return cohort(y, rng, spread=1 + 0.6 * batch, batch=batch)


@design
def batch_with_most_cases_has_artefacts(rng):
    y, batch = uneven_batches()
    return cohort(y, rng, 2.5 * batch[:, None] * (np.arange(SIZE) >= 0.9 * SIZE), batch=batch)


@design
def batch_without_controls_has_artefacts(rng):
    y = halves()
    batch = y & (np.arange(BAGS) < BAGS / 2)
    return cohort(y, rng, 4.0 * batch[:, None] * (np.arange(SIZE) >= 0.9 * SIZE), batch=batch)


@design
def many_small_sites(rng):
    site, effect = np.arange(BAGS) // 4, rng.normal(size=BAGS // 4)
    return cohort(rng.random(BAGS) < expit(1.5 * effect[site]), rng, effect[site], site=site)


@design
def log_normal_confounder(rng):
    z = rng.normal(size=BAGS)
    return cohort(rng.random(BAGS) < expit(2 * z), rng, z, crp=np.exp(1.3 * z))


@design
def age_bends(rng):
    age = rng.uniform(-1.7, 1.7, BAGS)
    return cohort(rng.random(BAGS) < expit(2 * age**2 - 2), rng, age**2, age=age)


@design
def artefacts_bend_with_age(rng):
    age = rng.uniform(-1.7, 1.7, BAGS)
    is_artefact = np.arange(SIZE) >= SIZE - 2 * age[:, None] ** 2
    return cohort(rng.random(BAGS) < expit(2 * age**2 - 2), rng, 3.0 * is_artefact, age=age)


@design
def illness_shifts_every_instance(rng):
    return cohort(halves(), rng, 1.0 * halves())


@design
def neighbours_resemble_lesions(rng):
    fading = 2 * np.exp(-(np.arange(SIZE) - 4) / 10) * (np.arange(SIZE) >= 4)
    return cohort(halves(), rng, halves()[:, None] * fading)


@design
def illness_spreads_every_instance(rng):
    return cohort(halves(), rng, spread=1 + 0.3 * halves())


@design
def illness_shifts_each_patient_differently(rng):
    return cohort(halves(), rng, rng.normal(0.7, 0.9, BAGS) * halves())


@design
def illness_shifts_some_patients(rng):
    return cohort(halves(), rng, 2.0 * (rng.random(BAGS) < 0.3) * halves())


def transformed(function, rng):
    """The illness shifts every instance, on a scale that the features do not show."""
    bags, y, is_lesion = cohort(halves(), rng, 0.7 * halves())
    return mi.Bags.from_flat(function(bags.instances), bags.sizes), y, is_lesion


@design
def shifted_rectified_features(rng):
    return transformed(lambda x: np.maximum(x, 0), rng)


@design
def shifted_log_normal_features(rng):
    return transformed(lambda x: np.exp(0.7 * x), rng)


@design
def shifted_sparse_counts(rng):
    return transformed(lambda x: np.log1p(rng.poisson(np.exp(x - 1.5))), rng)
