"""The labels as columns of numbers, each of which is one question: a class against another, or a trend."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import check_one_per_bag, has_several_per_bag, id_text, stated_order
from mi_prob._support.routing import innermost
from mi_prob._support.times import as_time_table
from mi_prob.bags import Bags
from mi_prob.evaluation.by_label import has_several_labels
from mi_prob.evaluation.experiment import shared_outcome
from mi_prob.outcomes import ClassOutcome, DeclaresOutcome, InstanceClasses, Ordered, Outcome, Survival, guessed_outcome


class Comparison(NamedTuple):
    label: Hashable
    """The class, or None for a trend."""
    bags: np.ndarray
    """The positions of those that take part."""
    values: np.ndarray


def read_labels(model: Any, y: Any, bags: Bags) -> tuple[Outcome, np.ndarray]:
    """As a model reads them. Without one, they are of the kind that they look like."""
    if as_time_table(y) is not None and not isinstance(innermost(model), DeclaresOutcome):
        return Survival().read(y, bags)
    if model is not None:
        return shared_outcome([model]).read(y, bags)
    if has_several_labels(y, bags):
        raise ValueError("Each bag has several labels, but this takes one. Run it for each column of y.")
    if has_several_per_bag(y):
        return InstanceClasses().read(y, bags)
    labels = check_one_per_bag(y, bags, "labels")
    return (Ordered() if len(stated_order(y) or ()) > 2 else guessed_outcome(labels)).read(y, bags)


def class_named(name: Hashable, outcome: Outcome, option: str) -> Hashable:
    if not isinstance(outcome, ClassOutcome) or outcome.labels_instances:
        raise ValueError(f"{option}= names a class of bags, but the labels are {outcome.kind}.")
    for label in outcome.classes.tolist():
        if label == name or id_text(label) == id_text(name):
            return label
    raise ValueError(f"{option}={name!r} is not among the classes {preview(outcome.classes)}.")


def against_a_reference(outcome: Outcome, y: np.ndarray, reference: Hashable) -> tuple[Hashable, list[Comparison]]:
    """The reference, and each other class against it. Other labels, and grades without a reference, give a trend."""
    if reference is None and (not outcome.is_classification or outcome.labels_instances):
        values = outcome.as_numbers(y)[:, 0]
        if not values.std() > 0:
            raise ValueError("All bags have the same label, so there is nothing to test.")
        return None, [Comparison(None, np.arange(len(values)), (values - values.mean()) / values.std())]
    classes: Any = outcome
    if reference is None and classes.n_classes > 2:
        raise ValueError(
            f"Name the class to compare the others with, as reference=, among {preview(classes.classes)}. If the "
            "labels are grades or measurements, pass a model for those, such as model=mi.MIOrdinal()."
        )
    names = classes.labels(np.arange(classes.n_classes)).tolist() if isinstance(outcome, ClassOutcome) else []
    reference = names[0] if reference is None else class_named(reference, outcome, "reference")
    comparisons = []
    for code, name in enumerate(names):
        if name != reference:
            bags = np.flatnonzero((y == code) | (y == names.index(reference)))
            comparisons.append(Comparison(name, bags, 1.0 * (y[bags] == code)))
    return reference, comparisons
