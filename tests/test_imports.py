"""Imports point one way, and what is light stays light."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import mi_prob as mi

PACKAGE = Path(mi.__file__).parent

# A part may import only from the rows below its own.
LAYERS = [
    "__main__",
    "cli",
    "plot persistence",
    "evaluation",
    "classic prototypes",
    "estimators simulate",
    "models posterior",
    "inference",
    "minibatches statistics datasets",
    "preparation io",
    "batch encoding splits",
    "bags",
    "_stacking stored",
    "_checks _columns _html _parallel _routing moments progress __init__",
    "_cluster",
]
LEVELS = {part: level for level, row in enumerate(LAYERS) for part in row.split()}


def imports():
    """Each module's imports from the package, with whether they are made inside a function."""
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        tree = ast.parse(path.read_text(encoding="utf-8"))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("mi_prob") and name != "__init__":
                base = node.module.split(".")[1:]
                for alias in node.names:
                    inner = PACKAGE.joinpath(*base, alias.name)
                    is_module = inner.is_dir() or inner.with_suffix(".py").exists()
                    yield name, ".".join(base + [alias.name] * is_module) or "__init__", node not in tree.body


def test_imports_point_down():
    upward = {
        (source, target)
        for source, target, _ in imports()
        if (parts := [each.split(".")[0] for each in (source, target)])[0] != parts[1]
        and LEVELS[parts[0]] >= LEVELS[parts[1]]
    }
    # `Batch.from_bags` is a convenience that calls what builds on it.
    assert upward == {("batch", "preparation")}


def test_no_modules_import_each_other():
    graph = {}
    for source, target, is_deferred in imports():
        graph.setdefault(source, set()).update([] if is_deferred else [target])
    assert len(list(TopologicalSorter(graph).static_order())) > 50


def test_reading_data_imports_nothing_heavy():
    code = "import sys, mi_prob as mi; mi.datasets.load_musk1();"
    code += "print({'jax', 'sklearn', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
