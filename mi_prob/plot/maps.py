"""A bag's instances at their coordinates."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from mi_prob._support.checks import check_not_negative, check_positive, preview
from mi_prob._support.routing import final_with_bags
from mi_prob.bags import Bags, as_bags
from mi_prob.bags.slides import CORNERS, Located, locate, rows_in, side_on_grid
from mi_prob.plot import style
from mi_prob.plot.thumbnails import Thumbnail, placed

# The middle is grey and not white, so that quiet tissue stands out from the background.
_SIGNED = LinearSegmentedColormap.from_list("signed", ["#053061", "#4393C3", "#E8E8E8", "#E0703C", "#7F1D00"])
_UNSIGNED = LinearSegmentedColormap.from_list("unsigned", ["#E8E8E8", "#9E9AC8", "#3F007D"])
# Orange and purple would vanish on pink tissue.
_SIGNED_ON_TISSUE = LinearSegmentedColormap.from_list("signed", ["#053061", "#00A0E0", "#E8E8E8", "#FFE000", "#D00000"])
_UNSIGNED_ON_TISSUE = LinearSegmentedColormap.from_list("unsigned", ["#E8E8E8", "#FFE000", "#D00000"])
_QUANTITIES = {"contribution": "Contribution", "score": "Score", "attention": "Attention"}
_INSTANCES_FOR_SCALE, _FEWEST_BAGS_FOR_SCALE = 200_000, 12
_MOST_OPAQUE = 0.7
_MOST_NEIGHBOURS = 200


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
    image: Any = None,
    slide_size: tuple[float, float] | None = None,
    smooth: float = 0,
) -> Axes:
    """One bag's instances at their coordinates, coloured by what each adds to its prediction.

    Instances are drawn as tiles if their files state a size or if they lie on a grid, and otherwise as points. The
    vertical axis points down, as in an image. With one coordinate, as for the slices of a scan, they form a strip.

    Parameters
    ----------
    model : a fitted model, or the table that `explain` or `find_instances` gave for these bags
        A table saves explaining the bags again for each map. Its found instances are outlined.
    bags : all the bags that are to share one scale, so that a normal slide looks quiet beside the others
    bag : the id of the bag to draw, or of one slide of a bag that has several
    show : "contribution", "score", "attention", or "uncertainty": the width of a posterior's interval of the first
    limit : the end of the colour scale, in place of the one that the bags give
    label, prob : as in `explain`. A table keeps those that it was made with.
    image : a thumbnail of the whole slide to draw on, as an array, a Pillow image or a file's path
    slide_size : the width and height that the thumbnail shows, in the units of the coordinates
        TRIDENT's and CLAM's files state it. Otherwise it is the tiles' extent, if the thumbnail has that shape.
    smooth : average the values over neighbours, with this standard deviation in tiles; True is 1
    """
    bags = as_bags(bags)
    if show not in (*_QUANTITIES, "uncertainty"):
        raise ValueError(f"show must be one of {preview([*_QUANTITIES, 'uncertainty'])}; got {show!r}.")
    smooth = check_not_negative(float(smooth) if isinstance(smooth, bool) else smooth, "smooth")
    located = locate(bags, bag)
    own, for_scale = _tables(model, bags, located, limit is None, {"label": label, "prob": prob})
    values = _values(own, show)
    if np.isnan(values).all():
        raise ValueError(f"The table has no scores for bag {located.name}, whose class took no part in the search.")
    limit = colour_limit(_values(for_scale, show), show) if limit is None else check_positive(limit, "limit")
    is_signed = show in ("contribution", "score")
    colours: Any = {"cmap": _SIGNED if is_signed else _UNSIGNED, "norm": Normalize(-limit * is_signed, limit)}
    found = own.found.to_numpy() if "found" in own else np.zeros(len(own), bool)
    places, names, sides = _laid_out(located)
    values = _smoothed(values, places, located.slides, smooth) if smooth else values
    is_strip = located.places.shape[1] == 1
    thumbnail = None if image is None else thumbnail_of(located, image, slide_size)
    if thumbnail is not None:
        colours["cmap"] = _clear_at_0(is_signed)

    ax = style.axes(ax, "", "", size=(7.5, 2.4) if is_strip else None)
    if is_strip:
        drawn = _strip(ax, places[:, 0], sides, values, found, colours)
    elif sides is None:
        drawn = _points(ax, places, values, found, colours)
    else:
        drawn = _tiles(ax, places, sides, values, found, colours)
    for name, place in names.items():
        ax.annotate(style.plain(name, 24), place, (0, 3), textcoords="offset points", ha="center", fontsize="small")
    ax.set_title(style.plain(located.name, 60), pad=18 if names else None)
    ax.autoscale_view()
    ax.yaxis.set_inverted(True)
    if thumbnail is not None:
        width, height = thumbnail.size
        ax.imshow(thumbnail.pixels, cmap="gray", extent=(0, width, height, 0), zorder=0, origin="upper")
        ax.set(xlim=(0, width), ylim=(height, 0))
    if not is_strip:
        ax.set_aspect("equal")
        ax.set_axis_off()
    bar: Any = {"location": "bottom", "aspect": 35} if is_strip else {}
    ends = "both" if is_signed else "max"
    ax.figure.colorbar(drawn, ax=ax, shrink=0.7, extend=ends, label=style.plain(_caption(own, show)), **bar)
    return ax


def thumbnail_of(located: Located, image: Any, slide_size: Any) -> Thumbnail:
    if located.places.shape[1] == 1:
        raise ValueError("A thumbnail needs two coordinates, and these bags have one.")
    stated = located.one_slide("A thumbnail").size
    places, _, sides = _laid_out(located)
    return placed(image, stated if slide_size is None else slide_size, places, sides)


def _tables(model: Any, bags: Bags, located: Located, needs_scale: bool, options: Any) -> tuple[Any, Any]:
    """The explanations of the bag, and of those that set the scale, which are the same whichever bag is drawn."""
    if isinstance(model, pd.DataFrame):
        own = rows_in(model, bags, located)
        if (label := options["label"]) is not None and label != model.attrs.get("label"):
            raise ValueError(
                f"The table's attrs do not name the class {label!r}, and label= cannot change a table. Pass the model, "
                f"or its explain(bags, label={label!r})."
            )
        return own, model
    style.need(final_with_bags(model, None)[0], "explain", "heatmap", "MIStack")

    def explain(chosen: Any) -> pd.DataFrame:
        final, seen = final_with_bags(model, bags[chosen])
        return final.explain(seen, **options)

    # Each draw of a posterior is explained on its own.
    affordable = _INSTANCES_FOR_SCALE // (50 if getattr(final_with_bags(model, None)[0], "_posterior", None) else 1)
    count = max(_FEWEST_BAGS_FOR_SCALE, int(affordable / bags.sizes.mean())) * needs_scale
    # At random, since a cohort's order may alternate between the classes.
    sample = np.sort(np.random.default_rng(0).permutation(len(bags))[:count])
    explained = np.union1d(sample, [located.position])
    table, owners = explain(explained), np.repeat(explained, bags.sizes[explained])
    return table[owners == located.position][located.rows], table[np.isin(owners, sample)]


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
    values = values[~np.isnan(values)]
    sizes = np.abs(values)
    if show == "score":
        sizes = np.maximum(values, 0) if (values > 0).any() else sizes
    return float(np.quantile(sizes, 0.9, weights=sizes, method="inverted_cdf")) if sizes.any() else 1.0


def _caption(table: pd.DataFrame, show: str) -> str:
    if show == "uncertainty":
        return "Width of the contribution's interval"
    return _QUANTITIES[show] + (f" for class {table.attrs['label']}" if "label" in table.attrs else "")


def _smoothed(values: np.ndarray, places: np.ndarray, slides: Any, width: float) -> np.ndarray:
    """Within each slide, and among the instances alone, so that nothing fades at the tissue's edge."""
    smoothed = values.copy()
    for rows in pd.Series(values).groupby(np.zeros(len(values)) if slides is None else slides.codes).indices.values():
        count = min(len(rows), _MOST_NEIGHBOURS, int(np.pi * (2.5 * width + 1) ** 2) + 1)
        gaps, neighbours = KDTree(places[rows]).query(places[rows], range(1, count + 1))
        steps = np.where(gaps > 0, gaps, np.inf).min(axis=1)
        weights = np.exp(-((gaps / (width * np.median(steps))) ** 2) / 2)
        smoothed[rows] = np.average(values[rows][neighbours], axis=1, weights=weights)
    return smoothed


def _clear_at_0(is_signed: bool) -> Colormap:
    """So that quiet tissue shows through."""
    table = (_SIGNED_ON_TISSUE if is_signed else _UNSIGNED_ON_TISSUE)(np.linspace(0, 1, 256))
    table[:, 3] = _MOST_OPAQUE * np.minimum(1, 2 * np.abs(np.linspace(-is_signed, 1, 256)))
    return ListedColormap(table)


def _laid_out(located: Located) -> tuple[np.ndarray, dict[Any, Any], Any]:
    """Several slides go side by side. Returns the places, where to write the slides' names, and any tiles' sides."""
    places = np.pad(located.places, [(0, 0), (0, 1)])[:, :2]
    slides = located.slides
    codes, labels = (np.zeros(len(places), int), [None]) if slides is None else pd.factorize(slides)
    parts, names, left = [codes == code for code in range(len(labels))], {}, 0.0
    sides = located.stated_sides.copy()
    if unstated := [places[part] for part in parts if np.isnan(sides[part]).any()]:
        sides[np.isnan(sides)] = side_on_grid(unstated) or 0
    gap = 0.1 * max(np.ptp(places[part], axis=0).max() for part in parts) + sides.max()
    for name, part in zip(labels, parts, strict=True) if len(parts) > 1 else ():
        places[part] += [left, 0] - places[part].min(axis=0)
        names[name], left = ((left + (places[part, 0] + sides[part]).max()) / 2, 0), places[part, 0].max() + gap
    return places, names, sides if sides.all() else None


def _strip(ax: Axes, places: np.ndarray, sides: Any, values: np.ndarray, found: np.ndarray, colours: Any) -> Any:
    """Each instance is a bar around its place."""
    gaps = np.diff(np.unique(places))
    widths = np.full(len(places), np.median(gaps) if len(gaps) else 1.0) if sides is None else sides
    order = np.argsort(np.abs(values))
    across = places[order, None] + widths[order, None] * (CORNERS[:, 0] - 0.5)
    bars: Any = np.dstack([across, np.broadcast_to(CORNERS[:, 1], across.shape)])
    drawn = PolyCollection(bars, array=values[order], edgecolors="none", antialiaseds=False, **colours)
    ax.add_collection(drawn)
    if found.any():
        ax.scatter(places[found], np.full(found.sum(), 0.5), 12, "white", edgecolors="black", linewidths=0.7)
    ax.margins(0)
    ax.set(xlabel="Position" + " (dots mark found instances)" * bool(found.any()), yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=not (places % 1).any()))
    ax.spines["left"].set_visible(False)
    return drawn


def _tiles(ax: Axes, places: np.ndarray, sides: np.ndarray, values: np.ndarray, found: np.ndarray, colours: Any) -> Any:
    """A tile's coordinates are its top left corner. Where tiles overlap, the strongest lies on top."""
    if (KDTree(places).query(places, [2], p=np.inf)[0][:, 0] < 0.98 * sides).any():
        order = np.argsort(np.abs(values))
        places, sides, values, found = places[order], sides[order], values[order], found[order]
    squares: Any = places[:, None] + sides[:, None, None] * CORNERS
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
