import json
import zipfile

import pytest

import mi_prob as mi
from tests.persistence.cases import SAVED


def key_paths(node, path=()):
    """Of the dicts in a saved stack, without those inside the members that are estimators."""
    if isinstance(node, dict) and node.get("$") == "dict":
        for key, value in node["items"]:
            yield (*path, key)
            yield from key_paths(value, (*path, key))


def saved_keys(path):
    model = json.loads(zipfile.Path(path, "model.json").read_text())["model"]
    return set(key_paths({"$": "dict", "items": model["fit"].items()}))


@pytest.mark.parametrize("name", ["stack", "stack_of_classes", "stack_regressor"])
def test_a_stack_is_saved_under_the_keys_of_its_release(name, tmp_path):
    released = SAVED / "format2" / f"{name}.miprob"
    mi.save(mi.load(released), tmp_path / "again")
    assert ("described", "viewer", "middle") in saved_keys(released)
    assert saved_keys(tmp_path / "again") >= saved_keys(released)
