"""A user's module of envs, for --gym-packages."""

import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tests.toy_envs import CueEnv


class Robot(gym.Env):
    """The env of zoo_configs/template.yml. It fails on an action that is masked or out of bounds."""

    observation_space = Box(-1, 1, (2,))
    action_space = Dict(verb=Discrete(3), heading=Box(-3.14, 3.14, (1,)), power=Box(0, np.inf, (1,)))

    def action_masks(self):
        return np.arange(3) != self.banned

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.banned = self.np_random.integers(3)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        assert action["verb"] != self.banned and 0 <= action["power"][0] <= 10
        return np.zeros(2, np.float32), 1.0, True, False, {"is_success": True}


class Cue(CueEnv):
    """Notes the seeds that it is given, and can be told to fail on one."""

    seeds: list[int] = []  # noqa: RUF012

    def __init__(self, bonus=0.0, raise_on=-1, exit_on=-1, note=None):
        super().__init__()
        self.bonus, self.raise_on, self.exit_on = bonus, raise_on, exit_on

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seeds.append(seed)
        if seed == self.raise_on:
            raise RuntimeError("the <b>simulator</b> | broke")
        if seed == self.exit_on:
            os._exit(7)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.bonus, *rest


class WinsOnly(CueEnv):
    """Wins one episode in five, and says nothing of the others."""

    n_steps = 0

    def step(self, action):
        self.n_steps += 1
        return *super().step(action)[:4], {} if self.n_steps % 5 else {"is_success": True}


gym.register("WinsOnly-v0", WinsOnly, disable_env_checker=True)
gym.register("MyRobot-v0", Robot, disable_env_checker=True)
gym.register("Cue-v0", Cue, disable_env_checker=True)
