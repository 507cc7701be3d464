"""Write docs/api.md from the docstrings. A test fails while it is out of date."""

import inspect
import re
from enum import EnumType
from itertools import pairwise
from pathlib import Path

import mi_prob as mi

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
SECTIONS = {
    "Data": ("bags", "io"),
    "Probabilistic estimators": ("stack", "prototypes", "estimators", "generative"),
    "Other learners": ("classic",),
    "Evaluation": ("evaluation", "outcomes"),
    "A whole study": ("study",),
    "Saving": ("persistence",),
    "Settings and results of inference": ("inference", "posterior"),
    "Scores, pooling rules, priors and batches": ("models", "batch"),
}


def signature(value):
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(value).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def markdown(value):
    """From the docstring's numpydoc sections."""
    lines, in_example = [], False
    text = re.sub(r"(?m)^Examples\n-+\n", "", inspect.cleandoc(value.__doc__ or ""))
    for previous, line in pairwise(["", *re.sub(r"(?m)^(\w+)\n-+$", r"\1:\n", text).splitlines()]):
        if line.startswith(">>>") != in_example and (not in_example or not line):
            lines.append("```" if in_example else "```pycon")
            in_example = not in_example
        if not in_example and lines and lines[-1].startswith("- `") and line.startswith("    "):
            ends_first_line = previous[0] != " " and lines[-1][-1] not in ".:"
            lines[-1] += "." * ends_first_line + " " + line.strip()
        elif not in_example and (entry := re.fullmatch(r"(\w+(?:, \w+)*) :(.*)|(\w+_(?:, \w+_)+)", line)):
            lines.append(f"- `{entry[1] or entry[3]}`{':' * bool(entry[1])}{entry[2] or ''}")
        else:
            lines.append(line)
    return "\n".join(lines + ["```"] * in_example)


def members(cls):
    """The public methods and properties that this library defines, with the class that defines each."""
    example = cls() if hasattr(cls, "fit") else cls
    for name in dir(cls):
        if not hasattr(example, name) and not (name == "idata_" and hasattr(example, "inference")):
            continue
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        if not name.startswith("_") and owner.__module__.startswith("mi_prob") and not name.endswith("_request"):
            member = getattr(cls, name)
            if inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property):
                yield name, member


def documented_fields(cls):
    source = inspect.getsource(cls)
    found = re.findall(r'(?m)^    ([a-z]\w*): .*\n(?:    """((?s:.*?))""")?', source[: source.find("    def ")])
    return [f"- `{name}`{': ' * bool(text)}{' '.join(text.split())}" for name, text in found]


def entry(name, value, explained):
    if isinstance(value, EnumType):
        return [f"### `{name}`", markdown(value), ", ".join(f"`{member.name}`" for member in value)]
    if not inspect.isclass(value):
        return [f"### `{name}`", f"`{name}{signature(value)}`", markdown(value)]
    is_result = not hasattr(value, "fit") and value.__name__ in (
        "CVResult",
        "CVRegressionResult",
        "Diagnosis",
        "Evaluation",
        "Simulation",
        "Batch",
        "BagStatistics",
    )
    parts = [f"### `{name}`", *[f"`{name}{signature(value)}`"] * (not is_result), markdown(value)]
    if value is mi.Bags or (is_result and not value.__name__.startswith("Ba")):
        parts += ["Attributes:", "\n".join(fields)] if (fields := documented_fields(value)) else []
    own, shared = [], {}
    for method, member in members(value):
        first = explained.setdefault(inspect.unwrap(getattr(member, "__func__", member)), name)
        if first != name:
            shared.setdefault(first, []).append(f"`{method}`")
            continue
        call = method if isinstance(member, property) else method + signature(member)
        text = " ".join(inspect.cleandoc(member.__doc__ or "").partition(">>>")[0].split())
        own.append(f"- `{call}`{': ' * bool(text)}{text}")
    own += [f"- As in `{first}`: {', '.join(names)}" for first, names in shared.items()]
    return parts + (["Methods:", "\n".join(own)] if own else [])


def build():
    public = {name: getattr(mi, name) for name in mi.__all__}
    sections = {
        title: {
            f"mi.{name}": value
            for package in packages
            for name, value in sorted(public.items(), key=lambda item: (not item[0].startswith("MI"), item[0]))
            if not inspect.ismodule(value) and value.__module__.split(".")[1] == package
        }
        for title, packages in SECTIONS.items()
    }
    for name, module in public.items():
        if inspect.ismodule(module):
            sections[f"mi.{name}"] = {
                f"mi.{name}.{each}": getattr(module, each)
                for each in module.__all__
                if getattr(module, each) is not public.get(each)
            }
    parts, explained = ["# API reference", "Built from the docstrings by `tools/api_reference.py`."], {}
    for title, entries in sections.items():
        parts.append(f"## {title}")
        for name, value in entries.items():
            parts += entry(name, value, explained)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
