"""An env that takes a set time. It has a module of its own, so that a worker that builds it loads no torch."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Busy(gym.Env):
    """Keeps a core busy for a while in each step, and when it is built."""

    observation_space = spaces.Box(-1, 1, (10,))
    action_space = spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (2,))))

    def __init__(self, step_seconds: float):
        self.step_seconds, self.observation = step_seconds, np.zeros(10, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observation, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        _spin(self.step_seconds)
        self.steps += 1
        return self.observation, float(action[0]), self.steps == 50, False, {}


def _spin(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
