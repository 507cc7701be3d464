"""A bag's instances at their coordinates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from scipy.spatial import KDTree

from mi_prob._support.checks import check_positive, preview
from mi_prob._support.per_bag import id_text
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.coordinates import name_rows, need_coordinates
from mi_prob.plot import style

# The middle is grey and not white, so that quiet tissue stands out from the background.
_SIGNED = LinearSegmentedColormap.from_list("signed", ["#053061", "#4393C3", "#E8E8E8", "#E0703C", "#7F1D00"])
_UNSIGNED = LinearSegmentedColormap.from_list("unsigned", ["#E8E8E8", "#9E9AC8", "#3F007D"])
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
_QUANTITIES = {"contribution": "Contribution", "score": "Score", "attention": "Attention"}
_INSTANCES_FOR_SCALE, _FEWEST_BAGS_FOR_SCALE = 200_000, 12


def heatmap(
    model: Any,
    bags: Any,
    bag: Any = None,
    ax: Axes | None = None,
    *,
    show: str = "contribution",
    limit: float | None = None,
    label: Any = None,
    prob: float = 0.9,
) -> Axes:
    """One bag's instances at their coordinates, coloured by what each adds to its prediction.

    Instances are drawn as tiles if their files state a size or if they lie on a grid, and otherwise as points. The
    vertical axis points down, as in an image.

    Parameters
    ----------
    model : a fitted model, or the table that `explain` or `find_instances` gave for these bags
        A table saves explaining the bags again for each map. Its found instances are outlined.
    bags : all the bags that are to share one scale, so that a normal slide looks quiet beside the others
    bag : the id of the bag to draw, or of one slide of a bag that has several
    show : "contribution", "score", "attention", or "uncertainty": the width of a posterior's interval of the first
    limit : the end of the colour scale, in place of the one that the bags give
    label, prob : as in `explain`. A table keeps those that it was made with.
    """
    bags = as_bags(bags)
    if show not in (*_QUANTITIES, "uncertainty"):
        raise ValueError(f"show must be one of {preview([*_QUANTITIES, 'uncertainty'])}; got {show!r}.")
    position, rows, title = _locate(bags, bag)
    own, for_scale = _tables(model, bags, position, limit is None, {"label": label, "prob": prob})
    own, one = own[rows], bags[[position]]
    values = _values(own, show)
    limit = colour_limit(_values(for_scale, show), show) if limit is None else check_positive(limit, "limit")
    is_signed = show in ("contribution", "score")
    colours: Any = {"cmap": _SIGNED if is_signed else _UNSIGNED, "norm": Normalize(-limit * is_signed, limit)}
    found = own.found.to_numpy() if "found" in own else np.zeros(len(own), bool)
    slides, stated = (None if each is None else each[rows] for each in (one.slides, one.tile_sizes))
    places, names, sides = _laid_out(one.coordinates[rows], slides, stated)

    ax = style.axes(ax, "", "")
    drawn = (
        _points(ax, places, values, found, colours)
        if sides is None
        else _tiles(ax, places, sides, values, found, colours)
    )
    for name, place in names.items():
        ax.annotate(style.plain(name, 24), place, (0, 3), textcoords="offset points", ha="center", fontsize="small")
    ax.set_title(style.plain(title, 60), pad=18 if names else None)
    ax.set_aspect("equal")
    ax.autoscale_view()
    ax.yaxis.set_inverted(True)
    ax.set_axis_off()
    ends = "both" if is_signed else "max"
    ax.figure.colorbar(drawn, ax=ax, shrink=0.7, extend=ends, label=style.plain(_caption(own, show)))
    return ax


def _locate(bags: Bags, bag: Any) -> tuple[int, np.ndarray, Any]:
    """The bag's position, which of its rows to draw, and their name."""
    places = need_coordinates(bags)
    if bag is None and len(bags) > 1:
        raise ValueError(f"Choose the bag to draw with bag=, among {preview(bags.ids, 4)}.")
    name = id_text(bags.ids[0] if bag is None else bag)
    owners = np.repeat(np.arange(len(bags)), bags.sizes)
    chosen = np.equal(list(map(id_text, bags.ids)), name)[owners]
    if not chosen.any() and bags.slides is not None:
        chosen = np.equal(list(map(id_text, bags.slides.categories)), name)[bags.slides.codes]
    if not chosen.any():
        raise ValueError(f"There is no bag {bag!r}; the ids are {preview(bags.ids, 4)}.")
    if np.ptp(owners[chosen]):
        raise ValueError(f"Several bags are named {bag!r} or have such a slide. Draw one as bags[[position]].")
    position = owners[chosen][0]
    rows = (chosen & ~np.isnan(places).any(axis=1))[owners == position]
    if not rows.any():
        raise ValueError(f"A heat map needs coordinates, and bag {name} has none.")
    return position, rows, name


def _tables(model: Any, bags: Bags, position: int, needs_scale: bool, options: Any) -> tuple[Any, Any]:
    """The explanations of the bag, and of those that set the scale, which are the same whichever bag is drawn."""
    if isinstance(model, pd.DataFrame):
        _check_rows(model if "instance" in model else model.reset_index(), bags, position)
        if (label := options["label"]) is not None and label != model.attrs.get("label"):
            raise ValueError(
                f"The table's attrs do not name the class {label!r}, and label= cannot change a table. Pass the model, "
                f"or its explain(bags, label={label!r})."
            )
        return model.iloc[bags._rows(np.array([position]))], model
    style.need(final_with_bags(model, None)[0], "explain", "heatmap", "MIStack")

    def explain(chosen: Any) -> pd.DataFrame:
        final, seen = final_with_bags(model, bags[chosen])
        return final.explain(seen, **options)

    # Each draw of a posterior is explained on its own.
    affordable = _INSTANCES_FOR_SCALE // (50 if getattr(final_with_bags(model, None)[0], "_posterior", None) else 1)
    count = max(_FEWEST_BAGS_FOR_SCALE, int(affordable / bags.sizes.mean())) * needs_scale
    # At random, since a cohort's order may alternate between the classes.
    sample = np.sort(np.random.default_rng(0).permutation(len(bags))[:count])
    explained = np.union1d(sample, [position])
    table, owners = explain(explained), np.repeat(explained, bags.sizes[explained])
    return table[owners == position], table[np.isin(owners, sample)]


def _check_rows(table: pd.DataFrame, bags: Bags, position: int) -> None:
    is_right = "bag" in table and np.array_equal(table.bag, np.repeat(bags.ids, bags.sizes))
    if is_right:
        given, own = table.iloc[bags._rows(np.array([position]))], name_rows(bags[[position]])
        names = given.columns.intersection(["instance", "slide"])
        is_right = all(list(map(id_text, given[name])) == list(map(id_text, own.get(name, ()))) for name in names)
    if not is_right:
        raise ValueError(
            "The table must have the rows that explain gives for these bags, in their order. If you sorted it, "
            "sort_index() undoes that."
        )


def _values(table: pd.DataFrame, show: str) -> np.ndarray:
    if show == "uncertainty":
        if "contribution_lower" not in table:
            raise ValueError("show='uncertainty' needs a posterior; fit a model with inference='mcmc' or 'laplace'.")
        return (table.contribution_upper - table.contribution_lower).to_numpy()
    if show not in table:
        raise ValueError(f"This model gives no {show}.")
    return table[show].to_numpy()


def colour_limit(values: np.ndarray, show: str) -> float:
    """A few instances hold much of the whole, so each counts by its size. A plain quantile would miss them."""
    sizes = np.abs(values)
    if show == "score":
        sizes = np.maximum(values, 0) if (values > 0).any() else sizes
    return float(np.quantile(sizes, 0.9, weights=sizes, method="inverted_cdf")) if sizes.any() else 1.0


def _caption(table: pd.DataFrame, show: str) -> str:
    if show == "uncertainty":
        return "Width of the contribution's interval"
    return _QUANTITIES[show] + (f" for class {table.attrs['label']}" if "label" in table.attrs else "")


def _laid_out(coordinates: np.ndarray, slides: Any, stated: Any) -> tuple[np.ndarray, dict[Any, Any], Any]:
    """Several slides go side by side. Returns the places, where to write the slides' names, and any tiles' sides."""
    places = np.pad(coordinates.astype(float), [(0, 0), (0, 1)])[:, :2]
    codes, labels = (np.zeros(len(places), int), [None]) if slides is None else pd.factorize(slides)
    parts, names, left = [codes == code for code in range(len(labels))], {}, 0.0
    sides = np.full(len(places), np.nan) if stated is None else stated.copy()
    if unstated := [places[part] for part in parts if np.isnan(sides[part]).any()]:
        sides[np.isnan(sides)] = _tile_side(unstated) or 0
    gap = 0.1 * max(np.ptp(places[part], axis=0).max() for part in parts) + sides.max()
    for name, part in zip(labels, parts, strict=True) if len(parts) > 1 else ():
        places[part] += [left, 0] - places[part].min(axis=0)
        names[name], left = ((left + (places[part, 0] + sides[part]).max()) / 2, 0), places[part, 0].max() + gap
    return places, names, sides if sides.all() else None


def _tile_side(parts: list[np.ndarray]) -> float | None:
    """Each piece of tissue may have a grid of its own, so only nearest neighbours are compared."""
    gaps = np.concatenate([KDTree(own).query(own, [2], p=np.inf)[0][:, 0] for own in parts])
    if not (gaps := gaps[np.isfinite(gaps)]).size or not (side := np.quantile(gaps, 0.25, method="lower")):
        return None
    steps = gaps / side
    return float(side) if np.mean(np.abs(steps - np.maximum(steps.round(), 1)) < 0.02) >= 0.9 else None


def _tiles(ax: Axes, places: np.ndarray, sides: np.ndarray, values: np.ndarray, found: np.ndarray, colours: Any) -> Any:
    """A tile's coordinates are its top left corner. Where tiles overlap, the strongest lies on top."""
    if (KDTree(places).query(places, [2], p=np.inf)[0][:, 0] < 0.98 * sides).any():
        order = np.argsort(np.abs(values))
        places, sides, values, found = places[order], sides[order], values[order], found[order]
    squares: Any = places[:, None] + sides[:, None, None] * _CORNERS
    drawn = PolyCollection(squares, array=values, edgecolors="none", antialiaseds=False, rasterized=True, **colours)
    ax.add_collection(drawn)
    if found.any():
        edges = np.sort(np.stack([squares[found], np.roll(squares[found], 1, axis=1)], axis=2), axis=2)
        distinct, counts = np.unique(edges.reshape(-1, 2, 2).round(6), axis=0, return_counts=True)
        ax.add_collection(LineCollection(list(distinct[counts == 1]), colors="black", linewidths=0.9))
    return drawn


def _points(ax: Axes, places: np.ndarray, values: np.ndarray, found: np.ndarray, colours: Any) -> Any:
    area = np.clip(0.25 * (72 * ax.bbox.height / ax.figure.dpi) ** 2 / len(places), 1, 60)
    order, (x, y) = np.argsort(np.abs(values)), places.T
    drawn = ax.scatter(x[order], y[order], area, values[order], linewidths=0, rasterized=True, **colours)
    ax.scatter(x[found], y[found], area, facecolors="none", edgecolors="black", linewidths=0.6, rasterized=True)
    return drawn
