"""The subcommands fit and predict."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._support.cautions import already_checked
from mi_prob._support.checks import check_probability
from mi_prob._support.progress import watched
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags
from mi_prob.bags.coordinates import name_rows
from mi_prob.cli.catalogue import DEFAULT_MODEL, FEWEST_FOR_STACK, can_stack, family_of, make_models
from mi_prob.cli.data import check_new_file, check_new_table, class_named, load_labelled, model_settings
from mi_prob.cli.heatmaps import draw_heatmaps, plan_heatmaps
from mi_prob.cli.like_training import load_like, remember
from mi_prob.cli.output import as_json, write_csv
from mi_prob.estimators.base import BagEstimator
from mi_prob.io.table_writer import write_delimited
from mi_prob.outcomes import fitted_outcome, guessed_outcome

_EXPLAINED_CLASS = "contribution_class"


def fit(options: Namespace) -> str:
    check_new_file(options.output, options)
    bags, y = load_labelled(options, [options.model or ""])
    name = options.model or _default_model(bags, y, options)
    model = make_models([name], options, model_settings(bags, y, options))[name]
    if options.ridge is not None and not any(key.split("__")[-1] == "ridge" for key in model.get_params()):
        raise ValueError(f"The model {name} takes no --ridge.")
    if options.inference != "map":
        if "inference" not in model.get_params():
            raise ValueError(f"The model {name} has no posterior, so it takes no --inference.")
        model.set_params(inference=options.inference)
    model.fit(bags, y)
    model._read_with = remember(bags, options)
    mi.save(model, options.output)
    facts = {"file": options.output, "model": name, "bags": len(bags), "converged": model.converged_}
    facts |= {"pos_label": model.pos_label_} if len(getattr(model, "classes_", ())) == 2 else {}
    if options.json:
        return as_json(facts)
    lines = [f"Fitted {name} to {len(bags):,} bags and wrote {options.output}"]
    lines += [f"Positive class: {facts['pos_label']!r}"] if "pos_label" in facts else []
    return "\n".join(lines + ([repr(model.diagnose())] if options.inference != "map" and model.converged_ else []))


def _default_model(bags: Bags, y: Any, options: Namespace) -> str:
    """The stack has no posterior and no ridge."""
    if family := family_of(options):
        is_plain = options.inference == "map" and options.ridge is None
        return f"{family}_stack" if is_plain and can_stack(len(bags), bags.groups, options) else f"{family}_mean"
    name = DEFAULT_MODEL[guessed_outcome(y).kind]
    return name if options.inference == "map" and len(y) >= FEWEST_FOR_STACK else name.replace("stack", "prototypes")


def predict(options: Namespace) -> str:
    check_probability(options.prob, "--prob")
    for path in filter(None, (options.output, options.instances)):
        check_new_table(path, options)
    if options.output and options.instances and Path(options.output).resolve() == Path(options.instances).resolve():
        raise ValueError("--output and --instances name the same file.")
    whole = mi.load(options.model_file, trusted=options.trusted or ())
    if not hasattr(whole, "predict"):
        raise ValueError(f"{options.model_file} holds a {type(whole).__name__}, which predicts no labels.")
    if (explains := options.instances or options.heatmaps) and not hasattr(
        final_with_bags(whole, None)[0], "predict_instances"
    ):
        raise ValueError(f"{type(whole).__name__} does not score instances; leave out --instances and --heatmaps.")
    if options.times and not hasattr(final_with_bags(whole, None)[0], "predict_survival"):
        raise ValueError(
            f"--times is for a model of survival, and {options.model_file} holds a {type(whole).__name__}."
        )
    bags = load_like(options, whole)
    model, seen = final_with_bags(whole, bags)
    maps, tables, explained = plan_heatmaps(seen, options), {}, pd.DataFrame()
    if isinstance(model, BagEstimator):
        model._dataset(seen)  # It warns of what training lacked, once for all the tables.
    with already_checked() if isinstance(model, BagEstimator) else nullcontext():
        if explains:
            with watched("scoring the instances"):
                label = class_named(options.pos_label, np.asarray(getattr(model, "classes_", [])).tolist())
                explained = _explained(model, seen, label, options.prob)
        if options.instances:
            scores = _of_instances(model, seen, options.prob)
            # The columns that a script may know by their positions come first.
            tables[options.instances] = scores.join(
                explained.filter(regex="^(slide|coord_.|contribution.*|attention)$")
            )
        if fitted_outcome(model).labels_instances:
            tables[options.output] = _of_instances(model, seen, options.prob)
        else:
            of_bags = _of_bags(model, seen, bags.ids, options.prob)
            tables[options.output] = of_bags.assign(**_survival(model, seen, options))
    lines = [write_csv(path, table) for path, table in tables.items() if path]
    lines += _heatmaps(maps, explained, seen)
    return "\n".join(lines) if options.output else write_delimited(tables[None], None, ",").rstrip("\r\n")


def _explained(model: Any, bags: Bags, label: Any, prob: float) -> pd.DataFrame:
    """With several classes, each bag is explained for its predicted one, unless the user has chosen a `label`."""
    if not fitted_outcome(model).is_multiclass:
        return model.explain(bags, label=label, prob=prob)
    labels = model.predict(bags) if label is None else np.full(len(bags), label)
    parts = []
    for each in pd.unique(labels).tolist():
        chosen = np.flatnonzero(labels == each)
        part = model.explain(bags[chosen], label=each, prob=prob)
        parts.append(part.set_axis(bags._rows(chosen)).assign(**{_EXPLAINED_CLASS: each}))
    return pd.concat(parts).sort_index()


def _heatmaps(paths: dict[int, Path], explained: pd.DataFrame, bags: Bags) -> list[str]:
    """Each map names its bag's class."""
    if _EXPLAINED_CLASS not in explained:
        return draw_heatmaps(paths, explained, bags)
    labels, lines = explained[_EXPLAINED_CLASS].to_numpy()[np.cumsum(bags.sizes) - 1], []
    for label in pd.unique(labels).tolist():
        explained.attrs["label"] = label
        own = {position: path for position, path in paths.items() if labels[position] == label}
        lines += [f"{line}, for the class {label!r}" for line in draw_heatmaps(own, explained, bags)]
    return lines


def _has_posterior(model: Any) -> bool:
    return getattr(model, "_posterior", None) is not None


def _writes_intervals(model: Any) -> bool:
    return _has_posterior(model) if hasattr(model, "inference") else hasattr(model, "predict_interval")


def _of_bags(model: Any, bags: Any, ids: np.ndarray, prob: float) -> pd.DataFrame:
    ends = model.predict_interval(bags, prob) if _writes_intervals(model) else None
    return pd.DataFrame({"bag": ids} | fitted_outcome(model).columns.of_bags(model, bags, ends))


def _survival(model: Any, bags: Any, options: Namespace) -> dict[str, np.ndarray]:
    if not options.times:
        return {}
    parts = {"": model.predict_survival(bags, options.times)}
    if _writes_intervals(model):
        parts["_lower"], parts["_upper"] = np.moveaxis(
            model.predict_survival_interval(bags, options.times, options.prob), 2, 0
        )
    return {
        f"survival_{time:.12g}{end}": part[:, k] for k, time in enumerate(options.times) for end, part in parts.items()
    }


def _of_instances(model: Any, bags: Bags, prob: float) -> pd.DataFrame:
    columns = dict(name_rows(bags)[["bag", "instance"]].items())
    if fitted_outcome(model).labels_instances:
        columns["prediction"] = np.concatenate(model.predict(bags))
    scores = np.concatenate(model.predict_instances(bags))
    ends = np.concatenate(model.predict_instance_intervals(bags, prob)) if _has_posterior(model) else None
    return pd.DataFrame(columns | fitted_outcome(model).columns.of_instances(scores, ends))
