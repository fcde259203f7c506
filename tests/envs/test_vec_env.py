"""The batched VecEnv, against a DummyVecEnv of the ordinary envs."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import evaluate
from sb3_hybrid.actions import HybridActionWrapper
from sb3_hybrid.envs import make_batched_env
from tests.envs.helpers import TASKS, assert_same_steps, env_id


def twins(task, seed=7):
    return make_batched_env(env_id(task), 3, seed), make_vec_env(
        env_id(task), 3, seed, wrapper_class=HybridActionWrapper
    )


@pytest.mark.parametrize("task", TASKS)
def test_agrees_with_the_ordinary_envs(task):
    endings = assert_same_steps(*twins(task), n_steps=210 if task in ("Moving", "Sliding") else 65)
    assert len(endings) >= 3
    if "HardMove" in task:
        assert any(info["TimeLimit.truncated"] for info in endings)


def test_seeds_and_options_apply_to_the_next_reset_only():
    venvs = twins("Moving")
    assert_same_steps(*venvs, n_steps=3)
    for venv in venvs:
        venv.seed(11)
        venv.set_options({"position": [0.5, 0.5], "target": [0.5, 0.5]})
    endings = assert_same_steps(*venvs, n_steps=5)
    assert any(info["is_success"] for info in endings)
    assert_same_steps(*venvs, n_steps=3)
    assert 0.5 not in venvs[0].reset()


def test_success_on_the_last_step_is_not_a_truncation():
    venv = make_batched_env(env_id("CatchPoint"), 1, seed=0)
    venv.set_options({"position": [0, 0], "target": [0, 0]})
    venv.reset()
    up, down, catch = (venv.action_space.encode((k, (np.array([p]), np.zeros(0)))) for k, p in [(0, 0), (0, 1), (1, 0)])
    for flat in [up, down] * 12 + [catch]:
        *_, (info,) = venv.step(flat[None])
    assert (info["episode"]["l"], info["is_success"], info["TimeLimit.truncated"]) == (25, True, False)


def test_results_are_not_overwritten_by_later_steps():
    venv = make_batched_env(env_id("Goal"), 2, seed=0)
    venv.reset()
    shoot = np.tile(np.float32([-1, 1, -1, 0, 0, 0, 0]), (2, 1))
    obs, rewards, dones, infos = venv.step(shoot)
    kept = obs, rewards, dones, infos[0]["terminal_observation"]
    copies = [array.copy() for array in kept]
    venv.step(np.tile(np.float32([1, -1, -1, -0.9, 0, 0, 0]), (2, 1)))
    venv.step(shoot)
    for array, copy in zip(kept, copies, strict=True):
        np.testing.assert_array_equal(array, copy)


def test_attributes_and_pictures():
    batch, ordinary = twins("Sliding")
    assert_same_steps(batch, ordinary, n_steps=10)
    np.testing.assert_array_equal(batch.render(), ordinary.render())
    assert batch.get_attr("spec", 1)[0].id == env_id("Sliding")
    assert batch.get_attr("render_mode") == ["rgb_array"] * 3
    assert not batch.has_attr("action_masks")
    assert batch.env_is_wrapped(gym.wrappers.ClipReward, [0, 2]) == [False, False]


@pytest.mark.filterwarnings("error::UserWarning")
def test_serves_sb3():
    venv = VecNormalize(make_batched_env(env_id("Platform"), 4, seed=0))
    model = PPO("MlpPolicy", venv, n_steps=16, n_epochs=1, seed=0, device="cpu").learn(64)
    assert len(model.ep_info_buffer) == len(model.ep_success_buffer) > 5
    returns, _ = evaluate_policy(model, venv, n_eval_episodes=4, return_episode_rewards=True)
    assert all(0 < episode_return < 1 for episode_return in returns)  # not normalised


def test_misuse_is_explained():
    venv = make_batched_env(env_id("Moving"), 2, seed=0)
    with pytest.raises(gym.error.ResetNeeded):
        venv.step(np.zeros((2, 5), np.float32))
    venv.reset()
    with pytest.raises(ValueError, match=r"shape \(2, 5\), but got shape \(1, 5\)"):
        venv.step(np.zeros((1, 5), np.float32))
    with pytest.raises(ValueError, match="encode"):
        venv.step([(2, ([0], [0], []))] * 2)
    with pytest.raises(ValueError, match="NaN"):
        venv.step(np.full((2, 5), np.nan, np.float32))
    with pytest.raises(NotImplementedError, match="set_options"):
        venv.set_attr("state", ())
    with pytest.raises(NotImplementedError, match="only reset all"):
        venv.env_method("reset", indices=0)


def test_the_monitors_keep_their_totals():
    venvs = twins("CatchPoint")
    assert_same_steps(*venvs, n_steps=60)
    for method in "get_episode_rewards", "get_episode_lengths", "get_total_steps":
        ours, theirs = (venv.env_method(method) for venv in venvs)
        assert all(ours) and all(a == pytest.approx(b) for a, b in zip(ours, theirs, strict=True))
    assert list(map(len, venvs[0].env_method("get_episode_times"))) == list(
        map(len, venvs[1].get_attr("episode_times"))
    )


@pytest.mark.parametrize("name", ["Platform", "Goal"])
def test_an_ordinary_env_gives_the_same_episodes_once_it_is_compiled(name, monkeypatch):
    def returns(python_ticks):
        monkeypatch.setattr("sb3_hybrid.envs.task.PYTHON_TICKS", python_ticks)
        stats = evaluate("random", gym.make(f"sb3_hybrid/{name}-v0"), 200, seed=0)
        return [(episode.total_reward, episode.length) for episode in stats.episodes]

    assert returns(0) == returns(np.inf)
