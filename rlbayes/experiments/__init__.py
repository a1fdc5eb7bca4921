"""The training loop, and everything built on it: comparing, tuning, sampling and saving."""
