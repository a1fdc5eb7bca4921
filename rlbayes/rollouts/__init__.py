"""Parameters and keys in, episodes out: the compiled path and the Gymnasium path."""
