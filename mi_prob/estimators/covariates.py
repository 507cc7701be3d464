"""What a fold learns of the covariates beyond their scale, and their effects in the form that users read."""

from typing import Any

import numpy as np

from mi_prob.batch import Dataset, Encoding, Fold
from mi_prob.batch.encoding import GROUP_CODES
from mi_prob.inference.sites import Params
from mi_prob.models.groups import GROUP_UNITS, OF_COVARIATES, OF_FEATURES, spread_and_unit


def reference_levels(encoding: Encoding, fold: Fold) -> dict[str, np.ndarray]:
    """For each indicator, the column of its covariate's first level in training; −1 for any other column."""
    schema, varies = encoding.covariates, fold.covariates.inverse_scale > 0
    widths = [len(schema.levels.get(name, [name])) for name in schema.names]
    owner, reference = np.repeat(np.arange(len(widths)), widths), np.full(len(varies), -1)
    for name in schema.levels:
        columns = np.flatnonzero((owner == schema.names.index(name)) & varies)
        reference[columns] = columns[:1]
    return {"reference": reference} if schema.levels else {}


def group_information(encoding: Encoding, data: Dataset, fold: Fold, of_bags: np.ndarray) -> dict[str, np.ndarray]:
    """With what the model needs of any slopes."""
    codes, counts = data.per_bag[GROUP_CODES], list(map(len, encoding.groups.values()))
    per_group = np.repeat(of_bags[:, None], len(counts), axis=1)
    slopes = [encoding.slope_in(name) for name in encoding.groups]
    learned = {GROUP_UNITS: np.ones(len(counts))} if any(slopes) else {}
    kinds = {OF_COVARIATES: (encoding.covariates, fold.covariates), OF_FEATURES: (encoding.features, fold.features)}
    for key, (schema, scaling) in kinds.items():
        is_own = np.array([[name == slope for name in schema.encoded_names] for slope in slopes], bool)
        if is_own.any():
            values = scaling.apply(data.covariates if key == OF_COVARIATES else data.moments.mean)
            groups, columns = np.nonzero(is_own)
            per_group[:, groups] *= values[:, columns] ** 2
            learned[GROUP_UNITS][groups] = scaling.inverse_scale[columns]
            learned[key] = is_own.astype(float)
    totals = np.bincount(codes.ravel() + 1, per_group.ravel(), minlength=sum(counts) + 1)[1:]
    return learned | {"group_information": totals, "group_of_level": np.repeat(np.arange(len(counts)), counts)}


def slopes_in_user_units(params: Params, fold: Fold) -> Params:
    if (units := fold.learned.get(GROUP_UNITS)) is None:
        return params
    effects = params["group_effect"] * units[fold.learned["group_of_level"]]
    return params | {"group_sd": params["group_sd"] * units, "group_effect": effects}


def against_reference(params: Params, fold: Fold) -> Params:
    """The model has an indicator for every level, and only their differences are known. This reports those."""
    if "covariate_coef" not in params or (reference := fold.learned.get("reference")) is None:
        return params
    scale = np.where(fold.covariates.inverse_scale > 0, fold.covariates.inverse_scale, 1)
    in_units = params["covariate_coef"] * scale
    contrasts = in_units - np.where(reference >= 0, in_units[..., reference], 0)
    return params | {"covariate_coef": contrasts / scale}


def covariates_in_user_units(params: Params, fold: Fold) -> Params:
    if "covariate_coef" not in params:
        return params
    return params | {
        "covariate_coef": against_reference(params, fold)["covariate_coef"] * fold.covariates.inverse_scale
    }


def with_group_effects(params: Params, fold: Fold) -> Params:
    if "group_effect_free" not in params:
        return params
    free = params["group_effect_free"]
    noise: Any = params["noise_scale"][:, None] if "noise_scale" in params else None
    unit = spread_and_unit(params["group_sd"], noise, fold.learned)[1]
    others = {name: draws for name, draws in params.items() if name != "group_effect_free"}
    return others | {"group_effect": free * np.expand_dims(unit, tuple(range(1, free.ndim - 1)))}
