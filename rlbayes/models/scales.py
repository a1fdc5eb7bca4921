"""The units and ranges of a log, so that a model does not depend on the user's."""

from statistics import NormalDist

import numpy as np

from rlbayes.models.dynamics import Dynamics
from rlbayes.models.logs import Log
from rlbayes.policies.spaces import Actions, Observations

MARGIN = 0.5  # observations stay within this share of the log's range, on either side of it


def _spread(values: np.ndarray, tail: float) -> np.ndarray:
    """Each column's standard deviation, as far as it shows without the two tails."""
    width = 2 * NormalDist().inv_cdf(1 - tail)
    middle = np.ptp(np.quantile(values, [tail, 1 - tail], axis=0, method="nearest"), axis=0) / width
    sd = values.std(axis=0) * (np.ptp(values, axis=0) > 0)
    return np.where(middle > 1e-6 * sd, middle, sd)


def blank(
    log: Log, rows: np.ndarray, ends: np.ndarray, seen: Observations, taken: Actions, tail: float
) -> Dynamics:
    """Dynamics that have learned nothing, in the units of these rows. Some of them are `ends`."""
    size, before, after = seen.size, log.observations[rows], log.observations[rows + 1]
    both = np.hstack([np.vstack([before, after]), np.tile(log.actions[rows], (2, 1))])
    rewards = log.rewards[rows if ends.all() else rows[~ends]]
    center, scale = np.median(both, axis=0), _spread(both, tail)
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
        scale=np.append(scale, _spread(rewards[:, None], tail)),
        stride=_spread(np.vstack([after - before, before - after]), tail) / scale[:size],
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
