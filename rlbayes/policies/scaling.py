"""What range of each observation a policy maps onto (-1, 1)."""

from typing import Any

import numpy as np

from rlbayes.policies.spaces import Observations


def given_ranges(name: str, ranges: Any, levels: np.ndarray) -> np.ndarray:
    """One (low, high) row a component, with NaN where the user gave none."""
    if ranges is None:
        return np.full((len(levels), 2), np.nan)
    if levels.all():
        raise ValueError(f"{name}= scales continuous components, and these are all discrete.")
    message = (
        f"{name} must hold a finite (low, high) pair with low < high, or None, for each of the "
        f"{len(levels)} components. Got {ranges!r}."
    )
    try:
        bounds = np.array([(np.nan, np.nan) if pair is None else pair for pair in ranges], float)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    if bounds.shape != (len(levels), 2):
        raise ValueError(message)
    given = bounds[[pair is not None for pair in ranges]]
    if not (np.isfinite(given).all() and (given[:, 0] < given[:, 1]).all()):
        raise ValueError(message)
    return bounds


def learned_ranges(rows: np.ndarray, seen: Observations, is_triangular: bool) -> np.ndarray:
    """What to map onto (-1, 1), from a random policy's observations and the space's bounds."""
    center, spread = rows.mean(axis=0), rows.std(axis=0)
    # Bounds are only a hint, and are dropped where they are vast or an observation has broken them.
    slack = 1e-6 * abs(rows).max(axis=0)
    is_true = (seen.low <= rows.min(axis=0) + slack) & (rows.max(axis=0) - slack <= seen.high)
    is_useful = is_true & (seen.low < seen.high) & (abs(seen.low) < 1e8) & (abs(seen.high) < 1e8)
    low, high = np.where(is_useful, [seen.low, seen.high], np.nan)
    half_width = (high - low) / 2
    is_constant = spread <= 1e-12 * abs(center)
    spread = np.where(is_constant, np.fmin(np.where(center, abs(center), 1), half_width), spread)
    if is_triangular:  # cover what was seen with room to spare, but nothing the space rules out
        ends = np.fmax(center - 6 * spread, low), np.fmin(center + 6 * spread, high)
        return np.column_stack(ends)
    # A good policy often goes further than a random one, if the bounds leave room.
    scale = spread * np.sqrt(np.nan_to_num(np.clip(half_width / spread, 1, 16), nan=1))
    return np.column_stack([center - scale, center + scale])
