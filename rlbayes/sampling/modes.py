"""Finding the good policies that tempering misses.

Tempering follows the prior's mass, so a sparse reward or a narrow mode can escape every population
alike. A search looks for candidates far beyond the prior. One that earns much more than the
particles is walked toward the prior, and `Population.including` then gives its mode the weight that
is due.
"""

import math

import numpy as np

from rlbayes.algorithms.comparing import Pairs, pairs
from rlbayes.algorithms.search import Finalists, random_search
from rlbayes.algorithms.smc import RULE_FACTOR, SMC
from rlbayes.checks import episode_keys
from rlbayes.policies import network
from rlbayes.policies.policy import Policy
from rlbayes.rollouts.simulator import Simulator
from rlbayes.sampling.population import Population
from rlbayes.sampling.target import Target

WIDTHS = 1, 3, 10, 10  # of the search, in the prior's sd. Wide policies hardly act at random.
RULE_WIDTHS = 1, 1, 1, 2  # a rule's priors say where it makes sense to look
PARTICLES = 32  # of the optimiser
PATIENCE = 8  # how many times its budget the search may spend while no return has varied
LEAST_HEIGHT = 4.0  # in temperatures. A lower mode that no particle has met holds little mass.
WALKERS, MODE_POINTS = 16, 512


def given_candidates(policy: Policy) -> np.ndarray:
    """A trained policy shows where good policies are."""
    return policy.members[: int(policy.is_trained)]


def search(
    simulator: Simulator, policy: Policy, scale: float, episodes: int, rng: np.random.Generator
) -> np.ndarray:
    """An optimised policy and the best random one, or none if every episode earned the same.

    Half the episodes go to random policies, and half to the optimiser "smc".
    """
    size, began, steps = policy.network.size, simulator.episodes, simulator.steps
    count = int(np.clip(2**20 // size, PARTICLES, max(episodes // 2, PARTICLES)))
    finds: list[Finalists] = []
    while simulator.episodes - began < episodes // 2 * (1 if finds else PATIENCE):
        widths = scale * rng.choice(RULE_WIDTHS if policy.has_priors else WIDTHS, (count, 1))
        points = widths * rng.standard_normal((count, size))
        if found := random_search(simulator, policy, points, rng, PARTICLES):
            finds.append(found)
    if not finds:
        return np.empty((0, size))
    found = max(finds, key=lambda each: each.returns.max())
    starts = found.points[np.argsort(-found.returns, kind="stable")]
    if policy.has_scores:
        copied = _imitation(simulator, policy, found.points[0], found.keys[:1], max(WIDTHS) * scale)
        starts = np.vstack([starts[:1], copied, starts[1:]])

    prior_scale = 1 / RULE_FACTOR if policy.has_priors else WIDTHS[1] * scale
    half_life = max(episodes / 1600, 0.25)  # about a quarter of its stages
    method = SMC(
        particles=PARTICLES, prior_scale=prior_scale, half_life=half_life, scale_layers=False
    )
    centred = policy.with_parameters(np.zeros(size))
    state = method.start(simulator, centred, rng)
    state = state._replace(parameters=starts[0], particles=np.resize(starts, (PARTICLES, size)))
    # Better policies may last far longer, so it is held to as many steps as the random ones took.
    last_step, last_episode = 2 * simulator.steps - steps, simulator.episodes + episodes // 2
    while simulator.steps < last_step and simulator.episodes < last_episode:
        state, _ = method.step(state, simulator, centred, rng)
    return np.array([state.parameters, starts[0]])


def _imitation(
    simulator: Simulator, policy: Policy, theta: np.ndarray, key: np.ndarray, scale: float
) -> np.ndarray:
    """A policy that does on purpose what `theta` did in the episode with this key.

    A rare reward is first met by chance, so the policy that met it seldom meets it again.
    """
    from scipy.optimize import minimize

    episode = simulator.run(policy, theta, key, trace=True)
    steps = episode.observations, episode.choices, np.ones(len(episode.rewards)), episode.lengths[0]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        (score,), log_p = network.scores(policy.network, point, *steps)
        return point @ point / (2 * scale**2) - log_p.sum(), point / scale**2 - score

    return minimize(loss, 0.1 * theta, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x


def missed(
    simulator: Simulator,
    policy: Policy,
    target: Target,
    population: Population,
    candidates: np.ndarray,
    episodes: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Points on each mode that a candidate stands on, and the population does not.

    The shape is (mode, point, parameter). It looks no further once it has played so many episodes.
    """
    margin = (LEAST_HEIGHT + 3 * population.values.std()) * target.temperature
    modes: list[np.ndarray] = []
    last_episode = simulator.episodes + episodes
    for candidate in candidates:
        if simulator.episodes > last_episode:
            break
        played = pairs(simulator, policy, candidate, rng.permutation(population.points), rng)
        heights = next(each for each in played if each.is_clear(margin) or len(each.new) >= 64)
        if heights.gain - 2 * heights.error > margin:
            scale = target.prior_scale
            modes.append(_walk(simulator, policy, scale, candidate, heights, episodes, rng))
    return distinct(modes)


def distinct(modes: list[np.ndarray]) -> np.ndarray:
    """The modes that do not overlap an earlier one."""
    kept: list[np.ndarray] = []
    for mode in modes:
        gaps = (
            (mode.mean(0) - other.mean(0)) ** 2 - 4 * (mode.var(0) + other.var(0)) for other in kept
        )
        if all(gap.max() > 0 for gap in gaps):
            kept.append(mode)
    return np.array(kept)


def _walk(
    simulator: Simulator,
    policy: Policy,
    prior_scale: float,
    candidate: np.ndarray,
    heights: Pairs,
    episodes: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Walk from `candidate` under the prior, but never lose a quarter of its gain.

    The search finds its candidates far beyond the prior. This brings them as near as the mode
    reaches.
    """
    level, each = heights.new.mean() - heights.gain / 4, episodes / WALKERS
    enough = np.clip((8 * heights.new.std() / heights.gain) ** 2, 8, 64)  # to see such a loss
    sweeps = 128 + 8 * len(candidate)  # each moves only a few parameters
    repeats = math.ceil(min(enough, 2 * each / sweeps))
    points, visited, shape = np.tile(candidate, (WALKERS, 1)), [], (WALKERS, len(candidate))
    for _ in range(int(np.clip(each / repeats, 4, sweeps))):
        # Mostly long steps in a few parameters, and some short ones for a narrow mode.
        is_moved = rng.random(shape) < len(candidate) ** -rng.uniform(0.3, 1, (WALKERS, 1))
        steps = is_moved * 1000 ** -(rng.random((WALKERS, 1)) ** 4)
        proposals = np.sqrt(1 - steps**2) * points + steps * rng.normal(0, prior_scale, shape)
        returns = simulator.run(policy, proposals, episode_keys(rng, repeats, WALKERS)).returns
        points = np.where(returns.mean(axis=1, keepdims=True) >= level, proposals, points)
        visited.append(points)
    return rng.choice(np.concatenate(visited[-len(visited) // 4 :]), MODE_POINTS)
