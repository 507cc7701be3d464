"""One bag or slide, for maps and regions: its rows, the rows of a table that are its, and the size of its tiles."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from mi_prob._support.checks import preview
from mi_prob._support.per_bag import id_text
from mi_prob.bags.container import Bags
from mi_prob.bags.coordinates import SlideFacts, name_rows, need_coordinates

CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
"""Of a tile, whose coordinates are those of its top left corner."""


class Located(NamedTuple):
    bag: Bags
    """Just the one."""
    position: int
    rows: np.ndarray
    """Which of its rows are meant, and have a place."""
    name: str

    @property
    def places(self) -> np.ndarray:
        return need_coordinates(self.bag)[self.rows].astype(float)

    @property
    def slides(self) -> Any:
        return None if self.bag.slides is None else self.bag.slides[self.rows]

    @property
    def stated_sides(self) -> np.ndarray:
        """NaN where a tile's file does not say."""
        return np.full(self.rows.sum(), np.nan) if self.bag.tile_sizes is None else self.bag.tile_sizes[self.rows]

    def one_slide(self, purpose: str) -> SlideFacts:
        """What its file says of it."""
        names = [self.name] if self.slides is None else pd.unique(self.slides).tolist()
        if len(names) > 1:
            raise ValueError(f"{purpose} is of one slide, and bag {self.name} has {preview(names)}. Name one as bag=.")
        return self.bag._slide_facts.get(id_text(names[0]), SlideFacts())


def locate(bags: Bags, bag: Any) -> Located:
    """By the id of a bag, or of one of a bag's slides."""
    places = need_coordinates(bags)
    if bag is None and len(bags) > 1:
        raise ValueError(f"Choose the bag with bag=, among {preview(bags.ids, 4)}.")
    name = id_text(bags.ids[0] if bag is None else bag)
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    chosen = np.equal(list(map(id_text, bags.ids)), name)[owners]
    if not chosen.any() and bags.slides is not None:
        chosen = np.equal(list(map(id_text, bags.slides.categories)), name)[bags.slides.codes]
    if not chosen.any():
        raise ValueError(f"There is no bag {bag!r}; the ids are {preview(bags.ids, 4)}.")
    if np.ptp(owners[chosen]):
        raise ValueError(f"Several bags are named {bag!r} or have such a slide. Choose one as bags[[position]].")
    position = owners[chosen][0]
    rows = (chosen & ~np.isnan(places).any(axis=1))[owners == position]
    if not rows.any():
        raise ValueError(f"A map needs coordinates, and bag {name} has none.")
    return Located(bags[[position]], position, rows, name)


def rows_in(table: pd.DataFrame, bags: Bags, located: Located) -> pd.DataFrame:
    """From a table that `explain` or `find_instances` gave for all the bags."""
    named = table if "instance" in table else table.reset_index()
    rows = bags._rows(np.array([located.position]))
    is_right = "bag" in named and np.array_equal(named.bag, np.repeat(bags.ids, bags.sizes))
    if is_right:
        given, own = named.iloc[rows], name_rows(located.bag)
        names = given.columns.intersection(["instance", "slide"])
        is_right = all(list(map(id_text, given[name])) == list(map(id_text, own.get(name, ()))) for name in names)
    if not is_right:
        raise ValueError(
            "The table must have the rows that explain gives for these bags, all of them and in their order. "
            "If you sorted it, sort_index() undoes that."
        )
    return table.iloc[rows[located.rows]]


def side_on_grid(parts: list[np.ndarray]) -> float | None:
    """If the places lie on grids, their step. Each piece of tissue may have its own, so only neighbours count."""
    gaps = np.concatenate([KDTree(own).query(own, [2], p=np.inf)[0][:, 0] for own in parts])
    if not (gaps := gaps[np.isfinite(gaps)]).size or not (side := np.quantile(gaps, 0.25, method="lower")):
        return None
    steps = gaps / side
    return float(side) if np.mean(np.abs(steps - np.maximum(steps.round(), 1)) < 0.02) >= 0.9 else None
