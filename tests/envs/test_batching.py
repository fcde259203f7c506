"""`batched`, which swaps the zoo's DummyVecEnv for a batched one."""

import gymnasium as gym
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_hybrid.actions import HybridActionWrapper
from sb3_hybrid.envs import batched, make_batched_env
from sb3_hybrid.envs.moving import MovingEnv
from tests.envs.helpers import assert_same_steps, env_id, make


def test_keeps_seeds_env_kwargs_and_monitor_files(tmp_path):
    kwargs = {
        "n_envs": 2,
        "seed": 5,
        "env_kwargs": {"n": 3, "max_episode_steps": 4, "render_mode": None},
        "monitor_kwargs": {"info_keywords": ("is_success",)},
    }
    venv = batched(make_vec_env(env_id("HardMove4"), monitor_dir=str(tmp_path), **kwargs))
    ordinary = make_vec_env(env_id("HardMove4"), wrapper_class=HybridActionWrapper, **kwargs)
    endings = assert_same_steps(venv, ordinary, n_steps=12)
    assert venv.render_mode is None
    assert batched(venv) is venv
    venv.close()

    logged = load_results(str(tmp_path))
    assert logged["l"].tolist() == [4] * 6
    assert logged["is_success"].tolist() == [False] * 6
    assert sorted(logged["r"]) == pytest.approx(sorted(info["episode"]["r"] for info in endings))


def test_accepts_envs_that_are_already_flat_or_have_no_monitor():
    venv = DummyVecEnv([lambda: HybridActionWrapper(make("Moving"))] * 2)
    venv.seed(1)
    assert_same_steps(batched(venv), make_batched_env(env_id("Moving"), 2, seed=1), n_steps=5)


def test_envs_that_draw_to_a_window_only_get_flat_actions():
    venv = make_vec_env(env_id("Moving"), 2, seed=1)
    venv.render_mode = "human"
    flat = batched(venv)
    assert flat.unwrapped is venv
    assert_same_steps(flat, make_batched_env(env_id("Moving"), 2, seed=1), n_steps=5)


class CustomMoving(MovingEnv):
    pass


@pytest.mark.parametrize(
    ("factories", "message"),
    [
        ([lambda: gym.wrappers.ClipReward(make("Moving"), 0, 1)], "would drop the ClipReward around MovingEnv"),
        ([lambda: HybridActionWrapper(make("Moving"), bounds={"1.0": (0, 0.5)})], "drop the HybridActionWrapper"),
        ([lambda: gym.make("Pendulum-v1")], "PendulumEnv is not one of the bundled tasks"),
        ([CustomMoving], "CustomMoving is not one of the bundled tasks"),
        ([lambda: make("Moving"), lambda: make("Sliding")], "must be the same task"),
        ([lambda: make("Platform"), lambda: make("Platform", max_episode_steps=5)], "same time limit"),
    ],
)
def test_refuses_what_it_cannot_reproduce(factories, message):
    with pytest.raises(ValueError, match=message):
        batched(DummyVecEnv(factories))


def test_refuses_other_vec_envs_and_empty_batches():
    with pytest.raises(ValueError, match="not a VecNormalize"):
        batched(VecNormalize(make_vec_env(env_id("Moving"))))
    with pytest.raises(ValueError, match="n_envs must be at least 1"):
        make_batched_env(env_id("Moving"), 0)
