"""Find the few values that lie so far out that they alone set their column's scale, such as a 999 for "unknown"."""

import numpy as np

from mi_prob.batch.moments import Moments

_LEAST_GAP = 15
_LEAST_INFLATION = 2
# More bags than this are a population of their own. A small data set may have up to a quarter.
_LARGEST_SHARE, _MOST_OF_FEW = 0.1, 8
_FEWEST_OTHERS = 8


def wild_cells(moments: Moments) -> list[tuple[int, int]]:
    """(bag, column) pairs, the wildest first, from the bags' moments alone.

    A bag's reach is the root mean square of its values' distances from the median bag. A few bags are wild if a wide
    gap parts their reach from all others'. Skewed values seldom have such a gap. A column that most bags hold constant,
    as in text, has no usual scale to compare with, and is passed over.
    """
    if len(moments.mean) <= _FEWEST_OTHERS:
        return []
    squares = np.where(moments.count > 0, moments.variance + (moments.mean - moments.origin()) ** 2, 0)
    falling, most = (
        -np.sort(-squares, axis=0),
        max(int(_LARGEST_SHARE * len(squares)), min(len(squares) // 4, _MOST_OF_FEW)),
    )
    varying = np.count_nonzero(squares, axis=0)
    rest = np.cumsum(falling[::-1], axis=0)[::-1]
    is_gap = falling[:most] > _LEAST_GAP**2 * falling[1 : most + 1]
    is_gap &= rest[0] > _LEAST_INFLATION**2 * rest[1 : most + 1]
    is_gap &= varying - np.arange(1, most + 1)[:, None] >= np.maximum(_FEWEST_OTHERS, (moments.count > 0).sum(0) / 4)
    found = []
    for column in np.flatnonzero(is_gap.any(axis=0)):
        usual = falling[np.flatnonzero(is_gap[:, column])[-1] + 1, column]
        found += [(usual / squares[bag, column], bag, column) for bag in np.flatnonzero(squares[:, column] > usual)]
    return [(int(bag), int(column)) for _, bag, column in sorted(found)]
