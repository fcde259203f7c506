"""What every bundled task promises as a Gymnasium env."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_hybrid.envs import canvas
from tests.envs.helpers import TASKS, action, make


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")  # parameters are in native units
def test_passes_gymnasiums_checker(task):
    env = make(task).unwrapped
    check_env(env)
    assert env.active_when == "by_position"
    assert env.observation_space.is_bounded()


@pytest.mark.parametrize("task", TASKS)
def test_random_play_stays_in_the_space_and_reports_plain_values(task):
    env = make(task)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(60):
        obs, reward, terminated, truncated, info = env.step(env.action_space.sample())
        assert obs in env.observation_space
        assert (type(reward), type(terminated), type(info["is_success"])) == (float, bool, bool)
        assert {type(value) for value in env.unwrapped.state} == {float}  # NumPy scalars are slow, or round early
        if terminated or truncated:
            env.reset()


@pytest.mark.parametrize("task", ["Platform", "Sliding", "Goal", "CatchPoint", "HardMove4"])
def test_pictures_follow_the_agent(task):
    env = make(task, render_mode="rgb_array")
    env.reset(seed=1)
    before = env.render()
    for _ in range(1 if task in ("Platform", "Goal") else 10):
        env.step(action(env, *{"Goal": (0, 5.0, 0.0), "HardMove4": (8, 1.0)}.get(task, (0, 1.0))))
    after = env.render()
    assert after.dtype == np.uint8
    assert after.shape == before.shape
    assert after.shape[0] % 16 == after.shape[1] % 16 == 0
    agent_before, agent_after = (np.argwhere((image == canvas.AGENT).all(axis=2)) for image in (before, after))
    assert np.abs(agent_after.mean(axis=0) - agent_before.mean(axis=0)).max() > 3


def test_reset_options_replace_only_what_they_name():
    env = make("Moving")
    drawn, _ = env.reset(seed=3)
    obs, _ = env.reset(seed=3, options={"position": [0.25, -0.5]})
    assert obs[:2].tolist() == [0.25, -0.5]
    assert obs[2:7].tolist() == drawn[2:7].tolist()
    assert obs[7] == pytest.approx(np.linalg.norm(obs[5:7] - obs[:2]))


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("Platform", {"position": [0, 0]}, r"does not know the reset options \['position'\]. It takes none"),
        ("Moving", {"goal": [0, 0]}, r"Use any of \['position', 'target', 'heading'\]"),
        ("Moving", {"position": [0, 2]}, "'position' must be an .* pair of finite numbers within ±1"),
        ("CatchPoint", {"target": 0.5}, "'target' must be an .* pair"),
        ("Goal", {"y0": float("nan")}, "'y0' must be a finite number within ±15"),
        ("Goal", {"y0": "left"}, "'y0' must be a finite number"),
    ],
)
def test_bad_reset_options_are_explained(task, options, message):
    with pytest.raises(ValueError, match=message):
        make(task).reset(options=options)


@pytest.mark.parametrize(
    ("task", "bad_action", "message"),
    [
        ("Moving", (3, ([0], [0], [])), "no option 3. Choose from 0 to 2"),
        ("Moving", (-1, ([0], [0], [])), "no option -1"),
        ("Moving", (0, ([np.nan], [0], [])), "option 0 must be finite"),
        ("Goal", (0, ([1, np.nan], [0], [0])), "option 0 must be finite"),
        ("HardMove4", (5, np.full(16, np.inf)), "option 5 must be finite"),
        ("Moving", np.zeros(5, np.float32), "wrap the env in HybridActionWrapper"),
        ("Moving", (0, [0.5, 0.5]), r"one array per option, of sizes \[1, 1, 0\]"),
        ("Moving", (0.5, ([0], [0], [])), "an integer, then"),
        ("Goal", (0, ([1], [0], [0])), r"of sizes \[2, 1, 1\]"),
        ("HardMove4", (0, [0.5]), "an array of size 16"),
    ],
)
def test_bad_actions_are_explained(task, bad_action, message):
    env = make(task)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(bad_action)


def test_bad_arguments_are_explained():
    with pytest.raises(ValueError, match="number of thrusters"):
        make("HardMove4", n=0)
    with pytest.raises(ValueError, match='must be "rgb_array" or None'):
        type(make("Goal").unwrapped)(render_mode="ansi")


def test_ordinary_envs_need_neither_numba_nor_torch():
    # The parent package is stubbed, since it imports SB3.
    script = f"""
import sys, types
sys.modules["sb3_hybrid"] = parent = types.ModuleType("sb3_hybrid")
parent.__path__ = {sys.modules["sb3_hybrid"].__path__!r}
import gymnasium, sb3_hybrid.envs
for task in {TASKS}:
    env = gymnasium.make(f"sb3_hybrid/{{task}}-v0")
    env.reset(seed=0)
    env.step(env.action_space.sample())
assert not {{"numba", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
