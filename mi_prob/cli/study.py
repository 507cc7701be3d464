"""The subcommands test and find."""

from argparse import Namespace
from typing import Any

import mi_prob as mi
from mi_prob._support.checks import check_count, check_probability, preview
from mi_prob.bags import Bags
from mi_prob.cli.catalogue import DEFAULT_MODEL, can_stack, family_of, make_models
from mi_prob.cli.data import check_new_table, load_labelled, model_settings
from mi_prob.cli.heatmaps import draw_heatmaps, plan_heatmaps
from mi_prob.cli.output import as_json, as_records, write_csv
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
    maps = plan_heatmaps(bags, options)
    table = mi.find_instances(model, bags, y, options.fdr, cv=options.cv, random_state=options.seed)
    written = [write_csv(options.output, table), *draw_heatmaps(maps, table, bags)]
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


def _study(options: Namespace) -> tuple[str, Any, Bags, Any]:
    """The model's name, the model and the data. Attention serves where there is no stack, since it finds the rare."""
    (bags, y), family = load_labelled(options, [options.model or ""]), family_of(options)
    if family:
        is_stacked = can_stack(len(bags), bags.groups, options) and options.ridge is None
        name = options.model or f"{family}_{'stack' if is_stacked else 'attention'}"
    else:
        name = options.model or DEFAULT_MODEL[guessed_outcome(y).kind]
    settings = model_settings(bags, y, options)
    if settings["group_effects"] and not (options.model or family) and bags.covariates is not None:
        # The stack has no group effects, and takes the sites as nominal covariates.
        bags.covariates = bags.covariates.astype(dict.fromkeys(settings["group_effects"], "category"))
        settings["group_effects"] = None
    return name, make_models([name], options, settings)[name], bags, y
