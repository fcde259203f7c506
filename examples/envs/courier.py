"""``entities`` with a list that changes: pick one of the open orders, and the speed to drive to it."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SHIFT, TOWN = 240.0, 10.0  # minutes; km along a side
FUEL = 1e-4  # $ a km at 1 km/h; it grows with the square of the speed
PAUSE = 5.0  # minutes for a delivery, or for a wait


class Courier(gym.Env):
    """
    Orders come at random, and each pays its fee if the courier gets there before it expires.

    Observation: a list of the open orders, each with its offset and distance from the courier (km), its fee ($) and
    its minutes left; and the courier's position and minutes left.
    Action: an order, or the last option to wait; and the speed (km/h).
    Reward: fees less fuel, in dollars.
    Info: ``late`` at each step.

    :param most: The most orders that can be open at once.
    """

    def __init__(self, most: int = 12, orders_an_hour: float = 12.0):
        self.most, self.rate = most, orders_an_hour / 60
        order = spaces.Box(-np.inf, np.inf, (5,))
        self.observation_space = spaces.Dict(orders=spaces.Sequence(order), courier=spaces.Box(0, SHIFT, (3,)))
        self.action_space = spaces.Dict(order=spaces.Discrete(most + 1), speed=spaces.Box(10, 80, (1,)))
        self.entities = {"order": {"observation": ["orders"], "count": most, "chosen_by": {"order": 0}}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        rng, n = self.np_random, self.np_random.poisson(self.rate * (SHIFT + 20))
        self.opens = np.sort(rng.uniform(-20, SHIFT, n))
        self.closes, self.fees = self.opens + rng.uniform(10, 60, n), rng.uniform(2, 12, n)
        self.places, self.position, self.time = rng.uniform(0, TOWN, (n, 2)), np.full(2, TOWN / 2), 0.0
        return self._observe(), {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        reward, late, speed = 0.0, False, float(action["speed"][0])
        if action["order"] < len(self.open):
            order = self.open[action["order"]]
            km = float(np.hypot(*self.places[order] - self.position))
            self.position, self.time = self.places[order], self.time + 60 * km / speed
            late = self.time > min(self.closes[order], SHIFT)
            reward, self.closes[order] = self.fees[order] * (not late) - FUEL * km * speed**2, -np.inf
        self.time += PAUSE
        return self._observe(), reward, self.time >= SHIFT, False, {"late": bool(late)}

    def _observe(self) -> dict[str, Any]:
        self.open = np.flatnonzero((self.opens <= self.time) & (self.closes > self.time))[: self.most]
        offsets, left = self.places[self.open] - self.position, np.minimum(self.closes[self.open], SHIFT) - self.time
        orders = np.column_stack([offsets, np.hypot(*offsets.T), self.fees[self.open], left]).astype(np.float32)
        return {"orders": tuple(orders), "courier": np.float32([*self.position, max(SHIFT - self.time, 0)])}


def rule(env: Courier, obs: dict[str, Any]) -> dict[str, Any]:
    """The order and the speed that earn the most for each minute, among those that arrive in time."""
    best = 0.0, env.most, 10.0
    for index, (_, _, km, fee, left) in enumerate(obs["orders"]):
        for speed in (speed for speed in range(10, 81, 5) if 60 * km / speed < left):
            best = max(best, ((fee - FUEL * km * speed**2) / (60 * km / speed + PAUSE), index, speed))
    return {"order": best[1], "speed": np.float32([best[2]])}
