"""A sound env, with hooks for putting one fault into it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_hybrid.tools.checking import check_env

WALK, THROW, REST = 1, 2, 3


class Thrower(gym.Env):
    """Keyword arguments replace attributes, and functions among them replace methods."""

    length = 10

    def __init__(self, **changes):
        self.observation_space = spaces.Box(-1000, 1000, (2,))
        self.action_space = spaces.Dict(
            verb=spaces.Discrete(3, start=1), metres=spaces.Box(-5, 5, (1,)), power=spaces.Box(0, 9, (2,))
        )
        self.active_when = {"metres": {"verb": [WALK]}, "power": {"verb": [THROW]}}
        for name, value in changes.items():
            setattr(self, name, value.__get__(self) if callable(value) else value)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time, self.actions = self.start(), 0, []
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.actions.append(action)
        if action["verb"] == WALK:
            self.position += float(action["metres"][0])
        return self.observe(), self.reward(action), self.done(action), False, self.info(action)

    def start(self):
        return self.np_random.uniform(-10, 10)

    def observe(self):
        return np.float32([self.position, self.time % 100])

    def reward(self, action):
        return float(action["power"].sum()) if action["verb"] == THROW else 0.0

    def done(self, action):
        return self.time == self.length

    def info(self, action):
        return {"is_success": self.position > 0}


def only_finding(env, fatal=False, **options):
    (finding,) = check_env(env, **options)
    assert finding.fatal is fatal
    return finding
