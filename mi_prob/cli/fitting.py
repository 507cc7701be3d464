"""The subcommand fit."""

from argparse import Namespace
from typing import Any

import pandas as pd

import mi_prob as mi
from mi_prob._support.checks import check_probability
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import DEFAULT_MODEL, FEWEST_FOR_STACK, can_stack, family_of, make_models
from mi_prob.cli.data import (
    check_new_file,
    has_several_labels,
    kind_of_labels,
    load_labelled,
    model_settings,
)
from mi_prob.cli.like_training import remember
from mi_prob.cli.output import as_json, as_records, as_table


def fit(options: Namespace) -> str:
    check_new_file(options.output, options)
    bags, y = load_labelled(options, [options.model or ""])
    name = options.model or _default_model(bags, y, options)
    model = model_of(name, bags, y, options)
    model = mi.MultiOutput(model) if has_several_labels(y, options) else model
    model.fit(bags, y)
    model._read_with = remember(bags, options)
    mi.save(model, options.output)
    facts = {"file": options.output, "model": name, "bags": len(bags), "converged": model.converged_}
    lines = [f"Fitted {name} to {len(bags):,} bags and wrote {options.output}"]
    if isinstance(model, mi.MultiOutput):
        rows = [{"bags": y[label].count()} | _decisions(model[label]) for label in model.labels_]
        table = pd.DataFrame(rows, pd.Index(model.labels_, name="label"))
        cells = table.round(4).astype(str).rename(columns={"pos_label": "positive class"})
        return (
            as_json(facts | {"labels": as_records(table)}) if options.json else "\n".join([*lines, "", as_table(cells)])
        )
    facts |= _decisions(model)
    if options.json:
        return as_json(facts)
    lines += [f"Positive class: {facts['pos_label']!r}"] if "pos_label" in facts else []
    if "threshold" in facts:
        lines.append(
            f"Threshold for a sensitivity of {options.sensitivity:g}: a probability of {facts['threshold']:.3g}"
        )
    if options.inference != "map" and model.converged_:
        lines.append(repr(final_with_bags(model, None)[0].diagnose()))
    return "\n".join(lines)


def model_of(name: str, bags: Bags, y: Any, options: Namespace) -> Any:
    """For one label."""
    model = make_models([name], options, model_settings(bags, y, options))[name]
    if options.ridge is not None and not any(key.split("__")[-1] == "ridge" for key in model.get_params()):
        raise ValueError(f"The model {name} takes no --ridge.")
    if getattr(options, "inference", "map") != "map":
        if "inference" not in model.get_params():
            raise ValueError(f"The model {name} has no posterior, so it takes no --inference.")
        model.set_params(inference=options.inference)
    if options.sensitivity is None:
        return model
    return mi.AtSensitivity(model, check_probability(options.sensitivity, "--sensitivity"), random_state=options.seed)


def _decisions(model: Any) -> dict[str, Any]:
    facts = {"pos_label": model.pos_label_} if len(getattr(model, "classes_", ())) == 2 else {}
    return facts | ({"threshold": model.threshold_} if isinstance(model, mi.AtSensitivity) else {})


def _default_model(bags: Bags, y: Any, options: Namespace) -> str:
    """The stack has no posterior and no ridge."""
    if family := family_of(options):
        is_plain = options.inference == "map" and options.ridge is None
        return f"{family}_stack" if is_plain and can_stack(len(bags), bags.groups, options) else f"{family}_mean"
    name = DEFAULT_MODEL[kind_of_labels(bags, y, options)]
    return name if options.inference == "map" and len(y) >= FEWEST_FOR_STACK else name.replace("stack", "prototypes")
