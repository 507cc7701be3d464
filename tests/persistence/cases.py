"""A small fitted model of every kind. `python -m tests.persistence.cases` saves those that have no file yet.

The saved files stand for what users have on their disks. Never write one anew to make a test pass.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mi_prob as mi
from mi_prob.persistence.archive import VERSION
from tests.support import toy_bags

SAVED = Path(__file__).with_name("saved")

ARRAYS, CODES = toy_bags(24)
PLAIN, Y = mi.Bags(ARRAYS), np.array(["no", "yes"])[CODES]
RICH = mi.Bags(
    [pd.DataFrame({"a": bag[:, 0], "b": bag[:, 1], "kind": np.where(bag[:, 2] > 0, "p", "q")}) for bag in ARRAYS],
    ids=[f"m{k}" for k in range(24)],
    instance_ids=[[f"c{k}" for k in range(len(bag))] for bag in ARRAYS],
    covariates={"age": np.arange(24.0) % 7, "site": ["n", "s", "s"] * 8},
)
VALUES = np.array([bag[:, 0].max() for bag in ARRAYS])
COUNTS, FLAGS = (mi.Bags([1.0 * f(bag[:, :1]) for bag in ARRAYS]) for f in (lambda x: np.round(x**2), lambda x: x > 0))
GRADES, TALLIES = np.array(["low", "mid", "high"])[np.digitize(VALUES, [0.8, 1.6])], np.round(VALUES**2)
TIMES = pd.DataFrame({"time": np.exp(-VALUES) * (1 + np.arange(24) % 5), "event": np.arange(24) % 4 > 0})
LABELS = pd.DataFrame({"TP53": np.where(np.arange(24) % 5, CODES, np.nan), "KRAS": Y[::-1]})
FEW_MEMBERS = ["range_common", "ranks", "composition", "joint_presence", "attention"]
NUTS, LAPLACE = mi.NUTS(draws=20, warmup=30, chains=2), mi.Laplace(50)


def own_rule(log_p, log_not_p, batch):
    return batch.segment_sum(log_p), mi.models.log_complement(batch.segment_sum(log_p))


def own_model(batch, y=None):
    coef = numpyro.sample("coef", dist.Normal(0, 1).expand([batch.n_features]).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=batch.segment_sum(batch.dot(coef))), obs=y)


def own_params(batch, y=None):
    scores = numpyro.deterministic("instance_score", batch.dot(numpyro.param("w", np.zeros(batch.n_features))) / 9)
    return batch.segment_mean(scores) + numpyro.sample("slope", dist.Normal(0, 0.1)) * batch.per_bag("age")


OWN = {"own_rule": {"pooling": own_rule}, "own_model": {"model": own_model}, "own_params": {"model": own_params}}

STUDIES = pd.DataFrame({"dose": np.arange(24.0), "kind": list("ab") * 12})

CASES = {
    "logistic": (mi.MILogistic(mi.AtLeast(2), prior=dist.StudentT(3, 0, 1), pos_label="no"), RICH, Y),
    "logistic_nuts": (mi.MILogistic("learned", prior=mi.HierarchicalNormal(), inference=NUTS), RICH, Y),
    "logistic_svi": (mi.MILogistic("most_likely", prior=mi.Horseshoe(), inference=mi.SVI(20, 50)), PLAIN, Y),
    "logistic_mcmc": (mi.MILogistic(prior="hierarchical", inference=mi.MCMC(chains=2, max_draws=32)), RICH, Y),
    "tld_resolution": (mi.TLD(resolution=[0.5, 0, 2]), PLAIN, Y),
    "softmax": (mi.MILogistic(), PLAIN, np.arange(24) % 3),
    "own_rule": (mi.MILogistic(own_rule), PLAIN, Y),
    "own_model": (mi.BagClassifier(own_model), PLAIN, Y),
    "kernel": (mi.MILogistic("learned", scores=mi.Kernel(n_inducing=8)), RICH, Y),
    "shares": (mi.MIRegression("arithmetic", noise="beta"), PLAIN, np.array([np.mean(bag > 1) for bag in ARRAYS])),
    "diverse_density": (mi.DiverseDensity(), PLAIN, Y),
    "prototypes": (mi.MIPrototypes(max_prototypes=10, inference=LAPLACE), RICH, Y),
    "prototypes_regressor": (mi.MIPrototypesRegressor(max_prototypes=10), PLAIN, VALUES),
    "stack": (mi.MIStack(["default", mi.CitationKNN()], max_prototypes=10), RICH, Y),
    "stack_of_classes": (mi.MIStack(["range_common", "noisy_or"]), PLAIN, np.arange(24) % 3),
    "stack_regressor": (mi.MIStackRegressor(max_prototypes=10), PLAIN, VALUES),
    "stack_ordinal": (mi.MIStackOrdinal(FEW_MEMBERS, order=["low", "mid", "high"]), RICH, GRADES),
    "stack_of_counts": (mi.MIStackRegressor(FEW_MEMBERS[:1], noise="poisson", exposure="size"), RICH, TALLIES),
    "stack_survival": (mi.MIStackSurvival(FEW_MEMBERS), RICH, TIMES),
    "regression": (mi.MIRegression("sum", ridge=1, inference=LAPLACE), PLAIN, VALUES),
    "regression_most_likely": (mi.MIRegression(mi.models.MostLikely(5.0)), PLAIN, VALUES),
    "regression_learned": (mi.MIRegression(mi.models.Learned(dist.Gamma(2, 1))), PLAIN, VALUES),
    "bag_regressor": (mi.BagRegressor(), PLAIN, VALUES),
    "attention": (mi.MILogistic(mi.Attention(3.0), ridge=1, group_effects=["site"]), RICH, Y),
    "attention_regression": (mi.MIRegression("attention", inference=LAPLACE), PLAIN, VALUES + np.arange(24) % 3 / 2),
    "covariates_alone": (mi.MILogistic("none", inference=LAPLACE), RICH, Y),
    "ordinal": (mi.MIOrdinal(order=["low", "mid", "high"], ridge=1, inference=LAPLACE), RICH, GRADES),
    "poisson": (mi.MIRegression(noise="poisson", exposure="size", ridge=1), RICH, TALLIES),
    "negative_binomial": (
        mi.MIRegression("max", noise="negative_binomial", ridge=1, inference=LAPLACE),
        PLAIN,
        TALLIES,
    ),
    "binomial": (mi.MIRegression("sum", noise="binomial", trials=30, ridge=1), PLAIN, TALLIES),
    "survival": (mi.MISurvival(ridge=1, group_effects=["site"], inference=LAPLACE), RICH, TIMES),
    "own_params": (mi.BagRegressor(own_params, outcome="survival", per_bag=["age"], inference=LAPLACE), RICH, TIMES),
    "semi_mi": (mi.SemiMILogistic("intercept"), PLAIN, [bag[:, 0] > bag[:, 1] for bag in ARRAYS]),
    "tld": (mi.TLD(priors={"b": dist.Gamma(4, 1)}, inference=LAPLACE), PLAIN, Y),
    "tld_simple": (mi.TLDSimple(), PLAIN, Y),
    "naive_bayes": (mi.BagNaiveBayes(), PLAIN, Y),
    "empirical_bayes": (mi.EmpiricalBayes("gamma_poisson", inference=LAPLACE), COUNTS, None),
    "empirical_bayes_pair": (mi.EmpiricalBayes((dist.LogNormal(0, 1), dist.Poisson)), COUNTS, None),
    "meta_analysis": (mi.EmpiricalBayes(), PLAIN, None),
    "empirical_bayes_classifier": (mi.EmpiricalBayesClassifier(), PLAIN, Y),
    "beta_binomial": (mi.EmpiricalBayesClassifier("beta_binomial"), FLAGS, Y),
    "wrapper": (mi.MIWrapper(), PLAIN, Y),
    "adaboost": (mi.MIAdaBoost(LogisticRegression(), 2), PLAIN, Y),
    "wrapper_as_arrays": (mi.MIWrapper(), PLAIN, np.arange(24) % 3),
    "adaboost_as_arrays": (mi.MIAdaBoost(n_estimators=2), PLAIN, Y),
    "reml": (mi.EmpiricalBayes(method="reml"), PLAIN, None),
    "meta_regression": (mi.MetaRegression(priors={"tau": dist.HalfNormal(1)}), STUDIES, np.sin(np.arange(24.0))),
    "priors_by_name": (
        mi.MILogistic("geometric", group_effects="age|site", priors={"age": dist.Normal(0, 0.05)}),
        RICH,
        Y,
    ),
    "citation_knn": (mi.CitationKNN(), PLAIN, Y),
    "apr": (mi.IteratedAPR(), PLAIN, Y),
    "emdd": (mi.EMDD(2), PLAIN, Y),
    "bagging": (mi.MIBagging(mi.CitationKNN(), 2, oob_score=True), PLAIN, Y),
    "at_sensitivity": (mi.AtSensitivity(mi.MILogistic("geometric", ridge=1, pos_label="no"), 0.8, cv=4), PLAIN, Y),
    "multi_output": (mi.MultiOutput(mi.CitationKNN()), PLAIN, LABELS),
    "pipeline": (make_pipeline(mi.InstanceTransformer(PCA(2)), mi.BagSummary(), LogisticRegression()), PLAIN, Y),
}


def extras(name):
    return {"standard_errors": 0.5} if name in ("meta_analysis", "reml") else {}


def fitted_with(name):
    return {"standard_errors": np.full(24, 0.5)} if name == "meta_regression" else extras(name)


def fit(name):
    model, bags, y = CASES[name]
    # These posteriors are far too short to pass their diagnostics.
    with warnings.catch_warnings(action="ignore"):
        return model.fit(bags, y, **fitted_with(name))


def outputs(name, model):
    """All that the model says of five bags, as flat lists of numbers."""
    bags, found = CASES[name][1][:5], {}
    methods = ["predict_proba" if hasattr(model, "classes_") else "predict", "predict_instances"]
    methods += ["predict_draws", "predict_instance_intervals"] if getattr(model, "_posterior", None) else []
    if isinstance(model, mi.EmpiricalBayes):
        methods = ["transform"]
    for method in methods:
        if hasattr(model, method) and (name, method) != ("own_model", "predict_instances"):
            found[method] = np.hstack([np.ravel(part) for part in getattr(model, method)(bags, **extras(name))])[:30]
    if isinstance(model, mi.AtSensitivity):
        found["decisions"] = 1.0 * (model.predict(CASES[name][1]) == "no")
    if hasattr(model, "predict_survival"):
        found["predict_survival"] = model.predict_survival(bags, [0.5, 2]).ravel()
    if hasattr(model, "summary"):
        table = model.summary()
        # The stored answers of the first two formats lack these, which follow from other columns.
        ratios = [name for name in table if "_per_sd" in name or ("odds" in name and isinstance(model, mi.MILogistic))]
        found["summary"] = np.nan_to_num(table.drop(columns=ratios).select_dtypes("number").to_numpy(float)).sum(axis=0)
    return {key: values.tolist() for key, values in found.items()}


if __name__ == "__main__":
    folder = SAVED / f"format{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in CASES:
        if not (path := folder / f"{name}.miprob").exists():
            model = fit(name)
            path.with_suffix(".json").write_text(json.dumps(outputs(name, model)) + "\n")
            mi.save(model, path)
