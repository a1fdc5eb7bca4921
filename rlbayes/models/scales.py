"""The units and ranges of a log, so that a model does not depend on the user's."""

import numpy as np

from rlbayes.models.dynamics import Dynamics
from rlbayes.models.logs import Log
from rlbayes.policies.spaces import Actions, Observations

MARGIN = 0.5  # observations stay within this share of the log's range, on either side of it
TAIL = 0.01  # of a column's values, at each end, play no part in its scale


def _spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation with the two tails drawn in, unless it varies only there."""
    ends = np.quantile(values, [TAIL, 1 - TAIL], axis=0, method="nearest")
    middle, whole = (x.std(axis=0) * (np.ptp(x, axis=0) > 0) for x in (values.clip(*ends), values))
    return np.where(middle > 1e-6 * whole, middle, whole)


def blank(
    log: Log, rows: np.ndarray, is_tame: np.ndarray, seen: Observations, taken: Actions
) -> Dynamics:
    """Dynamics that have learned nothing, with the range of these rows and the tame ones' units."""
    size, before, after = seen.size, log.observations[rows], log.observations[rows + 1]
    both = np.hstack([np.vstack([before, after]), np.tile(log.actions[rows], (2, 1))])
    ends, twice = log.is_end[rows + 1], np.tile(is_tame, 2)
    rewards = log.rewards[rows[is_tame & ~ends] if (is_tame & ~ends).any() else rows]
    center, scale = np.median(both[twice], axis=0), _spread(both[twice])
    distances = np.median(abs(log.observations[log.starts] - center[:size]), axis=0)
    scale[:size] = np.maximum(scale[:size], distances / 3)  # no usual start is wild
    widths = np.ptp(taken.ranges, axis=1) if taken.is_continuous else taken.levels
    for stand_in in (np.append(abs(center[:size]), widths / 4), 1):  # for what never varied
        scale = np.where(scale, scale, stand_in)
    is_whole = (both == np.rint(both)).all(axis=0)
    is_whole[size:] = taken.is_whole

    low, high = reach = np.array([both.min(axis=0), both.max(axis=0)])
    bounds = (reach + np.outer([-MARGIN, MARGIN], np.maximum(high - low, scale)))[:, :size]
    bounds = np.where(is_whole[:size], np.rint(bounds), bounds)
    space = np.array([seen.low, seen.high]) - seen.start  # it counts, unless the log breaks it
    bounds = bounds.clip(
        *np.where([space[0] <= low[:size], space[1] >= high[:size]], space, bounds)
    )
    endings = np.column_stack([(after - center[:size]) / scale[:size], log.rewards[rows]])
    return Dynamics(
        center=np.append(center, np.median(rewards)),
        scale=np.append(scale, _spread(rewards[:, None])),
        stride=_spread(np.vstack([after - before, before - after])[twice]) / scale[:size],
        seen=(reach - center) / scale,
        limits=(bounds - center[:size]) / scale[:size],
        bounds=bounds,
        is_whole=is_whole,
        starts=np.zeros((1, len(center))),
        weights=np.zeros(0),
        tree=np.array([[-1.0, 0, 0, 1]]),
        noise=np.zeros(0),
        endings=endings[ends],
    )
