"""A user's module of envs, for --gym-packages."""

import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, OneOf, Tuple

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


class Meter(gym.Env):
    """Three steps of `watts` joules each."""

    observation_space = Box(0, 3, (1,))
    action_space = Dict(gear=Discrete(2), speed=Box(0, 10, (1,)))

    def __init__(self, watts=2.0):
        self.watts = watts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        info = {"energy": self.watts, "delay": self.steps, "speed": float(action["speed"][0])}
        return np.float32([self.steps]), info["speed"], self.steps == 3, False, info


class Constrained(Meter):
    """Fails on an action that breaks any of its constraints."""

    action_space = Dict(gear=Discrete(2), lane=Discrete(2), speed=Box(0, 10, (1,)), shares=Box(0, 1, (3,)))
    drawn_after = {"lane": "gear"}  # noqa: RUF012
    sums_to = {"shares": 1.0}  # noqa: RUF012
    steps = 0

    def action_masks(self):
        return {"gear": np.arange(2) == self.steps % 2, "lane": np.eye(2, dtype=bool)}

    def action_bounds(self):
        return {"speed": (self.steps, self.steps + 0.5)}

    def step(self, action):
        assert action["gear"] == action["lane"] == self.steps % 2
        assert self.steps <= action["speed"][0] <= self.steps + 0.5 and abs(action["shares"].sum() - 1) < 1e-4
        return super().step(action)


class MaskInInfo(Meter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.int8([1, 0])}

    def step(self, action):
        assert action["gear"] == self.steps % 2
        *outcome, info = super().step(action)
        return *outcome, info | {"action_mask": np.int8(np.arange(2) == self.steps % 2)}


class Broken(Meter):
    def step(self, action):
        return np.float32([np.nan]), *super().step(action)[1:]


class FlagsWins(gym.Wrapper):
    """Sets the flag outside Monitor, on every second episode."""

    n_episodes = 0

    def step(self, action):
        *outcome, info = super().step(action)
        self.n_episodes += outcome[2]
        return *outcome, info | ({"success": True} if self.n_episodes % 2 == 0 and outcome[2] else {})


class AnySpaces(gym.Env):
    def __init__(self, observation="flat"):
        self.action_space = OneOf((Box(0, 1, (1,)), Discrete(2)))
        self.observation_space = {
            "flat": Box(0, 1, (1,)),
            "pair": Tuple((Discrete(2, start=3), Box(0, 1, (1,)))),
            "nested": Dict(type=Discrete(2), last=Dict(gear=Discrete(2), pair=Tuple([Box(0, 1, ())] * 2))),
        }[observation]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, True, False, {}


gym.register("AnySpaces-v0", AnySpaces)


def make():
    return Meter()


def full_speed(env, observation):
    return {"gear": 1, "speed": np.float32([10])}


class Weather(Meter):
    """Pays by luck alone, from NumPy's global stream or from one that no seed reaches."""

    own = np.random.default_rng(0)

    def __init__(self, seeded):
        super().__init__()
        self.seeded = seeded

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (np.random if self.seeded else self.own).random(), *rest


class Terrain(Meter):
    """Pays by a slope that it draws when it is built."""

    def __init__(self):
        super().__init__()
        self.slope = np.random.random()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.slope, *rest


class Reach(gym.Env):
    """A goal env, for HER."""

    observation_space = Dict({key: Box(0, 1, (1,)) for key in ("observation", "achieved_goal", "desired_goal")})
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return {key: np.zeros(1, np.float32) for key in self.observation_space}, {}

    def step(self, action):
        return self.reset()[0], 1.0, True, False, {}
