"""A program written against any release keeps working."""

import json
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import pandas as pd
import pytest

import mi_prob as mi
from tests.releases.snapshot import MODULES, examples, public_names

every_release = pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem
)

# The released defaults that gave a wrong result, with their successors.
CORRECTED = {("compare_loo", "refit", "False"): "True"}


def takes_the_calls_of(now, before):
    """Further arguments must be optional, and come after the positional ones. A required one may get a default."""
    required = {name for name, _, default in before if default is None}
    now = [[name, kind, None if name in required else default] for name, kind, default in now]
    positional = [each for each in before if each[1].startswith("POSITIONAL")]
    further = [each for each in now if each not in before]
    is_optional = all(default is not None or kind.startswith("VAR") for _, kind, default in further)
    return now[: len(positional)] == positional and all(each in now for each in before) and is_optional


@every_release
def test_every_public_name_is_where_it_was_and_takes_the_same_arguments(path):
    """The first record also lists the inner packages' own addresses, which no page showed."""
    before = {name: own for name, own in json.loads(path.read_text()).items() if name.partition(":")[0] in MODULES}
    for name, arguments in before.items():
        for each in arguments:
            each[2] = CORRECTED.get((name.partition(":")[2], each[0], each[2]), each[2])
    now = public_names()
    assert len(before) > 250
    assert [name for name, own in before.items() if name not in now or not takes_the_calls_of(now[name], own)] == []


@pytest.mark.examples
# ArviZ's own use of matplotlib is not under test.
@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning")
@every_release
def test_its_examples_run(path):
    """One that the docs still have, perhaps with more at its end, runs with the docs."""
    now, record = examples(), json.loads(path.read_text())
    before = {name.removeprefix("example "): code for name, code in record.items() if name.startswith("example")}
    assert len(before) > 25
    # A docstring's example sees its module's names.
    names = {
        name: getattr(owner, name) for owner in (mi.datasets, mi.simulate, mi.inference, mi) for name in owner.__all__
    }
    for name, code in before.items():
        if not now.get(name, "").startswith(code):
            exec(compile(code, name, "exec"), names | {"jnp": jnp, "pd": pd})
            plt.close("all")
