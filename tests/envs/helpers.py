"""Shared by the tests of the bundled tasks."""

import gymnasium as gym
import numpy as np
import pytest

import sb3_hybrid.envs  # noqa: F401 (registers the ids)

TASKS = ["Platform", "Moving", "Sliding", "Goal", "HardGoal", "CatchPoint", *(f"HardMove{n}" for n in (4, 6, 8, 10))]


def env_id(task):
    return f"sb3_hybrid/{task}-v0"


def make(task, **kwargs):
    return gym.make(env_id(task), **kwargs)


def action(env, choice, *own):
    """A native action in double precision, in which the other options' parameters are 0."""
    counts = env.unwrapped.parameter_counts
    if isinstance(env.action_space[1], gym.spaces.Box):
        parameters = np.zeros(len(counts))
        parameters[choice] = own[0]
    else:
        parameters = [[0.0] * count for count in counts]
        parameters[choice] = list(own)
    return choice, parameters


def assert_same_steps(venv, other, n_steps):
    """Reset two VecEnvs and play the same random actions in both. Return the infos that ended an episode."""
    assert (venv.action_space, venv.observation_space) == (other.action_space, other.observation_space)
    np.testing.assert_array_equal(venv.reset(), other.reset(), strict=True)
    rng = np.random.default_rng(0)
    endings = []
    for _ in range(n_steps):
        flat = rng.uniform(-1, 1, (venv.num_envs, *venv.action_space.shape)).astype(np.float32)
        (*arrays, infos), (*other_arrays, other_infos) = venv.step(flat), other.step(flat)
        for array, other_array in zip(arrays, other_arrays, strict=True):
            np.testing.assert_allclose(array, other_array, atol=1e-5)
            assert array.dtype == other_array.dtype
        for info, other_info in zip(infos, other_infos, strict=True):
            assert info.keys() == other_info.keys()
            for key, value in info.items():
                if key == "episode":
                    assert {**value, "t": 0} == pytest.approx({**other_info[key], "t": 0}, abs=1e-4)
                    endings.append(info)
                else:
                    assert value == pytest.approx(other_info[key], abs=1e-5)
                    assert type(value) is type(other_info[key])
    return endings
