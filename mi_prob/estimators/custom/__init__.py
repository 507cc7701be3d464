"""A user's own NumPyro model as an estimator."""
