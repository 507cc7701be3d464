"""Models of a bag's features, for the two-level distributions and empirical Bayes."""
