"""A folder with one file per bag or slide."""

from mi_prob.io.folders.listing import TABLE_NAMES, holds_anndata
from mi_prob.io.folders.reader import read_folder
