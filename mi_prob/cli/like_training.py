"""Read new bags the way that a saved model's training bags were read."""

from argparse import Namespace
from functools import partial
from itertools import chain
from typing import Any

import mi_prob as mi
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags
from mi_prob.bags.row_numbers import ROW_NAMES
from mi_prob.batch import Encoding
from mi_prob.cli.data import load, names_a_path
from mi_prob.evaluation.wrapping import Wrapper
from mi_prob.io.anndata import is_anndata
from mi_prob.io.columns.roles import USUAL_NAMES, as_written_by_us, find_columns, is_survival, names_patients
from mi_prob.io.folders import holds_anndata
from mi_prob.io.paths import as_path

_OF_SURVIVAL = ("event", "censored", "event_value")


def remember(bags: Bags, options: Namespace) -> dict[str, Any]:
    """What `load_like` needs beside the model's own features and covariates. The keys are part of the saved format."""
    known = {"dataset": options.dataset, "matrix": options.features, "no_header": options.no_header}
    roles = (
        "bag",
        "label",
        "event",
        "instance_id",
        "covariates",
        "features",
        "nominal",
        "columns",
        "slide",
        "further_labels",
    )
    known |= {role: getattr(bags._roles, role) for role in roles if bags._roles}
    known["labelled_by"] = {name: getattr(options, name) for name in ("label", "groups", *_OF_SURVIVAL)}
    return known | {"coordinates": list(getattr(bags._roles, "coordinates", ())) or options.coordinates}


def load_like(options: Namespace, model: Any, labelled: bool = False) -> tuple[Bags, Any]:
    """Flags come first, and then the roles that the columns had in training. Labels and groups are read if asked."""
    if not names_a_path(options.data):
        return load(options)
    before, first = getattr(model, "_read_with", {}), _first_step(model)
    encoding = getattr(first, "_encoding", None)
    covariates = _covariates_read_by(first, before) if encoding else []
    roles: dict[str, Any] = {"covariates": options.covariates or covariates or None}
    if labelled:
        _label_as_before(options, before)
        options.instance_labels |= isinstance(final_with_bags(model, None)[0], mi.SemiMILogistic)
    else:
        options.event = options.censored = options.event_value = None
        roles |= {"label": [], "groups": []}
    levels = [
        name for name in covariates if encoding and name in (*encoding.covariates.levels, *encoding.group_columns)
    ]
    if as_path(options.data).is_dir() and not is_anndata(as_path(options.data)):
        options.nominal = options.nominal or levels
        options.features = options.features or (before.get("matrix") if holds_anndata(as_path(options.data)) else None)
        options.dataset = options.dataset or before.get("dataset")
        options.no_header |= bool(before.get("no_header") and not before.get("features"))
        # Where a bag had several slides, only the table says which belong together.
        slide = options.slide or (before.get("slide") if not before.get("features") else None)
        bag = options.bag or (before.get("bag") if covariates or options.labels or slide else None)
        return load(options, bag=bag, slide=slide, **roles)
    if is_anndata(as_path(options.data)):
        options.features = options.features or before.get("matrix")
        same = {role: getattr(options, role) or before.get(role) for role in ("bag", "slide", "coordinates")}
        adjust = partial(_with_known_numbers, encoding)
        return load(options, adjust=adjust, nominal=options.nominal or levels, **same, **roles)
    if before.get("no_header") and not options.bag:
        options.no_header, options.bag = True, str(before["bag"])
        adjust = partial(_by_position, before)
    else:
        adjust = partial(_by_name, before, encoding, covariates)
    adjust = partial(_keeping_labels, adjust) if labelled else adjust
    if options.labels:
        return load(options, adjust=adjust, bag=options.bag or before.get("bag"), **roles)
    if options.bag or not isinstance(before.get("bag"), str) or {".arff", ".mat"} & _endings(options.data):
        return load(options, adjust=adjust)
    # Any of these names shows the reader the sheet and the header, and `adjust` then chooses among them.
    sought = [before["bag"], *USUAL_NAMES["bag"]]
    return load(options, adjust=lambda names, given: adjust(names, given | {"bag": None}), bag=sought)


def _label_as_before(options: Namespace, before: dict[str, Any]) -> None:
    """Groups that were named in training stay groups, or the intervals would be too narrow without notice."""
    flags = before.get("labelled_by", {})
    options.label = options.label or flags.get("label")
    if options.event is None:
        for name in _OF_SURVIVAL:
            setattr(options, name, flags.get(name))
    options.groups = flags.get("groups") or None if options.groups is None else options.groups


def _keeping_labels(adjust: Any, names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
    """What `adjust` would drop as of no use to a prediction."""
    roles = adjust(names, given)
    usual = ("time",) if is_survival(given) else USUAL_NAMES["label"]
    kept = [
        name for role in ("label", "event", "censored", "groups") for name in find_columns(names, given[role], role)
    ]
    kept += [name for name in names if (given["label"] is None and str(name).lower() in usual) or names_patients(name)]
    drop = [name for name in roles["drop"] if name not in kept or name in find_columns(names, given["drop"], "drop")]
    return roles | {"label": given["label"], "groups": given["groups"], "drop": drop}


def _endings(path: str) -> set[str]:
    return set(as_path(path.lower()).suffixes)


def _first_step(model: Any) -> Any:
    if isinstance(model, Wrapper):
        return _first_step(model._fitted[0])
    if hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        return _first_step(model[0] if hasattr(model, "steps") else model.best_estimator_)
    return model


def _covariates_read_by(model: Any, before: dict[str, Any]) -> list[str]:
    """An exposure of "size" is the bag's own, unless training had a covariate of that name."""
    encoding, reserved = model._encoding, getattr(getattr(model, "_outcome", None), "reserved", ())
    reserved = [name for name in reserved if name != "size" or name in before.get("covariates", ())]
    return [*encoding.covariates.names, *encoding.group_columns, *encoding.per_bag, *reserved]


def _with_known_numbers(encoding: Encoding | None, names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
    """In a few new bags, numbers may look like levels or row numbers."""
    schemas = (encoding.features, encoding.covariates) if encoding else ()
    return given | {"known_numbers": {name for each in schemas for name in each.names if name not in each.levels}}


def _by_name(
    before: dict[str, Any], encoding: Encoding | None, covariates: list[str], names: list[Any], given: dict[str, Any]
) -> dict[str, Any]:
    named_roles = ("bag", "instance_id", "covariates", "nominal", "drop", "coordinates", "slide")
    roles = {role: find_columns(names, given[role], role) for role in named_roles}
    needed = [*encoding.features.names, *covariates] if encoding else []
    named = [name for role in roles.values() for name in role]
    free = [name for name in names if name not in named and str(name) not in needed]
    for role in ("bag", "instance_id"):
        usual = [name for name in free if str(name).lower() in USUAL_NAMES[role]]
        roles[role] = roles[role] or [name for name in free if name == before.get(role)] or usual[:1]
    for role, known in (("coordinates", before.get("coordinates")), ("slide", [before.get("slide")])):
        usual = as_written_by_us(names).get(role, [])
        roles[role] = roles[role] or [name for name in known or () if name in free] or [n for n in usual if n in free]
    if encoding:
        levels = {*encoding.features.levels, *encoding.covariates.levels, *encoding.group_columns}
        roles["covariates"] = roles["covariates"] or [name for name in names if str(name) in covariates]
        roles["nominal"] = roles["nominal"] or [name for name in names if str(name) in levels]
    taken = (*roles["bag"], *roles["instance_id"], *roles["covariates"], *roles["coordinates"], *roles["slide"])
    roles["groups"] = [name for name in as_written_by_us(names).get("groups", []) if name not in taken]
    # A first column without a name is left to the reader, which takes the instances' ids from it.
    taken += (*roles["groups"], *[0] * (names[0] == 0 and before.get("instance_id") == ROW_NAMES))
    spare = [name for name in names if str(name) not in needed and name not in taken]
    if not (encoding and encoding.features.named):
        # Without names to go by, every column is a feature unless it is known to be something else.
        labels = [*find_columns(names, given["label"], "label"), before.get("label"), before.get("event")]
        labels += before.get("further_labels", ())
        spare = [name for name in spare if name in labels or str(name).lower() in USUAL_NAMES["label"]]
    return _with_known_numbers(encoding, names, given | roles | {"label": [], "drop": [*roles["drop"], *spare]})


def _by_position(before: dict[str, Any], names: list[Any], given: dict[str, Any]) -> dict[str, Any]:
    """A file without a header has the training file's columns, with or without the label's."""
    labels = (
        ()
        if len(names) == len(before["columns"])
        else (before["label"], *before.get("further_labels", ()), before.get("event"))
    )
    kept = [name for name in before["columns"] if name not in labels]
    if len(kept) != len(names):
        raise ValueError(
            f"It has {len(names)} columns, but the training file had {len(before['columns'])}, label included."
        )
    roles = {role: [kept.index(name) for name in before[role]] for role in ("covariates", "nominal") if not given[role]}
    roles |= {role: [kept.index(before[role])] for role in ("bag", "instance_id") if before[role] is not None}
    places = {"coordinates": before.get("coordinates") or [], "slide": [before.get("slide")]}
    roles |= {role: [kept.index(name) for name in own if name is not None] for role, own in places.items()}
    used = [before["bag"], before["instance_id"], *before["covariates"], *before["features"], *chain(*places.values())]
    return given | roles | {"label": [], "drop": [k for k, name in enumerate(kept) if name not in used]}
