"""L-BFGS-B in JAX, and the lanes that run it on many problems at once."""
