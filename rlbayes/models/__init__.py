"""A Bayesian model of the dynamics, learned from a log, that is itself a compiled environment."""
