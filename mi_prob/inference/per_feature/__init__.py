"""Models of the features, which run as one small problem per fold, class and feature."""
