"""Saved models: one zip file of JSON and arrays, which holds no code."""

from mi_prob.persistence.archive import load, save

__all__ = ["load", "save"]
