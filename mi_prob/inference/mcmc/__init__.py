"""Markov chains: `MCMC`, whose chains run in lock step, and NumPyro's `NUTS`."""
