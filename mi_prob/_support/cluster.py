"""Data that every worker of a Dask cluster holds while some jobs run. Only this module needs Dask."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from distributed import WorkerPlugin, get_worker

SHARED: dict[str, Any] = {}


class _Holder(WorkerPlugin):
    """A plugin reaches each worker once, also one that joins later. Dask would thin out copies of scattered data."""

    def __init__(self, name: str, data: Any) -> None:
        self.name, self.data = name, data

    def setup(self, worker: Any) -> None:
        SHARED[self.name] = self.data

    def teardown(self, worker: Any) -> None:
        SHARED.pop(self.name, None)


@contextmanager
def on_every_worker(client: Any, data: Any) -> Iterator[str]:
    """Its key in `SHARED`. It is here too, since on a cluster of one thread joblib runs the jobs in the caller."""
    name = f"mi_prob-{uuid.uuid4().hex}"
    client.register_plugin(_Holder(name, data), name=name)
    SHARED[name] = data
    try:
        yield name
    finally:
        SHARED.pop(name, None)
        client.unregister_worker_plugin(name)


def with_shared(key: str, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(SHARED[key], *arguments)


def is_in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True
