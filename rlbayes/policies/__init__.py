"""Policies over a flat parameter vector, and averages of them."""
