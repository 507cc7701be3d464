"""Imports point one way, and what is light stays light."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import mi_prob as mi

PACKAGE = Path(mi.__file__).parent

# A part may import only from the rows below its own.
LAYERS = [
    "__main__",
    "cli",
    "plot persistence",
    "study",
    "evaluation stack",
    "classic generative prototypes",
    "descriptors",
    "estimators simulate",
    "models posterior",
    "inference",
    "outcomes datasets",
    "batch io",
    "bags",
    "_support __init__",
]
LEVELS = {part: level for level, row in enumerate(LAYERS) for part in row.split()}


def imports_in(source):
    """What the code imports from the package, with whether it does so inside a function."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "Imports are absolute."
            for alias in node.names:
                package, *parts = ".".join(filter(None, [getattr(node, "module", None), alias.name])).split(".")
                inner = PACKAGE.joinpath(*parts)
                is_module = isinstance(node, ast.Import) or inner.is_dir() or inner.with_suffix(".py").exists()
                if package == "mi_prob":
                    yield ".".join(parts if is_module else parts[:-1]) or "__init__", node not in tree.body


def imports():
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        if name != "__init__":
            yield from ((name, *found) for found in imports_in(path.read_text(encoding="utf-8")))


@pytest.mark.parametrize(
    "line", ["import mi_prob.plot", "from mi_prob import plot", "from mi_prob.plot import recovery"]
)
def test_every_form_of_import_is_seen_inside_a_function(line):
    assert list(imports_in(f"def draw():\n    {line}")) == [("plot", True)]


def test_imports_point_down():
    upward = {
        (source, target)
        for source, target, _ in imports()
        if (parts := [each.split(".")[0] for each in (source, target)])[0] != parts[1]
        and LEVELS[parts[0]] >= LEVELS[parts[1]]
    }
    assert not upward


def test_the_study_and_the_stack_share_descriptors_and_not_each_others_insides():
    pairs = {(source.split(".")[0], target.split(".")[0]) for source, target, _ in imports()}
    assert pairs >= {("study", "descriptors"), ("stack", "descriptors"), ("prototypes", "descriptors")}
    assert not pairs & {("study", "stack"), ("study", "prototypes"), ("stack", "prototypes")}


def test_one_module_compiles():
    pattern = re.compile(r"jax\.jit\b|make_jaxpr|eval_shape|^ *with jax\.enable_x64", re.MULTILINE)
    assert [path.name for path in PACKAGE.rglob("*.py") if pattern.search(path.read_text("utf-8"))] == ["compiling.py"]


def test_no_modules_import_each_other():
    graph = {}
    for source, target, is_deferred in imports():
        graph.setdefault(source, set()).update([] if is_deferred else [target])
    assert len(list(TopologicalSorter(graph).static_order())) > 50


@pytest.mark.parametrize("job", ["mi.datasets.load_musk1()", "main(['describe', 'musk1'])"])
def test_reading_data_imports_nothing_heavy(job):
    code = f"import sys, mi_prob as mi; from mi_prob.cli import main; {job};"
    code += "print({'jax', 'sklearn', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("set()\n")
