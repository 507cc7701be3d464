"""The subcommand predict."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mi_prob as mi
from mi_prob._support.cautions import already_checked
from mi_prob._support.checks import check_probability, preview
from mi_prob._support.progress import watched
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags
from mi_prob.bags.coordinates import name_rows
from mi_prob.cli.data import (
    check_new_table,
    class_named,
)
from mi_prob.cli.like_training import load_like
from mi_prob.cli.maps import Maps
from mi_prob.cli.output import write_csv
from mi_prob.estimators.base import BagEstimator
from mi_prob.io.table_writer import write_delimited
from mi_prob.outcomes import fitted_outcome

_EXPLAINED_CLASS = "contribution_class"


def predict(options: Namespace) -> str:
    check_probability(options.prob, "--prob")
    for path in filter(None, (options.output, options.instances)):
        check_new_table(path, options)
    if options.output and options.instances and Path(options.output).resolve() == Path(options.instances).resolve():
        raise ValueError("--output and --instances name the same file.")
    whole = mi.load(options.model_file, trusted=options.trusted or ())
    if not hasattr(whole, "predict"):
        raise ValueError(f"{options.model_file} holds a {type(whole).__name__}, which predicts no labels.")
    models = _by_label(whole, options)
    explains = options.instances or options.heatmaps or options.regions
    if explains and len(models) > 1:
        raise ValueError(f"Instances are scored for one label. Choose it with --label, among {preview(models)}.")
    first = next(iter(models.values()))
    final = final_with_bags(first, None)[0]
    if explains and not hasattr(final, "predict_instances"):
        raise ValueError(f"{type(first).__name__} does not score instances; leave out --instances and any maps.")
    if options.times and not hasattr(final, "predict_survival"):
        raise ValueError(
            f"--times is for a model of survival, and {options.model_file} holds a {type(first).__name__}."
        )
    bags = load_like(options, whole)[0]
    model, seen = final_with_bags(first, bags)
    maps, tables, explained = Maps.plan(seen, options), {}, pd.DataFrame()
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
            parts = [_of_bags(own, bags, options).add_prefix(prefix) for prefix, own in _prefixed(models)]
            tables[options.output] = pd.concat([pd.DataFrame({"bag": bags.ids}), *parts], axis=1)
    lines = [write_csv(path, table) for path, table in tables.items() if path]
    lines += _maps(maps, explained, seen)
    return "\n".join(lines) if options.output else write_delimited(tables[None], None, ",").rstrip("\r\n")


def _by_label(whole: Any, options: Namespace) -> dict[Any, Any]:
    """The models that are asked for. That of a single label has no name."""
    if not isinstance(whole, mi.MultiOutput):
        return {None: whole}
    names = [class_named(typed, whole.labels_) for typed in options.label] if options.label else whole.labels_
    if unknown := [name for name in names if name not in whole.labels_]:
        raise ValueError(f"The model has no label {preview(unknown)}; it has {preview(whole.labels_)}.")
    return {name: whole[name] for name in names}


def _prefixed(models: dict[Any, Any]) -> list[tuple[str, Any]]:
    return [("" if name is None else f"{name}_", model) for name, model in models.items()]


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


def _maps(maps: Maps, explained: pd.DataFrame, bags: Bags) -> list[str]:
    """Each map names its bag's class."""
    if _EXPLAINED_CLASS not in explained:
        return maps.write(explained, bags)
    labels, lines = explained[_EXPLAINED_CLASS].to_numpy()[np.cumsum(bags.sizes) - 1], []
    for label in pd.unique(labels).tolist():
        explained.attrs["label"] = label
        lines += [f"{line}, for the class {label!r}" for line in maps.among(labels == label).write(explained, bags)]
    return lines


def _has_posterior(model: Any) -> bool:
    return getattr(model, "_posterior", None) is not None


def _writes_intervals(model: Any) -> bool:
    return _has_posterior(model) if hasattr(model, "inference") else hasattr(model, "predict_interval")


def _of_bags(whole: Any, bags: Bags, options: Namespace) -> pd.DataFrame:
    model, seen = final_with_bags(whole, bags)
    ends = model.predict_interval(seen, options.prob) if _writes_intervals(model) else None
    columns = fitted_outcome(model).columns.of_bags(model, seen, ends)
    if model is not whole and "prediction" in columns:
        columns["prediction"] = whole.predict(bags)  # It may have a threshold of its own.
    return pd.DataFrame(columns | _survival(model, seen, options))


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
