"""Comparisons with peers that are too heavy for the book build."""
