"""The bundled data sets. data/README.md gives their origin."""

from pathlib import Path

import numpy as np

from mi_prob.bags import Bags
from mi_prob.io import read_bags

__all__ = ["load_musk1", "load_musk2"]


def load_musk1() -> tuple[Bags, np.ndarray]:
    """Musk1 (Dietterich, Lathrop and Lozano-Pérez 1997): 92 molecules in 476 conformations; label 1 is a musk.

    >>> load_musk1()[0]
    Bags(92 bags, 476 instances, 2 to 40 per bag, 166 features)
    """
    return _load("musk1")


def load_musk2() -> tuple[Bags, np.ndarray]:
    """Musk2 (Dietterich, Lathrop and Lozano-Pérez 1997): 102 molecules in 6,598 conformations; label 1 is a musk."""
    return _load("musk2")


def _load(name: str) -> tuple[Bags, np.ndarray]:
    package = Path(__file__).parent
    # A wheel carries the folder inside the package; a checkout has it beside the package.
    folder = package / "data" if (package / "data").is_dir() else package.parent / "data"
    bags, y = read_bags(folder / f"{name}.csv.gz")
    assert y is not None
    return bags, y
