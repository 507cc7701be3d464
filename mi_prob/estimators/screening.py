"""What any estimator says of its training bags before it fits them."""

import numpy as np

from mi_prob._support.cautions import caution, is_resampling
from mi_prob._support.checks import preview
from mi_prob.batch import Moments
from mi_prob.batch.outliers import wild_cells
from mi_prob.estimators.training import Training


def caution_of_wild_values(training: Training, weights: np.ndarray) -> None:
    """Not for a fold or a bootstrap sample, which may lack just the bags that bridge a gap."""
    if is_resampling():
        return
    data, encoding, used = training.data, training.encoding, np.flatnonzero(weights)
    for schema, moments in ((encoding.features, data.moments), (encoding.covariates, data.covariate_moments)):
        moments = moments if len(used) == len(weights) else Moments(*(part[used] for part in moments))
        names = schema.encoded_names
        # A level's indicator cannot be wild, though one bag may have far more of it than any other.
        if not (wild := [(bag, column) for bag, column in wild_cells(moments) if names[column] in schema.names]):
            continue
        (bag, column), own = wild[0], data.select(used[[wild[0][0]]]).load()
        values = (own.features if schema is encoding.features else own.covariates)[:, column]
        value = values[np.nanargmax(np.abs(values - moments.origin()[column]))]
        ids, features = (list(dict.fromkeys(each)) for each in zip(*wild, strict=True))
        further = f" Such values are in the bags {preview(training.bags.ids[used[ids]])}." * (len(ids) > 1)
        further += f" They affect the {schema.noun}s {preview(names[k] for k in features)}." * (len(features) > 1)
        caution(
            f"Bag {training.bags.ids[used[bag]]} holds {value:g} in {schema.noun} {names[column]!r}, so far beyond "
            f"the other bags' values that standardising flattens those.{further} If it is a mistake or a code for a "
            "missing value, make it NaN. If it is real, transform the column, for example by a logarithm."
        )
