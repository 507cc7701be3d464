"""The subcommands test, find and states."""

from argparse import Namespace
from typing import Any

import numpy as np

import mi_prob as mi
from mi_prob._support.checks import check_count, check_probability, preview
from mi_prob.bags import Bags
from mi_prob.bags.coordinates import name_rows
from mi_prob.batch.encoding import group_terms
from mi_prob.cli.catalogue import DEFAULT_MODEL, can_stack, family_of, make_models
from mi_prob.cli.data import (
    check_new_figure,
    check_new_table,
    class_named,
    has_several_labels,
    load_labelled,
    model_settings,
)
from mi_prob.cli.maps import Maps
from mi_prob.cli.output import as_json, as_records, as_table, write_csv, write_figure
from mi_prob.io.anndata import is_anndata, read_column
from mi_prob.io.paths import as_path
from mi_prob.outcomes import guessed_outcome


def test(options: Namespace) -> str:
    count = check_count(options.permutations, "--permutations")
    _, model, bags, y = _study(options)
    found = mi.association_test(model, bags, y, n_permutations=count, random_state=options.seed)
    if options.json:
        facts = {"data": options.data, "p_value": found.p_value, "effect_size": found.effect_size}
        facts |= {"bags": found.n_bags, "groups": found.n_groups, "covariates": found.covariates}
        return as_json(facts | {"permutations": count, "descriptions": as_records(found.descriptions)})
    groups = f" in {found.n_groups:,} groups" * (found.n_groups < found.n_bags)
    given = f"given {preview(found.covariates)}" if found.covariates else "no covariates"
    lines = [f"{options.data}: {found.n_bags:,} bags{groups}, {given}"]
    lines += [f"p = {found.p_value:.2g} from {count:,} permutations"]
    return "\n".join([*lines, f"Effect size: a partial correlation of {found.effect_size:.2f} in held-out bags"])


def find(options: Namespace) -> str:
    check_probability(options.fdr, "--fdr")
    check_new_table(options.output, options)
    name, model, bags, y = _study(options)
    maps = Maps.plan(bags, options)
    settings = {"cv": options.cv, "random_state": options.seed}
    if options.reference is not None:
        settings |= {"reference": options.reference, "label": options.pos_label}
    table = mi.find_instances(model, bags, y, options.fdr, **settings)
    was_searched = table.contribution.notna().to_numpy()[bags._offsets[:-1]]
    written = [write_csv(options.output, table), *maps.among(was_searched).write(table, bags)]
    count, n_bags, p_value = int(table.found.sum()), table.bag[table.found].nunique(), table.attrs["p_value"]
    if options.json:
        facts = {"file": options.output, "model": name, "instances": len(table), "found": count}
        return as_json(facts | {"bags_with_found": n_bags} | table.attrs)
    marked = f" that mark class {table.attrs['label']!r}" if "label" in table.attrs else ""
    lines = [f"{options.data}: {len(bags):,} bags, model {name}", f"Association: p = {p_value:.2g}"]
    lines += [f"Found {count:,} instances{marked} in {n_bags:,} bags, at a false discovery rate of {options.fdr:g}"]
    if left_out := table.attrs["bags_without_controls"]:
        lines += [f"Not searched, as no negative bag has covariates like theirs: {preview(left_out)}"]
    return "\n".join([*lines, *written])


def states(options: Namespace) -> str:
    check_probability(options.fdr, "--fdr")
    for path in filter(None, (options.output, options.instances)):
        check_new_table(path, options)
    if options.output and options.instances and as_path(options.output) == as_path(options.instances):
        raise ValueError("FILE and --instances name the same file.")
    if options.plot:
        check_new_figure(options.plot, options)
    given = options.states or options.clusters
    if options.states and is_anndata(as_path(options.data)):
        given = read_column(as_path(options.data), options.states)
    elif options.states:
        options.nominal = [*(options.nominal or []), options.states]
    _, model, bags, y = _study(options)
    settings = {"fdr": options.fdr, "model": model, "random_state": options.seed}
    table, of_instances = mi.find_states(bags, y, given, _reference(options, y), return_states=True, **settings)
    written = [write_csv(options.output, table)] if options.output else []
    if options.instances:
        written.append(write_csv(options.instances, name_rows(bags).assign(state=of_instances.array)))
    if options.plot:
        size = (9.0, 1.5 + 0.3 * min(25, table.state.nunique()))
        written.append(write_figure(options.plot, [lambda ax: mi.plot.states(table, ax)], size))
    if options.json:
        return as_json({"data": options.data, "states": as_records(table.set_index("state"))} | table.attrs)
    facts = table.attrs
    scale = f"against {facts['reference']!r}" if "reference" in facts else f"per sd of the {facts['trend']}"
    formats = {"class": "{}", "log_fold_change": "{:+.2f}", "lower": "{:+.2f}", "upper": "{:+.2f}", "q_value": "{:.2g}"}
    cells = table.set_index("state").filter([*formats, "markers"])
    cells = cells.apply(lambda column: column.map(formats.get(column.name, "{}").format))
    lines = [f"{options.data}: {len(bags):,} bags, log2 fold changes {scale}, with 95% intervals", "", as_table(cells)]
    lines += ["", f"{table.found.sum():,} of {len(table):,} differ at a false discovery rate of {options.fdr:g}"]
    return "\n".join([*lines, *written])


def _reference(options: Namespace, y: Any) -> Any:
    """Of two classes, naming the positive one names the other."""
    if options.reference is not None or options.pos_label is None or options.event:
        return options.reference
    classes = np.unique(y).tolist()
    others = [label for label in classes if label != class_named(options.pos_label, classes)]
    if len(others) != 1:
        raise ValueError(f"Name the class to compare the others with, as --reference, among {preview(classes)}.")
    return others[0]


def _study(options: Namespace) -> tuple[str, Any, Bags, Any]:
    """The model's name, the model and the data. Attention serves where there is no stack, since it finds the rare."""
    (bags, y), family = load_labelled(options, [options.model or ""]), family_of(options)
    if has_several_labels(y, options):
        raise ValueError(f"{options.command} takes one --label. Run it for each.")
    if family:
        is_stacked = can_stack(len(bags), bags.groups, options) and options.ridge is None
        name = options.model or f"{family}_{'stack' if is_stacked else 'attention'}"
    else:
        name = options.model or DEFAULT_MODEL[guessed_outcome(y).kind]
    settings = model_settings(bags, y, options)
    if settings["group_effects"] and not (options.model or family) and bags.covariates is not None:
        # The stack has no group effects, and takes the sites as nominal covariates.
        bags.covariates = bags.covariates.astype(
            dict.fromkeys(group_terms(settings["group_effects"], bags).values(), "category")
        )
        settings["group_effects"] = None
    return name, make_models([name], options, settings)[name], bags, y
