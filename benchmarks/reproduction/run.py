"""Run every published row and write docs/reproduction.md.

Each result goes to results.jsonl as it comes, and a later run skips what is there. Delete the file after changing a
model. `--data` names a folder with mutagenesis188.arff and mutagenesis42.arff; without it those rows stay open.
"""

import argparse
import json
import time
import warnings
from functools import cache
from pathlib import Path

import pandas as pd
from experiments import EXPERIMENTS
from recipes import DEFAULTS, SINGLES, Recipe, recipe_for
from scipy.io import arff
from sklearn.datasets import load_breast_cancer

import mi_prob as mi
from mi_prob.evaluation.comparison import corrected_t_test

HERE = Path(__file__).parent
RESULTS = HERE / "results.jsonl"
WEKA_EXAMPLES = Path("/usr/share/doc/weka/examples")
# Errors with the empirical cut-point and without, from table 5.1 of Xu (2003).
CUT_POINT_STUDY = {"ionosphere": (10.32, 17.49), "diabetes": (24.57, 24.35), "wdbc": None}


@cache
def load(name):
    """None if the data is not at hand."""
    if name.startswith("musk"):
        return getattr(mi.datasets, f"load_{name}")()
    if name == "wdbc":
        features, y = load_breast_cancer(return_X_y=True)
        return features[:, None], y
    path = (WEKA_EXAMPLES if name in CUT_POINT_STUDY else options.data) / f"{name}.arff"
    if not path.exists():
        return None
    if name not in CUT_POINT_STUDY:
        return mi.read_bags(path)
    table = pd.DataFrame(arff.loadarff(path)[0])
    return table.iloc[:, :-1].to_numpy()[:, None], table.iloc[:, -1].str.decode("ascii")


def measure(recipe, dataset, protocol):
    protocol = f"{recipe.repeats.get(dataset, 10)}x10" if protocol == "10x10" else protocol
    key = " ".join([dataset, protocol, *recipe.model.__repr__(N_CHAR_MAX=10_000).split()])
    done = {row["key"]: row for row in map(json.loads, RESULTS.read_text().splitlines())}
    if key in done or load(dataset) is None:
        return done.get(key)
    folds = {"cv": "loo"} if protocol == "loo" else {"repeats": int(protocol.split("x")[0])}
    began = time.process_time()
    result = mi.cross_validate(recipe.model, *load(dataset), **folds)
    row = {"key": key, "protocol": protocol, "error": 100 * result.error, "sd": 100 * result.error_sd}
    row |= {"seconds": time.process_time() - began, "folds": result.scores.error.tolist()}
    with RESULTS.open("a") as file:
        print(json.dumps(row), file=file)
    print(f"{row['error']:5.1f}  {row['seconds']:4.0f} s  {key}", flush=True)
    return row


def figure(error, sd):
    return f"{error:.1f}" + ("" if pd.isna(sd) else f" ± {sd:.1f}")


def folds_name(protocol):
    return "LOO" if protocol == "loo" else protocol.replace("x", " × ")


def ours(row):
    if row is None:
        return ["not run", "", ""]
    return [figure(row["error"], row["sd"]), folds_name(row["protocol"]), f"{row['seconds']:.0f}"]


def table(header, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def published(source):
    rows = []
    for entry in pd.read_csv(HERE / "published.csv").fillna({"setting": ""}).query("source == @source").itertuples():
        recipe = recipe_for(entry.method, entry.setting)
        row = measure(recipe, entry.dataset, "10x10" if entry.method.startswith("bagged ") else entry.protocol)
        gap = "" if row is None else f"{row['error'] - entry.error_percent:+.1f}"
        gap = f"**{gap}**" if gap and abs(float(gap)) > 3 else gap
        name = ", ".join(filter(None, [entry.method, entry.setting]))
        setting = "the same" if recipe.setting == entry.setting else recipe.setting
        theirs = figure(entry.error_percent, entry.sd)
        rows.append([name, entry.dataset, theirs, ours(row)[0], gap, setting, *ours(row)[1:]])
    return table(["Published method", "Data", "Published", "Ours", "Gap", "Our setting", "Folds", "CPU s"], rows)


def bagging():
    rows = []
    for name, model in SINGLES.items():
        for dataset in ("musk1", "musk2"):
            recipe = recipe_for(f"bagged {name}", "5 members")
            if recipe.repeats.get(dataset) == 1:
                continue
            single, bagged = (measure(each, dataset, "10x10") for each in (recipe._replace(model=model), recipe))
            differences = pd.Series(bagged["folds"]) - single["folds"]
            p_value = corrected_t_test(differences.to_numpy(), 1 / 9)
            change = bagged["error"] - single["error"]
            rows.append([name, dataset, f"{change:+.1f}", f"{p_value:.2f}", folds_name(bagged["protocol"])])
    return table(["Learner", "Data", "Change in error from bagging", "p", "Folds"], rows)


def defaults():
    rows = [
        [f"`{name}()`", dataset, *ours(measure(recipe, dataset, "10x10"))]
        for name, recipe in DEFAULTS.items()
        for dataset in ("musk1", "musk2")
    ]
    return table(["Estimator", "Data", "Error", "Folds", "CPU s"], rows)


def cut_point():
    rows = []
    for dataset, theirs in CUT_POINT_STUDY.items():
        found = [measure(Recipe("", mi.BagNaiveBayes(point)), dataset, "10x10") for point in ("empirical", 0.0)]
        notes = [f" ({error:.1f})" for error in theirs] if theirs else ["", ""]
        rows.append([dataset, *(ours(row)[0] + note for row, note in zip(found, notes, strict=True))])
    return table(["Data", "Empirical cut-point", "Cut-point 0"], rows)


def experiments():
    rows = [[recipe.setting, dataset, *ours(measure(recipe, dataset, folds))] for recipe, dataset, folds in EXPERIMENTS]
    return table(["Experiment", "Data", "Error", "Folds", "CPU s"], rows)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, default=HERE)
options = parser.parse_args()
RESULTS.touch()
# Binning warns of the features that a fold leaves constant.
warnings.filterwarnings("ignore", module="sklearn.preprocessing")
tables = {"defaults": defaults(), "xu": published("Xu 2003"), "cut_point": cut_point()}
tables |= {"zhou": published("Zhou and Zhang 2003"), "bagging": bagging(), "experiments": experiments()}
page = (HERE / "page.md").read_text(encoding="utf-8").format(**tables)
(HERE.parents[1] / "docs" / "reproduction.md").write_text(page, encoding="utf-8")
