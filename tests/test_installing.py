import os
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium as gym
import pytest

import rlbayes as rb

ROOT = Path(__file__).parents[1]
USE = """
import os, rlbayes as rb
assert "site-packages" in rb.__file__ and os.path.exists(os.path.dirname(rb.__file__) + "/py.typed")
assert len(rb.train("mh", "CartPole-v1", iterations=5).history) == 5
posterior = rb.sample_posterior("rlbayes/RandomMDP-v0", temperature=1, draws=100)
try:
    posterior.to_arviz()
except ImportError as error:
    print(posterior.draws.shape, error)
"""


def test_importing_leaves_the_heavy_packages_alone():
    code = "import sys, rlbayes; print({'pandas', 'matplotlib', 'scipy.stats'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_a_read_only_install_outside_the_checkout(route, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    python, source = tmp_path / "env/bin/python", f"git+{ROOT.as_uri()}"
    if route == "wheel":
        subprocess.run(
            [python, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
        )
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-compile", source], check=True)
    # Permissions do not bind root, so a file stands where each cache folder would go.
    for init in tmp_path.glob("env/lib/*/site-packages/rlbayes/**/__init__.py"):
        (init.parent / "__pycache__").touch()
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    output = subprocess.check_output([python, "-c", USE], cwd=tmp_path, env=environment, text=True)
    assert "(4, 100, 40)" in output
    assert "rlbayes[arviz]" in output


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["RandomMDP", "CartPole", "HeatingCoil", "RingRoad"])
def test_stable_baselines3(name):
    sb3 = pytest.importorskip("stable_baselines3", reason='needs the extra "peers"')
    from stable_baselines3.common.evaluation import evaluate_policy

    env = gym.make(f"rlbayes/{name}-v0", max_episode_steps=20)
    assert sb3.PPO("MlpPolicy", env, n_steps=64, seed=0).learn(128).num_timesteps == 128
    policy = rb.train("reinforce", env, iterations=3).policy
    theirs, sd = evaluate_policy(policy, env, n_eval_episodes=100)
    ours = rb.evaluate(policy, env, episodes=100, deterministic=True).returns.mean()
    assert theirs == pytest.approx(ours, abs=0.6 * sd + 1e-6)
