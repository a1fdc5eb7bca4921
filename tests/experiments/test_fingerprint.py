import argparse
import collections
import dataclasses
import functools
import os
import subprocess
import sys
import types
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from rlbayes.experiments import fingerprint
from rlbayes.rollouts.source import Source
from tests.toys import Sign


@dataclasses.dataclass(slots=True)
class Config:
    prize: float


def loop(prize):
    value = types.SimpleNamespace(prize=prize)
    value.itself = value
    return value


def module(prize):
    value = types.ModuleType("config")
    value.prize = prize
    return value


HOLDERS = [
    Config,
    loop,
    lambda prize: argparse.Namespace(prize=prize),
    lambda prize: type("Settings", (), {"prize": prize}),
    lambda prize: {"a": {"b": {"c": {"d": {"e": [{"f": Config(prize)}]}}}}},
    lambda prize: {prize, "text"},
    lambda prize: Path(f"{prize}.csv"),
    lambda prize: functools.partial(max, prize),
    lambda prize: collections.deque([prize]),
    lambda prize: pd.DataFrame({"prize": [prize]}),
    lambda prize: np.array([prize, None]),
]
SETTINGS = None


class Late(Sign):
    """It has settings that no short walk reveals."""

    def __init__(self, options=None):
        super().__init__()
        self.options = options

    def bonus(self):
        return [SETTINGS.prize for _ in range(2)]


def digest(env):
    return fingerprint.of_environment(Source(env))


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_option_counts_whatever_holds_it(holder):
    first, again, other = (digest(functools.partial(Late, holder(x))) for x in (1, 1, 1000))
    assert first == again != other


@pytest.mark.parametrize("holder", [*HOLDERS[:4], module])
def test_so_does_a_global_that_a_method_names(holder, monkeypatch):
    digests = []
    for prize in (1, 1, 1000):
        monkeypatch.setitem(globals(), "SETTINGS", holder(prize))
        digests.append(digest(Late))
    assert digests[0] == digests[1] != digests[2]


def test_another_process_agrees():
    code = "from tests.experiments.test_fingerprint import usual; print(usual())"
    environment, root = os.environ | {"PYTHONHASHSEED": "7"}, Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=root)
    assert output.decode().strip() == str(usual())


def usual():
    def timed():
        return gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))

    envs = "Taxi-v4", "Blackjack-v1", "rlbayes/RandomMDP-v0", "rlbayes/HeatingCoil-v0", timed
    return [digest(env) for env in (*envs, lambda: Late([np.random.default_rng(), {"a", "b"}]))]
