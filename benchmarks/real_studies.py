"""Validation, states, importance and several labels on real data. Arguments: a folder of bags, and the parts."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import mi_prob as mi


def load(name, *covariates):
    saved = np.load(Path(sys.argv[1]) / f"{name}.npz")
    details = {"feature_names": saved.get("features"), "groups": saved.get("group")}
    details["covariates"] = {name: saved[name] for name in covariates} or None
    return saved, mi.Bags.from_flat(saved["X"].astype(np.float32), np.bincount(saved["bag"]), **details)


def scans():
    (first, training), (second, new) = load("ct_rsna"), load("ct_cq500")
    model = mi.AtSensitivity(mi.MIStack(), 0.9)
    print(mi.cross_validate(model, training, first["y"], cv=5, repeats=1).table)
    print(mi.evaluate(model.fit(training, first["y"]), new, second["y"]))


def states():
    saved, bags = load("tnbc_mibi")
    table = mi.find_states(bags, saved["y"], saved["instance_type"]).set_index("state")
    shares = pd.crosstab(saved["bag"], saved["instance_type"], normalize="index")
    p_values = stats.mannwhitneyu(shares[saved["y"] == 1], shares[saved["y"] == 0]).pvalue
    print(table.assign(q_of_ranks=pd.Series(stats.false_discovery_control(p_values), shares.columns)).to_string())
    rng = np.random.default_rng(0)
    finds = [mi.find_states(bags, rng.permutation(saved["y"]), saved["instance_type"]).found.any() for _ in range(300)]
    print(f"With shuffled labels, {np.mean(finds):.1%} of 300 runs find anything.")


def labels():
    saved, bags = load("miml_scene")
    print(mi.cross_validate(mi.MIStack(), bags, pd.DataFrame(saved["Y"], columns=saved["labels"]), cv=3, repeats=1))
    saved, bags = load("tcga_lung")
    mutations = pd.DataFrame({name: saved[name] for name in ("tp53_mut", "pik3ca_mut")})
    print(mi.cross_validate(mi.MIStack(), bags, mutations.where(mutations >= 0), cv=3, repeats=1))


warnings.filterwarnings("ignore", "New bags are unlike")
pd.set_option("display.precision", 3)
for part in sys.argv[2:] or ["scans", "states", "labels"]:
    globals()[part]()
