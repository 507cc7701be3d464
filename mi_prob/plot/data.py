"""The bags themselves."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from mi_prob._support.checks import check_count
from mi_prob.bags import Bags, as_bags
from mi_prob.batch import Moments
from mi_prob.outcomes import declared_outcome
from mi_prob.plot import style

_GRID = 70
_MOST_POINTS_PER_BAG = 200


class _Plane(NamedTuple):
    """A point x lies at (x − origin) @ inward, and the plane's point p is origin + p @ outward."""

    origin: np.ndarray
    inward: np.ndarray
    outward: np.ndarray
    fill: np.ndarray
    names: list[str]
    is_projected: bool = False

    def project(self, values: np.ndarray) -> np.ndarray:
        return (np.where(np.isnan(values), self.fill, values) - self.origin) @ self.inward


def bags(
    bags: Any,
    y: Any = None,
    model: Any = None,
    ax: Axes | None = None,
    *,
    features: Any = None,
    boxes: Any = True,
    max_bags: int = 40,
) -> Axes:
    """Instances in two dimensions, each bag in its box, and the boundary that a fitted `model` draws.

    The boundary is where a bag of one instance changes class; for a regressor there are lines of equal value. With
    more than two numeric features, the view is the first two principal components of the standardised instances, and
    the boundary is its cut through that plane.

    Parameters
    ----------
    features : two names or positions to show instead; the others are then at their means for the boundary
    boxes : whether to frame each bag's instances, or the true boxes of a simulation
    max_bags : how many to show, spread over the data; of a large bag, 200 instances are shown
    """
    data = as_bags(bags)
    plane, shown = _plane(data, features), style.spread_over(len(data), check_count(max_bags, "max_bags"))
    if not isinstance(boxes, bool) and (np.shape(boxes) != (len(data), 2, data.n_features) or plane.is_projected):
        raise ValueError("boxes must be True, False, or (bags, 2, features) corners for a plot of two given features.")
    groups, ax = style.instance_groups(data, y), style.axes(ax, *plane.names)
    rows_of_bags = [data._rows(np.array([k])) for k in shown]
    rows = np.concatenate([own[style.spread_over(len(own), _MOST_POINTS_PER_BAG)] for own in rows_of_bags])
    for group in groups:
        across, up = plane.project(data._instances[rows[group.members[rows]]]).T
        ax.scatter(across, up, 14, color=group.colour, marker=group.marker, alpha=0.75, linewidths=0, label=group.label)
    for k, own in zip(shown, rows_of_bags, strict=True) if boxes is not False else ():
        points = plane.project(data[k] if boxes is True else np.asarray(boxes[k]))
        colour = next((group.colour for group in groups if group.members[own].all()), style.GREY)
        ax.add_patch(Rectangle(points.min(axis=0), *np.ptp(points, axis=0), fill=False, color=colour, alpha=0.35))
    ax.autoscale_view()
    style.legend(ax, () if model is None else _boundary(ax, model, data, plane))
    return ax


def _plane(data: Bags, features: Any) -> _Plane:
    numeric = np.array([name not in data.levels for name in data.feature_names])
    scaling = Moments.of(data._instances, data.sizes).scaling(np.ones(len(data)))
    if features is not None and (isinstance(features, str) or np.size(features) != 2):
        raise ValueError(f"features must be two names or positions; got {features!r}.")
    if features is None and numeric.sum() < 2:
        raise ValueError("plot.bags needs two numeric features; for one, use plot.densities.")
    if features is not None or numeric.sum() == 2:
        chosen = np.flatnonzero(numeric) if features is None else features
        columns = [style.numeric_column(data.feature_names, each, data.levels) for each in chosen]
        inward = 1.0 * (np.arange(data.n_features)[:, None] == columns)
        origin = np.where(inward.any(axis=1), 0, scaling.mean)
        return _Plane(origin, inward, inward.T, scaling.mean, [data.feature_names[column] for column in columns])
    scaling = scaling._replace(inverse_scale=scaling.inverse_scale * numeric)
    sample = scaling.apply(data._instances[style.spread_over(len(data._instances), 5000)])
    variances, directions = (part[..., ::-1] for part in np.linalg.eigh(sample.T @ sample))
    shares, first = variances / (variances.sum() or 1), directions[:, :2]
    sd = np.divide(1, scaling.inverse_scale, out=np.zeros(data.n_features), where=scaling.inverse_scale > 0)
    names = [f"Principal component {k + 1} ({shares[k]:.0%} of the variance)" for k in range(2)]
    return _Plane(scaling.mean, scaling.inverse_scale[:, None] * first, first.T * sd, scaling.mean, names, True)


def _boundary(ax: Axes, model: Any, data: Bags, plane: _Plane) -> list[tuple[str, dict[str, Any]]]:
    across, up = np.meshgrid(np.linspace(*ax.get_xlim(), _GRID), np.linspace(*ax.get_ylim(), _GRID))
    points = plane.origin + np.column_stack([across.ravel(), up.ravel()]) @ plane.outward
    points[:, [name in data.levels for name in data.feature_names]] = np.nan
    unknown = None if data.covariates is None else pd.DataFrame(np.nan, range(len(points)), data.covariates.columns)
    names = data.feature_names if data.has_feature_names else None
    singles = Bags.from_flat(
        points, np.ones(len(points), int), feature_names=names, levels=data.levels, covariates=unknown
    )
    line: dict[str, Any] = {"color": "black", "linewidth": 1.2}
    if not declared_outcome(model).is_classification:
        lines = ax.contour(across, up, model.predict(singles).reshape(up.shape), 7, colors=style.GREY, linewidths=0.8)
        ax.clabel(lines, fontsize="x-small")
        return [("predicted y", {"color": style.GREY, "linewidth": 0.8})]
    if hasattr(model, "predict_proba"):
        scores = np.vstack(model.predict_proba(singles))
    else:
        scores = 1.0 * (model.predict(singles)[:, None] == model.classes_)
    drawn = False
    for k in range(scores.shape[1]):
        lead = (scores[:, k] - np.delete(scores, k, axis=1).max(axis=1)).reshape(up.shape)
        if lead.max() > 0:
            ax.contourf(across, up, lead, [0, 2], colors=[to_rgba(style.look(k)["color"], 0.07)], zorder=0)
        if lead.min() < 0 < lead.max():
            drawn = bool(ax.contour(across, up, lead, [0], colors="black", linewidths=1.2))
    return [("model's boundary" if drawn else "boundary out of view", line)]


def densities(bags: Any, y: Any = None, feature: Any = 0, ax: Axes | None = None, *, max_bags: int = 30) -> Axes:
    """Each bag's kernel density of one feature, given by name or position, and in bold each class's mean density."""
    data = as_bags(bags)
    column = style.numeric_column(data.feature_names, feature, data.levels)
    values = [own[~np.isnan(own)] for own in (bag[:, column].astype(float) for bag in data)]
    observed, everything = np.array([len(own) > 0 for own in values]), np.concatenate(values)
    if not len(everything) or not np.ptp(everything):
        raise ValueError(f"The feature {data.feature_names[column]!r} never varies, so it has no density.")
    spread = np.sqrt(np.mean([own.var() for own in values if len(own) > 1] or [0])) or everything.std() / 3
    margin = 2 * max(spread, *(own.std() for own in values if len(own)))
    grid = np.linspace(everything.min() - margin, everything.max() + margin, 300)

    def density(own: np.ndarray) -> np.ndarray:
        # A small bag's own spread is mostly chance, so the usual one counts as a further instance.
        own_spread = np.sqrt(own.var() + spread**2 / len(own))
        width = max(own_spread * len(own) ** -0.2, grid[1] - grid[0])
        kernels = np.exp(-(((grid[:, None] - own[style.spread_over(len(own), 1000)]) / width) ** 2) / 2)
        return kernels.mean(axis=1) / width / np.sqrt(2 * np.pi)

    shown = style.spread_over(len(data), check_count(max_bags, "max_bags"))
    ax = style.axes(ax, data.feature_names[column], "Density")
    for position, group in enumerate(style.groups(data, y)):
        members = np.flatnonzero(group.members & observed)
        for k in np.intersect1d(members, shown):
            ax.plot(grid, density(values[k]), color=group.colour, alpha=0.3, linewidth=0.8)
        if len(members):
            mean = np.mean([density(values[k]) for k in members[style.spread_over(len(members), 500)]], axis=0)
            dashes = ("-", "--", "-.", ":")[position % 4]
            label = f"mean of {group.label or 'all bags'}"
            ax.plot(grid, mean, dashes, color=group.colour, linewidth=2.5, label=label, zorder=3)
    ax.set_ylim(bottom=0)
    style.legend(ax, [("one bag", {"color": style.GREY, "linewidth": 0.8})])
    return ax
