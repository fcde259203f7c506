"""Shared by the tests of the bundled tasks."""

import gymnasium as gym
import numpy as np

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
