"""Pooling rules: how the scores of a bag's instances make the bag's."""
