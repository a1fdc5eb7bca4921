"""Small Gymnasium environments for the tests."""

import bisect
import functools
import statistics

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlbayes as rb

MDP = "rlbayes/RandomMDP-v0"
NORMAL = statistics.NormalDist()


def brief(name):
    """An algorithm by name, but with a short search if it has one in a model."""
    return rb.ModelBased(search_steps=20_000) if name == "model-based" else name


def as_function(name, **kwargs):
    """The same environment, on the Gymnasium path."""
    return lambda: gym.make(name, disable_env_checker=True, **kwargs)


class Sign(gym.Env):
    """Five steps, each paying `pay` for naming the side of `offset` on which the observation is."""

    action_space = spaces.Discrete(2)

    def __init__(self, scale=1.0, offset=0.0, pay=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.scale, self.offset, self.pay = scale, offset, pay

    def show(self):
        self.x = self.np_random.normal()
        return np.array([self.offset + self.scale * self.x])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show(), {}

    def step(self, action):
        reward, self.t = self.pay * (action == (self.x > 0)), self.t + 1
        return self.show(), reward, self.t == 5, False, {}


class Ledger:
    """Makes environments that count what is done to them, and can fail at one step."""

    def __init__(self, make=Sign, fail_at=None, fault=None):
        self.make, self.fail_at, self.fault = make, fail_at, fault
        self.steps = self.resets = self.open = 0

    def __call__(self):
        ledger = self

        class Counted(gym.Wrapper):
            def reset(self, **kwargs):
                ledger.resets += 1
                return super().reset(**kwargs)

            def step(self, action):
                ledger.steps += 1
                outcome = super().step(action)
                return ledger.fault(*outcome) if ledger.steps == ledger.fail_at else outcome

            def close(self):
                ledger.open -= 1

        self.open += 1
        return Counted(self.make())


class AnySpaces(gym.Env):
    """Random observations, and a check that each action is in its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self.observation_space.sample(), self.np_random.random(), False, self.t == 3, {}


class PlainMDP(gym.Env):
    """A finite MDP in plain Python, with a generator that is quick to seed."""

    def __init__(self, start, transitions, rewards, noise, horizon):
        self.observation_space, self.action_space = map(spaces.Discrete, rewards.shape[:2])
        self.start, self.transitions = (
            start.cumsum()[:-1].tolist(),
            transitions.cumsum(-1)[..., :-1].tolist(),
        )
        self.rewards, self.noise, self.horizon = rewards.tolist(), noise.tolist(), horizon

    @classmethod
    def like(cls, mdp):
        return functools.partial(
            cls, mdp.start, mdp.transitions, mdp.rewards, mdp.reward_noise, mdp.horizon
        )

    def uniform(self):  # Knuth's linear congruential generator; the seeds are already random
        self.bits = (self.bits * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.bits + 1) / (2**64 + 2048)

    def reset(self, *, seed=None, options=None):
        self.bits, self.t = seed, 0
        self.state = bisect.bisect(self.start, self.uniform())
        return self.state, {}

    def step(self, action):
        s, self.t = self.state, self.t + 1
        self.state = following = bisect.bisect(self.transitions[s][action], self.uniform())
        reward = self.rewards[s][action][following]
        if sd := self.noise[s][action][following]:
            reward += sd * NORMAL.inv_cdf(self.uniform())
        return self.state, reward, self.t == self.horizon, False, {}
