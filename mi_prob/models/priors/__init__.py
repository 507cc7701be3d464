"""Priors of the coefficients, and the distributions that they need."""
