"""Bags from files and DataFrames, and back."""

from mi_prob.io.anndata import from_anndata
from mi_prob.io.files import read_bags, write_bags
from mi_prob.io.frames import from_frame
from mi_prob.io.images import from_images
from mi_prob.io.regions import write_regions

__all__ = ["from_anndata", "from_frame", "from_images", "read_bags", "write_bags", "write_regions"]
