"""Drawing dynamics from a log, and choosing their form by how they do on rows held out.

The log is cut into stretches. Each draw leaves out a fifth of them, and weighs the others at
random, as in Rubin's Bayesian bootstrap (1981). So the draws differ by about as much as the log
leaves in doubt, and every stretch can be forecast by a draw that has not seen it.
"""

from typing import Any, NamedTuple

import numpy as np

from rlbayes._engine import WIDTH, compile_kernel, plain_block
from rlbayes.models import dynamics, noise
from rlbayes.models.dynamics import DRAW, INPUTS, Dynamics
from rlbayes.models.logs import Log
from rlbayes.models.regression import LOGIT_SD, UNITS, Regression, predict
from rlbayes.policies.spaces import Actions, Observations

FOLDS = 5
FEWEST_STEPS, MOST_STEPS, MOST_STARTS, MOST_INPUTS = 20, 8000, 1000, 32
HISTORIES = 1, 2, 4, 8, 16  # rows
WORTH = 0.03  # the share of the held-out error that a richer form must save
MARGIN = 0.5  # observations stay within this share of the log's range, on either side of it
BEYOND = 0.3  # the prior's sd for a change of slope at the edge of the log's range
WILD = 5.0  # standard deviations from the center, at which a row counts half


class Fit(NamedTuple):
    """The draws, and how they did on the stretches that they had not seen."""

    dynamics: Dynamics
    steps: int  # that they were fitted to
    stretch: int  # the most steps in a free run
    errors: (
        np.ndarray
    )  # (span, observation): root mean squares over 1, 2, 4, ... steps of a free run
    baseline: np.ndarray  # the same, for the forecast that nothing changes
    step_errors: np.ndarray  # of each standardised change and the reward, after one step
    action_doubt: float = 0.0  # `doubt` at the logged observations, under random actions

    @property
    def history(self) -> int:
        return self.dynamics.starts.shape[1] // self.dynamics.seen.shape[1]

    @property
    def is_linear(self) -> bool:
        return not self.dynamics.weights[:, : len(self.dynamics.stride), -1].any()

    @property
    def scores(self) -> np.ndarray:
        """For each span, the mean logarithm of the error's share of the baseline's, down to 1%."""
        moves = self.baseline[0] > 0
        shares = self.errors[:, moves] / self.baseline[:, moves] if moves.any() else np.ones((1, 1))
        return np.log(shares + 0.01).mean(axis=1)

    @property
    def score(self) -> float:
        return float(self.scores.mean())

    def doubt(self, inputs: np.ndarray) -> float:
        """The draws' disagreement at these rows, in units of their error on the held-out ones."""
        x = self.dynamics.features(inputs)
        outputs = [predict(tables[:-1], x) for tables in self.dynamics.weights]
        ratios = np.var(outputs, axis=0, ddof=1).mean(axis=0) / (self.step_errors**2 + 0.03**2)
        return float(np.sqrt(ratios.max()))


def check_width(observations: int, actions: int) -> None:
    """Refuse what would take too long to fit."""
    if observations + actions > MOST_INPUTS:
        raise ValueError(
            f"A model takes at most {MOST_INPUTS} observations and actions together, and is meant "
            f'for about ten. Got {observations + actions}. Use fewer, or train with "bac".'
        )


def inputs(found: Dynamics, log: Log, rows: np.ndarray, history: int) -> np.ndarray:
    """The inputs at these rows, each of which must have `history - 1` rows before it."""
    size = len(found.stride)

    def standardised(at: np.ndarray) -> np.ndarray:
        both = np.hstack([log.observations[at], log.actions[at]])
        return (both - found.center[:-1]) / found.scale[:-1]

    parts = [later := standardised(rows)]
    for lag in range(1, history):
        earlier = standardised(rows - lag)
        changes = (later - earlier)[:, :size] / np.where(found.stride, found.stride, 1)
        parts, later = [*parts, changes, earlier[:, size:]], earlier
    return np.hstack(parts)


def _spread(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, but not so that a few wild rows can set it."""
    middle = np.diff(np.quantile(values, [0.1, 0.9], axis=0), axis=0)[0] / 2.56
    sd = values.std(axis=0) * (np.ptp(values, axis=0) > 0)
    return np.where(middle > 1e-6 * sd, middle, sd)


class Fitter:
    """One log, cut into stretches, and each draw's share of each row."""

    def __init__(
        self, log: Log, seen: Observations, taken: Actions, draws: int, rng: np.random.Generator
    ) -> None:
        self.log, self.taken, self.rng, self.size = log, taken, rng, seen.size
        rows = np.flatnonzero(log.is_linked)
        self.stretch = int(np.clip(len(rows) // 15, 2, 50))
        stretches = np.arange(len(rows)) // self.stretch
        kept = rng.permutation(stretches[-1] + 1)[: MOST_STEPS // self.stretch]
        self.rows = rows[np.isin(stretches, kept)]
        self.stretches = np.unique(stretches[np.isin(stretches, kept)], return_inverse=True)[1]
        self.ages, self.ends = log.ages[self.rows], log.is_end[self.rows + 1]
        self.blank = self._scaled(seen)
        self.targets = self._targets(self.rows)

        distances = abs(inputs(self.blank, log, self.rows, 1)[:, : self.size]).max(axis=1)
        self.calm = 1 / (1 + (distances / WILD) ** 4)
        # With the fold that is left out, a stretch's shares have a mean and a variance of 1.
        shares = rng.gamma(5 / 3, size=(draws, len(kept)))
        shares[np.arange(draws)[:, None] % FOLDS == np.arange(len(kept)) % FOLDS] = 0
        self.shares = (shares / shares.mean(axis=0))[:, self.stretches]
        near = self.blank.seen.shape[1]
        self.histories = [
            h
            for h in HISTORIES
            if h == 1 or np.sum(self.ages >= h - 1) >= max(0.6 * len(self.rows), 4 * h * near)
        ]

    def _scaled(self, seen: Observations) -> Dynamics:
        """Dynamics with their units and ranges, and nothing learned."""
        log, rows, taken, size = self.log, self.rows, self.taken, self.size
        before, after = log.observations[rows], log.observations[rows + 1]
        both = np.hstack([np.vstack([before, after]), np.tile(log.actions[rows], (2, 1))])
        rewards = log.rewards[rows[~self.ends] if (~self.ends).any() else rows]
        center, scale = np.median(both, axis=0), _spread(both)
        widths = np.ptp(taken.ranges, axis=1) if taken.is_continuous else taken.levels
        scale = np.where(scale, scale, np.append(abs(center[:size]), widths / 4))
        scale = np.where(scale, scale, 1)
        changes = np.vstack([after - before, before - after])
        low, high = both.min(axis=0), both.max(axis=0)
        margin = MARGIN * np.maximum(high - low, scale)[:size]
        is_whole = (both == np.rint(both)).all(axis=0)
        is_whole[size:] = taken.is_whole
        limits = np.array([low[:size] - margin, high[:size] + margin])
        limits = np.where(is_whole[:size], np.rint(limits), limits)
        space = np.array([seen.low, seen.high]) - seen.start  # it counts unless the log breaks it
        limits = limits.clip(
            *np.where([space[0] <= low[:size], space[1] >= high[:size]], space, limits)
        )
        endings = np.column_stack([(after - center[:size]) / scale[:size], log.rewards[rows]])
        return Dynamics(
            center=np.append(center, np.median(rewards)),
            scale=np.append(scale, _spread(rewards[:, None])),
            stride=_spread(changes) / scale[:size],
            seen=(np.array([low, high]) - center) / scale,
            limits=limits,
            is_whole=is_whole,
            starts=np.zeros((1, len(center))),
            weights=np.zeros(0),
            tree=np.array([[-1.0, 0, 0, 1]]),
            noise=np.zeros(0),
            endings=endings[self.ends],
        )

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        log, blank = self.log, self.blank
        changes = log.observations[rows + 1] - log.observations[rows]
        units = np.append(blank.stride * blank.scale[: self.size], blank.scale[-1])
        values = np.column_stack([changes, log.rewards[rows] - blank.center[-1]])
        return values / np.where(units, units, np.inf)

    def _tables(self, shares: np.ndarray, history: int, outputs: range, units: int) -> np.ndarray:
        """One draw's weights for some outputs: as they were fitted, and then randomised."""
        near, is_usable = self.blank.seen.shape[1], self.ages >= history - 1
        x = self.blank.features(inputs(self.blank, self.log, self.rows[is_usable], history))
        shape = x.shape[1], history * near
        tables = np.zeros((2, self.size + 2, shape[0] + 1, WIDTH))
        for j in outputs:
            own = (shares * self.calm * ~(self.ends & (j == self.size)))[is_usable]
            if (used := own > 0).any():
                y = self.targets[is_usable, j][used]
                regression = Regression(x[used, :-near], near, units * y.any(), self.rng)
                precisions = regression.fit_numbers(y, own[used])
                tables[0, j] = regression.table(*shape)
                regression.randomise(precisions)
                tables[1, j] = regression.table(*shape)
        return tables

    def _end_table(self, history: int) -> np.ndarray:
        """One draw's log odds that an observation is terminal."""
        x, near = inputs(self.blank, self.log, self.rows + 1, 1), self.blank.seen.shape[1]
        x = np.column_stack([x[:, : self.size], np.ones(len(x))])
        regression = Regression(x, self.size, UNITS // 2, self.rng)
        regression.fit_events(self.ends, np.where(self.ends, 1, self.rng.exponential(size=len(x))))
        return regression.table((history + 1) * near + 1, history * near)

    def candidate(self, history: int, units: int) -> Fit:
        """The changes alone, for each fold, tried with no noise on the stretches held out.

        Even shares make the comparison less noisy. Hidden units are too dear to fit twice, so they
        have their draws' shares, and must win in spite of those.
        """
        shares = self.shares[:FOLDS] if units else np.sign(self.shares[:FOLDS])
        tables = np.array([self._tables(x, history, range(self.size), units) for x in shares])
        found = self.blank._replace(
            starts=np.zeros((1, history * self.blank.seen.shape[1])),
            weights=tables[:, 0],
            noise=np.zeros((FOLDS, 1, self.size + 1)),
        )
        # All candidates are tried on the same rows, which the longest history can use.
        is_tried = self.ages >= self.histories[-1] - 1
        rows, stretches = self.rows[is_tried], self.stretches[is_tried]
        first = np.flatnonzero(
            (np.diff(rows, prepend=-2) > 1) | (np.diff(stretches, prepend=-1) > 0)
        )
        lengths, observations = np.diff(first, append=len(rows)), self.log.observations
        calm = np.minimum.reduceat(self.calm[is_tried], first)
        run = FreeRun(found, self.log, rows[first], stretches[first] % FOLDS)
        squares = np.zeros((lengths.max(), 2, self.size))
        for age in range(len(squares)):
            at = first + np.minimum(age, lengths - 1)
            guesses = np.array([run.step(self.log.actions[rows[at]]), observations[rows[first]]])
            squares[age] = (calm * (age < lengths)) @ (guesses - observations[rows[at] + 1]) ** 2
        spans = np.minimum(2 ** np.arange(1 + (len(squares) - 1).bit_length()), len(squares))
        counts = np.minimum(spans[:, None], lengths) @ calm
        errors, baseline = np.sqrt(squares.cumsum(axis=0)[spans - 1].T / counts).transpose(1, 2, 0)
        found = found._replace(weights=tables[:, 1])
        return Fit(found, len(self.rows), int(lengths.max()), errors, baseline, np.zeros(0))

    def completed(self, chosen: Fit) -> Fit:
        """The chosen form with all its draws, their rewards, ends, noise and starts."""
        size, history, rng = self.size, chosen.history, self.rng
        draws, near = len(self.shares), self.blank.seen.shape[1]
        units, done = (0, []) if chosen.is_linear else (UNITS, list(chosen.dynamics.weights))
        more = [self._tables(x, history, range(size), units)[1] for x in self.shares[len(done) :]]
        weights = np.array(done + more)
        for shares, tables in zip(self.shares, weights, strict=True):
            tables += self._tables(shares, history, range(size, size + 1), UNITS)[1]
            if self.ends.any():
                tables[-1] = self._end_table(history)
        beyond = rng.normal(0, BEYOND, (draws, size + 2, near))
        beyond[:, -1] *= LOGIT_SD * (np.arange(near) < size)
        weights[:, :, -1 - near : -1, 0] = beyond - beyond.mean(axis=0)

        is_usable = self.ages >= history - 1
        x = inputs(self.blank, self.log, self.rows[is_usable], history)
        predicted = np.array([predict(tables[:-1], self.blank.features(x)) for tables in weights])
        residuals = self.targets[is_usable] - predicted
        residuals[:, self.ends[is_usable], size] = 0
        tree, leaves = noise.grow(x[:, :near], residuals.mean(axis=0))
        picks = [noise.resampled(leaves, shares[is_usable] + 0.05, rng) for shares in self.shares]
        noises = np.array([each[rows] for each, rows in zip(residuals, picks, strict=True)])
        found = self.blank._replace(weights=weights, tree=tree, noise=noises)
        found = found._replace(starts=self._starts(found, x))

        held_out = residuals[self.stretches[is_usable] % FOLDS, np.arange(len(x))]
        step_errors = np.sqrt(np.average(held_out**2, axis=0, weights=self.calm[is_usable]))
        fit = chosen._replace(dynamics=found, step_errors=step_errors)
        x = x[rng.integers(len(x), size=500)]
        x[:, size:near] = x[rng.permutation(len(x)), size:near]
        x[:, size:near] += (np.ptp(found.seen, axis=0) == 0)[size:]
        return fit._replace(action_doubt=fit.doubt(x))

    def _starts(self, found: Dynamics, x: np.ndarray) -> np.ndarray:
        """Each episode's first observation, taken to have been at rest under some one action.

        That action is the one, of a few in the log, that best explains the episode's first steps.
        """
        log, size, near = self.log, self.size, found.seen.shape[1]
        linked, lags = np.flatnonzero(log.is_linked), x.shape[1] // near - 1
        rows = linked[np.diff(log.is_first.cumsum()[linked], prepend=0) > 0]
        rows = self.rng.permutation(rows)[:MOST_STARTS]
        now, holds = inputs(found, log, rows, 1), x[self.rng.integers(len(x), size=32), size:near]
        holds = np.vstack([holds, found.seen[:, size:]])
        pasts = np.tile(np.hstack([np.zeros((len(holds), size)), holds]), lags)
        errors, is_live = np.zeros((len(rows), len(pasts))), np.ones(len(rows), bool)
        for age in range(lags):
            is_live &= log.is_linked[np.minimum(rows + age, len(log.rewards) - 1)]
            known = inputs(found, log, rows[is_live] + age, age + 1)
            for k, past in enumerate(pasts):
                whole = np.hstack([known, np.tile(past[age * near :], (len(known), 1))])
                guess = predict(found.weights[0, :size], found.features(whole))
                errors[is_live, k] += (
                    (guess - self._targets(rows[is_live] + age)[:, :size]) ** 2
                ).sum(axis=1)
        return np.hstack([now, pasts[errors.argmin(axis=1)]])


class FreeRun:
    """Episodes that begin at rows of a log, and are then told only the actions."""

    def __init__(self, found: Dynamics, log: Log, rows: np.ndarray, draws: np.ndarray) -> None:
        self.size, near, width = len(found.stride), found.seen.shape[1], found.starts.shape[1]
        endless = found._replace(endings=np.zeros(0), is_whole=0 * found.is_whole).constants()
        self.block = plain_block(len(rows), self.size + INPUTS + width, near - self.size, endless)
        self.block.state[self.size + DRAW] = draws
        self.block.state[self.size + INPUTS :] = inputs(found, log, rows, width // near).T

    def step(self, actions: np.ndarray, keys: Any = 0) -> np.ndarray:
        """The next observation of each episode, a row each."""
        self.block.action[:], self.block.key[:] = actions.T, keys
        compile_kernel(dynamics.step).fast(self.block)
        return self.block.state[: self.size].T


def fit(log: Log, seen: Observations, taken: Actions, draws: int, rng: np.random.Generator) -> Fit:
    """Try a linear form with each history, and hidden units with the shortest and the best."""
    fitter = Fitter(log, seen, taken, draws, rng)

    def best(*candidates: Fit) -> Fit:
        least = min(each.score for each in candidates)
        return next(each for each in candidates if each.score <= least + WORTH)

    linear = best(*(fitter.candidate(history, 0) for history in fitter.histories))
    candidates = [linear]
    if linear.score > np.log(0.015):
        candidates.append(fitter.candidate(1, UNITS))
        if linear.history > 1 and candidates[1].score > linear.score - np.log(2):
            candidates.append(fitter.candidate(linear.history, UNITS))
    return fitter.completed(best(*candidates))
