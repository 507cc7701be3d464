"""JAX's threads do not survive a fork, so a child that used them would hang."""

import os
import sys

_inherited_backends: list[str] = []


def _note_the_backends() -> None:
    # JAX has no public way to ask whether it has started.
    _inherited_backends.extend(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def refuse_after_fork() -> None:
    if _inherited_backends:
        raise RuntimeError(
            "This process was forked from one that had already used JAX, whose threads do not survive a fork. Start "
            "processes by spawn, as multiprocessing.get_context('spawn') does, or use joblib."
        )


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_the_backends)
