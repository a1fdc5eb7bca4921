"""What a regression leaves over, kept as it was and where it was.

A model's noise is a whole row of the log's residuals, so it has their skew and their correlations.
A regression tree divides the inputs wherever the residuals' means or variances differ, and the row
comes from the same leaf. So a jump at a wall is noise at the wall alone.
"""

import numpy as np

SMALLEST_LEAF = 12
NEGLIGIBLE = 0.01  # residuals this small, beside a typical change, are not worth dividing


def grow(x: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The tree, and the rows in each leaf.

    A node is (input, threshold, left child, right child). A leaf is (-1, 0, start, count), which
    says where its rows are when all the leaves are joined.
    """
    nodes, leaves = list[tuple[float, ...]](), list[np.ndarray]()
    waiting, start = [np.arange(len(x))], 0
    for rows in waiting:
        column, threshold, gain = _best_split(x[rows], residuals[rows])
        if gain > 2 * (1 + residuals.shape[1]) * np.log(len(x)):  # after Schwarz's criterion
            nodes.append((column, threshold, len(waiting), len(waiting) + 1))
            is_left = x[rows, column] <= threshold
            waiting += [rows[is_left], rows[~is_left]]
        else:
            nodes.append((-1, 0, start, len(rows)))
            leaves.append(rows)
            start += len(rows)
    return np.array(nodes, float), leaves


def _best_split(x: np.ndarray, residuals: np.ndarray) -> tuple[int, float, float]:
    """An input, a threshold, and twice the gain in the Gaussian log likelihood."""
    best, counts = (0, 0.0, 0.0), np.arange(1, len(x) + 1)[:, None]

    def cost(values: np.ndarray) -> np.ndarray:
        variance = (values**2).cumsum(axis=0) / counts - (values.cumsum(axis=0) / counts) ** 2
        return (counts * np.log(variance.clip(0) + NEGLIGIBLE**2)).sum(axis=1)

    for column in range(x.shape[1] * (len(x) >= 2 * SMALLEST_LEAF)):
        order = x[:, column].argsort()
        places, left, right = x[order, column], cost(residuals[order]), cost(residuals[order[::-1]])
        gains = (left[-1] - left[:-1] - right[-2::-1]) * (np.diff(places) > 1e-4)
        at = SMALLEST_LEAF - 1 + gains[SMALLEST_LEAF - 1 : len(x) - SMALLEST_LEAF].argmax()
        if gains[at] > best[2]:
            best = column, places[at : at + 2].mean(), gains[at]
    return best


def resampled(leaves: list[np.ndarray], shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows of each leaf in turn, each as often as its share says, by systematic resampling."""
    running = np.concatenate([len(x) * shares[x] / shares[x].sum() for x in leaves]).cumsum()
    teeth = np.arange(len(running)) + rng.uniform(0.01, 0.99)
    return np.concatenate(leaves)[running.searchsorted(teeth)]
