"""scikit-learn's own objects, through skops, which is imported only for them."""

import copy
import io
import json
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from mi_prob.persistence.known_learners import KNOWN

Node = dict[str, Any]

# skops trusts a name in any role, and most of its loaders call what they name. These only look it up.
_REFERRING = {"FunctionNode", "TypeNode"}
# These fill an object with data, and hand its constructor nothing that it could call.
_FILLING = {"DTypeNode", "MaskedArrayNode", "ObjectNode", "TreeNode"}


class NeedsUserError(ValueError):
    """The file is sound, but opening it takes something from the user."""


def dump_learners(learners: list[Any]) -> bytes:
    import skops.io

    data = skops.io.dumps(_without_cycles(learners))
    unknown = [name for name in skops.io.get_untrusted_types(data=data) if name not in KNOWN]
    if ours := [name for name in unknown if name.startswith("mi_prob.")]:
        raise ValueError(f"{ours[0].split('.')[-1]} is inside an estimator that a saved model cannot hold. Use pickle.")
    if nameless := [name for name in unknown if _find(name) is None]:
        raise ValueError(f"The model uses {nameless[0]}, which no file can refer to. Define it at the top of a module.")
    if unknown:
        warnings.warn(f"Loading this model will need trusted={unknown!r}.", stacklevel=3)
    return data


def _without_cycles(learners: list[Any]) -> list[Any]:
    """What set_fit_request records refers back to its estimator, though only for a name in messages."""
    parts: dict[int, Any] = {}
    copies = copy.deepcopy(learners, parts)
    for part in parts.values():
        is_request = type(part).__module__ == "sklearn.utils._metadata_requests"
        if is_request and not isinstance(getattr(part, "owner", ""), str):
            part.owner = type(part.owner).__name__
    return copies


def load_learners(data: bytes, trusted: Sequence[str]) -> list[Any]:
    import skops.io

    trusted = [trusted] if isinstance(trusted, str) else trusted
    names = skops.io.get_untrusted_types(data=data)
    if unknown := [name for name in names if name not in trusted and name not in KNOWN]:
        raise NeedsUserError(f"It uses code that is not known to be safe. If you trust that, pass trusted={unknown!r}.")
    if absent := [name for name in names if _find(name) is None]:
        raise NeedsUserError(f"It uses {absent[0]}, which is not defined here.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        nodes = list(_nodes(json.loads(archive.read("schema.json"))))
    functions = {name for name in names if not isinstance(_find(name), type)}
    own_classes = set(trusted) - functions
    _refuse_calls(nodes, functions, set(names) - functions - own_classes)
    _refuse_calls_for_keys(nodes, set(names) - own_classes)
    return skops.io.loads(data, trusted=names)


def _refuse_calls(nodes: list[Node], functions: set[str], known_classes: set[str]) -> None:
    for node in nodes:
        name, loader = _name(node), node["__loader__"]
        if (name in functions and loader not in _REFERRING) or (
            name in known_classes and loader not in _REFERRING | _FILLING
        ):
            raise ValueError(f"Loading it would call {name}.")


def _refuse_calls_for_keys(nodes: list[Node], not_to_call: set[str]) -> None:
    """skops makes a dict's keys by calling their types. Any node may stand for another that has its id."""
    by_id = defaultdict(list)
    for node in nodes:
        if node.get("__id__"):
            by_id[node["__id__"]].append(node)

    def meanings(node: Node, loader: str) -> list[Node]:
        found = by_id.get(node.get("__id__"), [node])
        for each in found:
            if each["__loader__"] != loader or _name(each) in not_to_call:
                raise ValueError(f"Loading it would call {_name(each)}.")
        return found

    for node in nodes:
        if node["__loader__"] == "DictNode":
            for types in meanings(node["key_types"], "ListNode"):
                for key_type in types["content"]:
                    meanings(key_type, "TypeNode")


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict) and isinstance(tree.get("__loader__"), str):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(branch)


def _name(node: Node) -> str:
    return f"{node['__module__']}.{node['__class__']}"


def _find(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute, None)
