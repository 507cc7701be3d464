"""Bags from files and DataFrames, and back."""

from mi_prob.io.files import read_bags, write_bags
from mi_prob.io.frames import from_frame

__all__ = ["from_frame", "read_bags", "write_bags"]
