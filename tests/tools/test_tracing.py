import csv

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, evaluate
from sb3_hybrid.envs import make_batched_env
from sb3_hybrid.tools.tracing import plot_trace, save_trace, trace
from tests.evaluation.toys import Courier, Scripted, every_other_step
from tests.zoo.user_envs import Terrain


def test_a_rules_episode():
    table, wind = trace(every_other_step, Courier(), seed=2), Courier().reset(seed=2)[0][1]
    assert list(table) == [
        *("action.ride", "action.speed", "observation[0]", "observation[1]"),
        *("reward", "info.joules", "info.wind", "info.is_success"),
    ]
    np.testing.assert_equal(table["action.speed"].tolist(), [np.nan, 1, np.nan, 1])
    assert table["observation[0]"].tolist() == [0, 1, 2, 3]
    assert table["reward"].tolist() == pytest.approx([wind, 1 + wind] * 2)


@pytest.mark.parametrize("kind", ["raw", "wrapped and normalised", "random"])
def test_it_is_the_episode_that_evaluate_plays_in_native_units(kind):
    model, env = "random", Courier()
    if kind == "raw":
        model = HybridPPO("HybridPolicy", Courier(), seed=0)
    elif kind != "random":
        env = VecNormalize(make_vec_env(Courier, 2, wrapper_class=HybridActionWrapper))
        model = PPO("HybridPolicy", env, seed=0)
        env.obs_rms.mean += 5
    table = trace(model, env, 3, deterministic=False)
    assert table["reward"].sum() == pytest.approx(evaluate(model, env, 1, seed=3, deterministic=False).returns.mean)
    assert table["observation[0]"].tolist() == [0, 1, 2, 3] and table["action.ride"].any()
    assert table["action.speed"].isna().tolist() == (table["action.ride"] == 0).tolist()
    assert (1000 * table["action.speed"].fillna(0) ** 2).tolist() == pytest.approx(table["info.joules"].tolist())


def test_the_seed_builds_the_env_that_evaluate_builds():
    expected = evaluate("random", Terrain, 1, seed=3).returns.mean
    assert trace("random", Terrain, 3)["reward"].sum() == pytest.approx(expected)


def test_a_batched_task_has_the_trace_of_the_plain_one():
    task = "sb3_hybrid/Platform-v0"
    batched, plain = (trace("random", env, 4) for env in (make_batched_env(task, 1), gym.make(task)))
    pd.testing.assert_frame_equal(batched, plain, check_like=True, check_dtype=False, atol=1e-5)


def test_nested_values_and_images():
    info = {"queue": {"$a_{$": np.array([1, 2])}, "frame": np.zeros((64, 64)), "note": "=1+1", "where": None}
    env = Scripted([[(-1, info), (0, {"note": "a,\rb"})]])
    env.action_space = spaces.OneOf([spaces.Discrete(2, start=5), spaces.Box(0, 1, (2,))])
    table = trace(lambda env, obs: (1, np.float32([0.5, 1])) if obs[0] else (0, 6), env)
    actions = table.filter(like="action")
    assert list(actions) == ["action", "action.0", "action.1[0]", "action.1[1]"]
    np.testing.assert_equal(actions.to_numpy(), [[0, 6, np.nan, np.nan], [1, np.nan, 0.5, 1]])
    assert list(table.filter(like="info")) == ["info.queue.$a_{$[0]", "info.queue.$a_{$[1]", "info.note", "info.where"]


def test_files_keep_text_as_text(tmp_path):
    env = Scripted([[(-1, {"note": "=1+1", "$a_{$": [1, 2]}), (0, {"note": "a,\rb"})]])
    table = trace("random", env, 0)
    save_trace(table, tmp_path / "trace.csv")
    with open(tmp_path / "trace.csv", newline="") as file:
        rows = [(row["step"], row["reward"], row["info.note"], row["info.$a_{$[1]"]) for row in csv.DictReader(file)]
    assert rows == [("0", "-1.0", "'=1+1", "2.0"), ("1", "0.0", "a,\rb", "")]
    titles = [axes.get_title("left") for axes in plot_trace(table, tmp_path / "trace.pdf").axes]
    assert titles == ["action", "reward", "info.$a_{$", "observation[0]", "observation[1]"]
    assert (tmp_path / "trace.pdf").read_bytes().startswith(b"%PDF")
