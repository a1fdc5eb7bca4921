"""Regressing the return on the parameters, with four small networks.

Each network leaves out a quarter of the groups, so every episode has a prediction that has not seen
it. The loss is what no library's regressor offers: it takes each group's common noise out of
the residuals, and it forgives errors in proportion to how hopeless the network thinks a policy is.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from rlbayes.algorithms.reinforce import adam
from rlbayes.policies.network import effective_directions
from rlbayes.policies.policy import Policy
from rlbayes.sampling.moves import Gaussian
from rlbayes.sampling.surrogate.archive import GROUP, Archive

FOLDS = 4
BATCH = 32  # groups
LEARNING_RATE, MOST_STEPS = 0.02, 6000
WEIGHT_PRECISION = 0.03  # times the policy's size squared, for the Gaussian prior on each weight
TOLERANCE = 0.3  # an error in the log likelihood that is not worth removing
FORGIVENESS = 0.1  # the share of a policy's shortfall that its error may come to
HOPELESS = 10  # standard deviations below the level, in both halves of a policy's episodes
RAMPS = 80  # in all, among a rule's parameters
MEMBERS = np.ones((GROUP, 1), np.float32)  # sums over a group
Layers = list[np.ndarray]  # weights and biases in turn, with a network along the first axis


class Scale(NamedTuple):
    """Coordinates in which the prior, the draws and each mode are all of a handy size."""

    basis: np.ndarray  # the directions in which parameters matter
    frames: list[Gaussian]  # along those: the prior, the draws, and each mode
    knots: np.ndarray  # (knot, parameter): where a rule's return may jump
    level: float  # returns above this must be fitted closely
    unit: float

    @classmethod
    def of(
        cls,
        archive: Archive,
        at: float,
        modes: np.ndarray,
        policy: Policy,
        prior_scale: float,
        rng: np.random.Generator,
    ) -> "Scale":
        """Centred on the latest round, which was drawn at the temperature `at`."""
        basis, latest = effective_directions(policy.network), archive.latest()
        size, sampled = len(basis), latest.samples()
        frames = [
            Gaussian.prior(basis.shape[1], prior_scale),
            Gaussian.fit(sampled.points.reshape(-1, size) @ basis, prior_scale),
            *(Gaussian.around(mode @ basis, prior_scale, rng) for mode in modes),
        ]
        knots = np.empty((0, size))
        if policy.has_priors and size <= RAMPS // 10:
            shares = np.linspace(0.002, 0.998, min(RAMPS // size, 40) + 1)
            knots = np.quantile(latest.points.reshape(-1, size), shares, axis=0)
        level = sampled.returns.mean() - (at * sampled.drawn.std() if at < math.inf else 0)
        least = min(at, archive.returns.std()) or 1.0
        unit = max(least, (np.quantile(latest.returns, 0.95) - level) / 3)
        return cls(basis, frames, knots, level, unit)

    def inputs(self, points: np.ndarray) -> np.ndarray:
        """The points in each frame's own coordinates, with far ones drawn in."""
        views = [frame.whiten(points @ self.basis) for frame in self.frames]
        columns = [3 * np.arcsinh(np.hstack(views, dtype=np.float32) / 3) / math.sqrt(len(views))]
        if len(views) == 2:  # near a lone peak, J is a sum of squares along the draws' own axes
            columns.append(3 * np.arcsinh((views[1].astype(np.float32) ** 2 - 1) / 6))
        if len(self.knots):
            # A ramp between two knots lets a few weights make a step (Gorishniy et al. 2022).
            ramps = (points[:, None] - self.knots[:-1]) / (np.diff(self.knots, axis=0) + 1e-12)
            columns.append(np.clip(ramps, 0, 1).reshape(len(points), -1) - 0.5)
        return np.hstack(columns, dtype=np.float32)


class Fit(NamedTuple):
    """An estimate of the expected return."""

    scale: Scale
    layers: Layers

    def each(self, points: np.ndarray) -> np.ndarray:
        """Each network's estimate, of shape (FOLDS, points)."""
        output = _forward(self.layers, self.scale.inputs(points))[-1][..., 0]
        return self.scale.level + self.scale.unit * _link(output.astype(float))[0]

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self.each(points).mean(axis=0)

    def at(self, archive: Archive) -> np.ndarray:
        """Shape (FOLDS, group, member). Network g % FOLDS has not seen group g."""
        points = archive.points.reshape(-1, archive.points.shape[2])
        return self.each(points).reshape(FOLDS, -1, GROUP)


def _link(output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A return and its derivative. It falls ever faster, since bad policies can be vastly bad."""
    fall = np.exp(np.minimum(-output - 3, 20))
    return output - fall, 1 + fall


def _forward(layers: Layers, inputs: np.ndarray) -> Layers:
    """The inputs, each hidden layer, and the output."""
    values = [inputs]
    for depth in range(0, len(layers), 2):
        total = values[-1] @ layers[depth]
        total += layers[depth + 1]
        values.append(np.tanh(total, out=total) if depth + 2 < len(layers) else total)
    return values


def _backward(layers: Layers, values: Layers, delta: np.ndarray, gradients: Layers) -> None:
    """Fill in the gradient for each of `layers`, from the loss's derivative at the output."""
    ones = np.ones((1, delta.shape[1]), np.float32)
    for depth in reversed(range(len(layers) // 2)):
        below, turned = values[depth], layers[2 * depth].swapaxes(1, 2).copy()
        np.matmul(below.swapaxes(1, 2), delta, out=gradients[2 * depth])
        np.matmul(ones, delta, out=gradients[2 * depth + 1])
        if depth:
            delta = delta * turned if delta.shape[2] == 1 else delta @ turned
            delta *= 1 - below * below


def _loss_derivative(
    output: np.ndarray, returns: np.ndarray, own: np.ndarray, common: np.ndarray, most: np.ndarray
) -> np.ndarray:
    """The loss's derivative. `own` is each return's variance, and `common` a group's offset's.

    The weights follow the prediction and never the return, or high returns would count for more.
    No error counts for more than `most` standard deviations.
    """
    predicted, steepness = _link(output)
    weights = 1 / (own + (FORGIVENESS * np.minimum(predicted, 0)) ** 2)
    errors = np.minimum(predicted - returns, most / np.sqrt(weights))
    offsets = (weights * errors) @ MEMBERS / (weights @ MEMBERS + 1 / common)
    return weights * (errors - offsets) * steepness


def fit(
    archive: Archive, scale: Scale, temperature: float, effort: float, rng: np.random.Generator
) -> Fit:
    """Train the networks from scratch, by Adam. `effort` multiplies its steps."""
    groups, size = len(archive.points), scale.basis.shape[1]
    inputs = scale.inputs(archive.points.reshape(groups * GROUP, -1)).reshape(groups, GROUP, -1)
    floor = (TOLERANCE * min(temperature / scale.unit, 1)) ** 2
    own, common = (
        part / scale.unit**2 / archive.episodes[:, None] for part in archive.latest().noise()
    )
    # Under a vague prior, the first rounds' returns are lower by orders of magnitude.
    better = (archive.halves.max(axis=2) - scale.level) / scale.unit
    most = np.where(better < -HOPELESS * np.sqrt(1 + own + common), 3, np.inf)
    targets = (archive.returns - scale.level) / scale.unit
    columns = tuple(part.astype(np.float32) for part in (targets, own + floor, common + 1, most))
    seen = [np.flatnonzero(np.arange(groups) % FOLDS != fold) for fold in range(FOLDS)]

    width = 32 if size < 12 else 48
    steps = int(min(effort * (150 + 1.5 * (5 + size) * math.sqrt(groups)), MOST_STEPS))
    shapes = _shapes([inputs.shape[2], width, width, 1])
    weights = np.concatenate([_first_values(shape, rng).ravel() for shape in shapes])
    gradient, momentum, power = np.zeros((3, len(weights)), np.float32)
    layers, gradients = _views(weights, shapes), _views(gradient, shapes)
    batches = np.stack([rng.choice(rows, (steps, BATCH)) for rows in seen], axis=1)
    for step, batch in enumerate(batches):
        values = _forward(layers, inputs[batch].reshape(FOLDS, BATCH * GROUP, -1))
        delta = _loss_derivative(
            values[-1].reshape(FOLDS, BATCH, GROUP), *(x[batch] for x in columns)
        )
        _backward(layers, values, delta.reshape(FOLDS, -1, 1), gradients)
        gradient += WEIGHT_PRECISION * max(size, 4) ** 2 * BATCH / len(seen[0]) * weights
        direction, momentum, power = adam(gradient, momentum, power, step + 1, 0.02)
        weights -= LEARNING_RATE * min((step + 1) / 30, 1 - step / steps) * direction
    return Fit(scale, layers)


def _shapes(widths: list[int]) -> list[tuple[int, int, int]]:
    pairs = itertools.pairwise(widths)
    return [(FOLDS, rows, units) for sources, units in pairs for rows in (sources, 1)]


def _first_values(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, min(0.7 / math.sqrt(shape[1]), 0.3), shape).astype(np.float32)


def _views(flat: np.ndarray, shapes: list[tuple[int, int, int]]) -> Layers:
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
