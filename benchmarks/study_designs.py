"""Cohorts in which the instances say nothing about the label beyond the covariates and groups.

Each takes a random generator, and returns a model, bags and a function that draws their labels.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import mi_prob as mi

CLASSES = mi.MILogistic()
MEASURED = mi.MIRegression()
NULLS = {}


def null(design):
    NULLS[design.__name__] = design
    return design


def moved_by(shifts, rng, spread=1.0, groups=None, **covariates):
    """Bags of four instances. `shifts` has a value or a row for each, and `spread` is of the noise."""
    shifts = np.reshape(shifts, (len(shifts), 1, -1))
    noise = rng.normal(size=(len(shifts), 4, 3)) * np.reshape(spread, (-1, 1, 1))
    return mi.Bags(shifts + noise, covariates=covariates or None, groups=groups)


def classes(log_odds, rng):
    return lambda: rng.random(len(log_odds)) < expit(log_odds)


def times(log_hazard, rng, follow_up=3.0):
    def draw():
        deaths = rng.exponential(np.exp(-log_hazard))
        ends = follow_up * rng.random(len(deaths))
        return pd.DataFrame({"time": np.minimum(deaths, ends), "event": deaths <= ends})

    return draw


def cells(rng, n_bags=60, confounding=1):
    """Bags that age and batch move, and the risk that those carry."""
    settings = {"shares": (0.02, 0.02), "sizes": (4, 12), "confounding": confounding}
    bags = mi.simulate.cells(n_bags, 6, **settings, random_state=int(rng.integers(2**31))).bags
    return bags, (bags.covariates.age.to_numpy() - 52) / 16 + bags.covariates.batch.cat.codes.to_numpy() / 1.5 - 1


@null
def no_covariates(rng):
    return CLASSES, list(cells(rng, confounding=0)[0]), classes(np.zeros(60), rng)


@null
def age_and_batch(rng):
    bags, risk = cells(rng, confounding=2)
    return CLASSES, bags, classes(1.5 * risk, rng)


@null
def few_bags(rng):
    bags, risk = cells(rng, 24)
    return MEASURED, bags, lambda: risk + rng.normal(size=24)


@null
def log_normal_confounder(rng, n_bags=120):
    z = rng.normal(size=n_bags)
    return CLASSES, moved_by(z, rng, crp=np.exp(1.3 * z)), classes(1.5 * z, rng)


@null
def log_normal_confounder_in_500_bags(rng):
    return log_normal_confounder(rng, 500)


@null
def effects_linear_in_a_log_normal(rng):
    crp = rng.lognormal(0, 1, 120)
    return MEASURED, moved_by(crp / 2, rng, crp=crp), lambda: crp + rng.normal(size=120)


@null
def steep_age(rng):
    age = rng.uniform(20, 80, 150)
    return CLASSES, moved_by((age - 50) / 12, rng, age=age), classes((age - 50) / 4, rng)


@null
def step_in_age(rng):
    age = rng.uniform(20, 80, 150)
    return CLASSES, moved_by(1.5 * (age > 58), rng, age=age), classes(4 * (age > 58) - 2, rng)


@null
def waves_in_age(rng):
    age = rng.uniform(20, 80, 120)
    wave = np.sin(age / 4)
    return MEASURED, moved_by(wave, rng, age=age), lambda: 1.5 * wave + rng.normal(size=120)


@null
def two_numbers_interact(rng):
    age, dose, other = rng.normal(size=(3, 120))
    return CLASSES, moved_by(0.7 * age * dose, rng, age=age, dose=dose, other=other), classes(2 * age * dose, rng)


@null
def age_acts_by_batch(rng):
    age = rng.normal(size=120)
    batch = rng.integers(5, size=120)
    effect = age * np.linspace(-1, 1, 5)[batch]
    return MEASURED, moved_by(effect, rng, age=age, batch=batch), lambda: 1.5 * effect + rng.normal(size=120)


@null
def ten_covariates(rng):
    z = rng.normal(size=(120, 10))
    risk = z.sum(axis=1) / np.sqrt(10)
    return CLASSES, moved_by(risk, rng, **{f"z{k}": np.exp(z[:, k] / 2) for k in range(10)}), classes(2 * risk, rng)


@null
def missing_ages(rng):
    age = rng.normal(size=120)
    effect = np.where(is_missing := rng.random(120) < 0.2, 1, age**2 - 1)
    return CLASSES, moved_by(effect, rng, age=np.where(is_missing, np.nan, age)), classes(effect, rng)


@null
def variances_grow_with_age(rng):
    age = rng.normal(size=120)
    spread = np.exp(0.7 * age)
    return MEASURED, moved_by(age, rng, spread, age=age), lambda: age + spread * rng.normal(size=120)


@null
def variances_differ_by_batch(rng):
    batch, sex, age = rng.integers(15, size=100), rng.integers(2, size=100), rng.normal(size=100)
    spread = 1 + 3 * sex
    bags = moved_by(rng.normal(size=(15, 3))[batch], rng, spread, batch=batch, sex=sex, age=age)
    return MEASURED, bags, lambda: age + spread * rng.normal(size=100)


@null
def noisy_batch_holds_most_cases(rng):
    batch = np.arange(80) % 4
    bags = moved_by(rng.normal(0, 2, (80, 3)) * (batch == 1)[:, None], rng, batch=batch)
    return CLASSES, bags, classes(np.array([-3, 0, -3, -2.2])[batch], rng)


@null
def batch_holds_nearly_all_cases(rng):
    batch, age = np.arange(80) % 2, rng.normal(size=80)
    return CLASSES, moved_by(2 * batch + age / 2, rng, batch=batch, age=age), classes(4.4 * batch - 2.2 + age / 2, rng)


@null
def rare_class_in_the_old(rng):
    age = rng.normal(size=150)
    return CLASSES, moved_by(age, rng, np.exp(age / 3), age=age), classes(1.5 * age - 2.8, rng)


@null
def many_small_sites(rng):
    site, age = np.arange(120) // 3, rng.normal(size=120)
    effect = rng.normal(size=40)[site] + age
    bags = moved_by(effect, rng, rng.lognormal(0, 0.4, 40)[site], site=101 + 7 * site, age=age)
    return mi.MILogistic(group_effects="site"), bags, classes(1.5 * effect, rng)


@null
def site_numbers_not_declared(rng):
    site = np.arange(80) % 16
    effect = rng.normal(size=16)[site]
    return CLASSES, moved_by(effect, rng, site=101 + site), classes(2 * effect, rng)


@null
def cases_have_more_instances(rng):
    log_odds = rng.normal(0, 2, 80)
    bags = [rng.normal(size=(size, 3)) for size in np.ceil(8 * np.exp(log_odds / 3)).astype(int)]
    return CLASSES, bags, classes(log_odds, rng)


@null
def patients_share_a_label(rng):
    owner = np.repeat(np.arange(90), rng.integers(1, 5, 90))[:90]
    of_patients = classes(np.zeros(90), rng)
    return CLASSES, moved_by(rng.normal(size=(90, 3))[owner], rng, groups=owner), lambda: of_patients()[owner]


@null
def cases_have_more_bags(rng):
    counts = np.repeat([6, 1], [8, 22])
    owner = np.repeat(np.arange(30), counts)
    of_patients = classes(np.where(counts > 1, 1.7, -1.4), rng)
    return CLASSES, moved_by(rng.normal(0, 0.3, (len(owner), 3)), rng, groups=owner), lambda: of_patients()[owner]


@null
def patients_with_a_skewed_confounder(rng):
    z, owner = rng.normal(size=70), np.arange(140) // 2
    bags = moved_by((z[:, None] + rng.normal(0, 0.5, (70, 3)))[owner], rng, groups=owner, crp=np.exp(1.3 * z)[owner])
    of_patients = classes(2 * z, rng)
    return CLASSES, bags, lambda: of_patients()[owner]


@null
def measured_in_groups(rng):
    z, owner = rng.normal(size=90), rng.integers(25, size=90)
    bags = moved_by(z[:, None] + rng.normal(size=(25, 3))[owner], rng, groups=owner, crp=np.exp(z))
    return MEASURED, bags, lambda: z + rng.normal(size=25)[owner] + rng.standard_t(3, 90) / 2


@null
def three_classes(rng):
    z = rng.normal(size=120)
    log_odds = np.c_[2 * z, z**2 - 1, -z]
    return CLASSES, moved_by(z, rng, crp=np.exp(z)), lambda: np.argmax(log_odds + rng.gumbel(size=(120, 3)), axis=1)


@null
def grades(rng):
    z = rng.normal(size=100)
    return mi.MIOrdinal(), moved_by(z, rng, crp=np.exp(z)), lambda: np.digitize(rng.logistic(3 * z), [-1, 1])


@null
def counts_with_uneven_exposure(rng):
    age, years = rng.normal(size=120), rng.lognormal(0, 1.2, 120)
    model = mi.MIRegression(noise="poisson", exposure="years")
    return model, moved_by(age, rng, age=age, years=years), lambda: rng.poisson(years * np.exp(0.7 * age))


@null
def counts_over_uneven_sizes(rng):
    sizes = np.ceil(rng.lognormal(1.3, 1, 100)).astype(int)
    bags = [rng.normal(size=(size, 3)) for size in sizes]
    model = mi.MIRegression(noise="negative_binomial", exposure="size")
    return model, bags, lambda: rng.poisson(sizes * rng.gamma(3, 0.2, 100))


@null
def successes_in_uneven_trials(rng):
    age, trials = rng.normal(size=100), np.ceil(rng.lognormal(1.5, 1.2, 100)).astype(int)
    model = mi.MIRegression(noise="binomial", trials="trials")
    bags = moved_by(age, rng, trials**-0.3, age=age, trials=trials)
    return model, bags, lambda: rng.binomial(trials, expit(1.5 * age - 1))


@null
def survival(rng):
    bags, risk = cells(rng)
    return mi.MISurvival(), bags, times(risk, rng)


@null
def survival_with_a_skewed_confounder(rng):
    z = rng.normal(size=120)
    return mi.MISurvival(), moved_by(z, rng, crp=np.exp(1.3 * z)), times(1.5 * z, rng, 3 * np.exp(-z / 2))


@null
def instances_decide_the_follow_up(rng):
    age, stain = rng.normal(size=(2, 150))
    bags = moved_by(np.c_[age, stain, stain], rng, age=age)
    return mi.MISurvival(), bags, times(age, rng, 2 * np.exp(stain))


def with_signal(rng, n_bags, of_age, of_instances, intercept=0.0):
    """For contrast: the first feature says something that age and batch do not."""
    age, batch = rng.normal(size=n_bags), rng.integers(3, size=n_bags)
    bags = moved_by(age, rng, age=age, batch=batch)
    own = np.array([2 * (bag[:, 0].mean() - shift) for bag, shift in zip(bags, age, strict=True)])
    return CLASSES, bags, classes(intercept + of_age * age + of_instances * own, rng)


ALTERNATIVES = {
    "harmless_age": lambda rng: with_signal(rng, 60, 0, 1.5),
    "confounding_age": lambda rng: with_signal(rng, 120, 2, 1.2),
    "rare_class": lambda rng: with_signal(rng, 100, 1, 2, -3.8),
}
