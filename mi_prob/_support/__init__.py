"""Checks, progress, folds and parallel work, which every other part may use."""
