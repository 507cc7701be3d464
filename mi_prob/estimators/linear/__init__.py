"""The estimators with a coefficient per feature, for every kind of label."""
