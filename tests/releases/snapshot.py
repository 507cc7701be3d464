"""What a release promises: the names that its user docs show, with their arguments, and its documented examples.

`python tests/releases/snapshot.py COMMIT.json`, run at a release, records them. Never rewrite a record.
"""

import doctest
import inspect
import json
import re
import sys
from importlib import import_module
from pathlib import Path

import mi_prob

ROOT = Path(mi_prob.__file__).parents[1]
# The user docs reach every name through one of these.
MODULES = ["mi_prob", *(f"mi_prob.{name}" for name in ("datasets", "inference", "models", "plot", "simulate"))]


def arguments(function):
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in found]


def members(cls):
    """An estimator's methods may depend on its parameters, so those of a default one count."""
    owner = cls() if hasattr(cls, "get_params") else cls
    names = [name for name in dir(cls) if not re.fullmatch(r"_.*|set_\w+_request", name) and hasattr(owner, name)]
    ours = [name for name in names if "mi_prob" in (getattr(getattr(cls, name), "__module__", None) or "")]
    properties = {name: [] for name in names if isinstance(getattr(cls, name), property)}
    return properties | {name: arguments(getattr(cls, name)) for name in ours if inspect.isroutine(getattr(cls, name))}


def public_names():
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            is_plain = inspect.ismodule(value) or (inspect.isclass(value) and issubclass(value, int))
            found[f"{module.__name__}:{name}"] = [] if is_plain else arguments(value)
            if inspect.isclass(value) and not is_plain:
                found |= {f"{module.__name__}:{name}.{member}": own for member, own in members(value).items()}
    return found


def user_pages():
    return [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name != "architecture.md")]


def documented_names():
    words = {word for page in user_pages() for word in re.findall(r"\w+", page.read_text(encoding="utf-8"))}
    return {key: own for key, own in public_names().items() if set(key.partition(":")[2].split(".")) <= words}


def examples():
    found = {}
    for page in user_pages():
        found[page.name] = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    for notebook in sorted(ROOT.glob("notebooks/*.ipynb")):
        cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        found[notebook.name] = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for key in public_names():
        module, _, path = key.partition(":")
        value = import_module(module)
        for part in path.split("."):
            value = getattr(value, part)
        steps = [] if inspect.ismodule(value) else doctest.DocTestParser().get_examples(value.__doc__ or "")
        found[path] = "".join(step.source for step in steps)
    return {name: code for name, code in found.items() if code}


if __name__ == "__main__":
    record = documented_names() | {f"example {name}": code for name, code in examples().items()}
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in record.items())
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
