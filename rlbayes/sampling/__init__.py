"""Correct draws from N(0, prior_scale² I) · exp(J(θ)/T), when J can only be estimated."""
