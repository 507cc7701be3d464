"""A pass over large data: each block is read once, and serves every problem that is in play."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from mi_prob._support.memory import hand_back_freed
from mi_prob._support.parallel import in_shares
from mi_prob.batch import Dataset, Fold, Layout, Scaling
from mi_prob.batch.batch import TOTAL_WEIGHT
from mi_prob.batch.blocks import Block, Values
from mi_prob.batch.columns import Window
from mi_prob.inference.calls import Call, PerProblem
from mi_prob.inference.compiling import has_room_on_device, on_device
from mi_prob.inference.problem import Problem

_MOST_THREADS, _MOST_BYTES_IN_READING = 4, 2**30


@dataclass(frozen=True)
class Passes:
    """A model's calls on the blocks of a data set. The mean of their log densities is that of the whole."""

    problem: Problem
    data: Dataset
    folds: Fold
    """With a leading axis."""
    y: np.ndarray | None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def call(self) -> Call:
        """That of the first block without its features, for all that depends only on the model's shapes and priors."""
        return self._calls[0]

    @property
    def n_rows(self) -> int:
        """Of a usual block."""
        return min(block.shape[1] for block in self.data.blocks.plan)

    @contextmanager
    def running(self) -> Iterator[Callable[..., list[Any]]]:
        """Gives `run(function, *arguments)`, which returns `function(call, *arguments)` for each block.

        The function must wait for its results, as its call's features may be overwritten next.
        """
        blocks = self.data.blocks
        largest = max(block.shape[1] for block in blocks.plan) * blocks.origin.nbytes
        threads = int(np.clip(_MOST_BYTES_IN_READING // largest, 1, _MOST_THREADS))
        self._calls, self._kept  # noqa: B018  Before any thread asks for them.
        with in_shares(self, len(blocks.plan), threads, spread=blocks.on_disk) as run:
            yield lambda function, *arguments: run(Passes._of_share, function, *arguments)
        hand_back_freed()
        if blocks.on_disk:
            blocks.features.check_unchanged()

    def _of_share(self, positions: range, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        values = self.data.blocks.read(positions) if self._kept is None else (self._kept[k] for k in positions)
        return [function(_with(self._calls[k], own), *arguments) for k, own in zip(positions, values, strict=True)]

    @cached_property
    def _kept(self) -> list[Values] | None:
        """Blocks that the device cannot hold together are handed over anew in each pass."""
        kept = self.data.blocks.kept
        return on_device(kept) if has_room_on_device(kept) else kept

    @cached_property
    def _calls(self) -> list[Call]:
        blocks, folds = self.data.blocks, self.folds
        scaling: tuple[Any, Any] = (
            PerProblem.each(folds.features.mean - blocks.origin),
            PerProblem.each(folds.features.inverse_scale),
        )
        learned = jax.tree.map(PerProblem.each, {**folds.learned, TOTAL_WEIGHT: folds.weights.sum(axis=1)})
        origins = (np.zeros(0), self.data.covariate_moments.origin())

        def arguments(block: Block) -> dict[str, Any]:
            layout = Layout(self.data.without_features(block.bags, block.rows), block.shape, origins)
            weights = folds.weights[:, block.bags] * len(blocks.plan)
            own = folds._replace(weights=weights, features=Scaling(*(part[:, :0] for part in folds.features)))
            batch, y = self.problem.arguments(layout, own, None if self.y is None else self.y[block.bags])
            values, missing, first_row = blocks.stand_in(block)
            return {
                "batch": replace(batch, columns=Window(values, missing, *scaling, first_row), learned=learned),
                "y": y,
            }

        each = list(map(arguments, blocks.plan))
        first = Call.of(self.problem.model, hyper=self.problem.hyper, **each[0])
        return _on_device_once([replace(first, **own) for own in each])


def _on_device_once(calls: list[Call]) -> list[Call]:
    """Handing over a small array costs more than computing with it. What the calls share stays shared."""
    moved: dict[int, Any] = {}

    def move(leaf: Any) -> Any:
        if id(leaf) not in moved and isinstance(leaf, PerProblem):
            moved[id(leaf)] = PerProblem.each(on_device(leaf.values[leaf.index]))
        elif id(leaf) not in moved:
            is_stand_in = isinstance(leaf, np.ndarray) and not any(leaf.strides)
            moved[id(leaf)] = leaf if is_stand_in else on_device(leaf)
        return moved[id(leaf)]

    return jax.tree.map(move, calls)


def _with(call: Call, values: Values) -> Call:
    return replace(call, batch=replace(call.batch, columns=replace(call.batch.columns, **values._asdict())))
