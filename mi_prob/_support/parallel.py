"""Jobs that share one large argument, on whichever joblib backend the user has chosen."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from joblib import cpu_count, parallel_config
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from mi_prob._support.cautions import ONE_AT_A_TIME


@contextmanager
def one_thread() -> Iterator[None]:
    """For BLAS on small matrices. Threads gain little there, and on a busy machine they cost ten times the work."""
    with ONE_AT_A_TIME, threadpool_limits(1):
        yield


def cluster_size() -> int:
    """The number of workers under joblib's Dask backend, and otherwise 0."""
    client = _dask_client()
    return 0 if client is None else max(1, len(client.nthreads()))


def run_jobs(function: Callable[..., Any], shared: Any, jobs: Sequence[tuple[Any, ...]], n_jobs: Any) -> Iterator[Any]:
    """`function(shared, *job)` for each job, in order."""
    if _is_on_dask_worker():
        yield from (function(shared, *job) for job in jobs)
        return
    if (client := _dask_client()) is None:
        calls = (delayed(_sharing_the_gpu)(os.getpid(), function, shared, *job) for job in jobs)
        yield from Parallel(n_jobs, return_as="generator")(calls)
        return
    from mi_prob._support.cluster import on_every_worker

    with on_every_worker(client, shared) as key:
        done = Parallel(n_jobs=-1, batch_size=1)(delayed(_on_worker)(function, key, job) for job in jobs)
    for result, caught in done:
        for message, category in caught:
            warnings.warn(message, category, stacklevel=2)
        yield result


@contextmanager
def in_shares(shared: Any, count: int, most_threads: int, spread: bool) -> Iterator[Callable[..., list[Any]]]:
    """For many rounds over the same `count` items: in threads, or if `spread` on any Dask cluster that is active.

    It gives `run(function, *arguments)`, which returns one result per item. `function(shared, items, *arguments)`
    returns those of a range of items.
    """
    submit: Callable[..., Any]
    with ExitStack() as stack:
        if spread and (client := _dask_client()) is not None:
            from mi_prob._support.cluster import on_every_worker, with_shared

            key, n_shares = stack.enter_context(on_every_worker(client, shared)), sum(client.nthreads().values())
            submit = partial(client.submit, with_shared, key, pure=False)
        else:
            n_shares = min(most_threads, cpu_count())
            threads: Any = stack.enter_context(ThreadPoolExecutor(n_shares))
            submit = partial(threads.submit, _in_thread, shared)
        shares = [range(first, count, max(n_shares, 1)) for first in range(min(max(n_shares, 1), count))]

        def run(function: Callable[..., Any], *arguments: Any) -> list[Any]:
            futures, results = [submit(function, share, *arguments) for share in shares], [None] * count
            for share, future in zip(shares, futures, strict=True):
                results[share.start :: share.step] = future.result()
            return results

        yield run


def _sharing_the_gpu(caller: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """In each worker process, JAX would otherwise take three quarters of a GPU's memory when it starts."""
    if os.getpid() != caller:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return function(*arguments)


def _in_thread(shared: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(shared, *arguments)


def _dask_client() -> Any:
    """None inside a worker's task, such as a fold of scikit-learn's: it would wait for tasks queued behind it."""
    return None if _is_on_dask_worker() else getattr(get_active_backend()[0], "client", None)


def _is_on_dask_worker() -> bool:
    if not hasattr(get_active_backend()[0], "client"):
        return False
    from mi_prob._support.cluster import is_in_task

    return is_in_task()


def _on_worker(function: Callable[..., Any], key: str, job: tuple[Any, ...]) -> tuple[Any, list[tuple[str, type]]]:
    """Warnings travel back with the result. A job inside a job runs in place, as it would otherwise wait for itself."""
    from mi_prob._support.cluster import SHARED

    with ONE_AT_A_TIME, parallel_config(backend="sequential"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        result = function(SHARED[key], *job)
    return result, [(str(each.message), each.category) for each in caught if issubclass(each.category, UserWarning)]
