"""``sums_to`` on bits: serve at most k of n users, each at a power of its own."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

STEPS, MOST_WATTS = 50, 4.0
ENERGY = 4.0  # a watt costs as much as this many queued megabits


class Scheduling(gym.Env):
    """
    A base station has a few channels for many users, whose data arrives at random.

    Observation: each user's queue (megabits) and SNR at 1 W (dB), and the steps left.
    Action: whom to serve, and each one's watts.
    Reward: minus the queued megabits, the cost of energy, and any penalty.
    Info: ``illegal`` at each step.

    :param limit: How the number of channels is kept. ``"penalty"`` serves only the first users that were asked for,
        and charges for the others. ``"scores"`` takes a float for each user, and serves the highest.
    """

    def __init__(
        self, users: int = 20, channels: int = 3, limit: Literal["declared", "penalty", "scores"] = "declared"
    ):
        self.users, self.channels, self.limit = users, channels, limit
        self.observation_space = spaces.Dict(
            users=spaces.Box(-np.inf, np.inf, (users, 2)), left=spaces.Box(0, STEPS, (1,))
        )
        serve = spaces.Box(0, 1, (users,)) if limit == "scores" else spaces.MultiBinary(users)
        self.action_space = spaces.Dict(serve=serve, watts=spaces.Box(0, MOST_WATTS, (users,)))
        self.entities = {"user": {"observation": ["users"], "action": ["serve", "watts"]}}
        if limit != "scores":
            self.active_when = {"watts": {"serve": [1]}}
        if limit == "declared":
            self.sums_to = {"serve": (0, channels)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.time, self.queues = 0, self.np_random.uniform(0, 5, self.users)
        return self._observe(), {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        wishes = action["serve"]
        asked = np.argsort(-wishes)[: self.channels] if self.limit == "scores" else np.flatnonzero(wishes)
        served, extra = asked[: self.channels], max(len(asked) - self.channels, 0)
        watts = action["watts"][served]
        self.queues[served] -= np.minimum(self.queues[served], megabits(watts, self.decibels[served]))
        reward = -self.queues.sum() - ENERGY * watts.sum() - 10 * extra
        self.queues += self.np_random.exponential(4 * self.channels / self.users, self.users)
        self.time += 1
        return self._observe(), float(reward), self.time == STEPS, False, {"illegal": extra > 0}

    def _observe(self) -> dict[str, np.ndarray]:
        self.decibels = self.np_random.normal(8, 6, self.users)
        return {"users": np.float32([self.queues, self.decibels]).T, "left": np.float32([STEPS - self.time])}


def megabits(watts: np.ndarray, decibels: np.ndarray) -> np.ndarray:
    return np.log2(1 + watts * 10 ** (decibels / 10))


def rule(env: Scheduling, obs: dict[str, np.ndarray]) -> dict[str, Any]:
    """Max-weight: serve the users with the most queue times rate, less the cost of the power that is best for that."""
    queues, decibels = obs["users"].T[..., None]
    levels = np.linspace(0, MOST_WATTS, 41, dtype=np.float32)
    gains = queues * np.minimum(queues, megabits(levels, decibels)) - ENERGY * levels
    serve = np.zeros(env.users, env.action_space["serve"].dtype)
    serve[np.argsort(-gains.max(1))[: env.channels]] = 1
    return {"serve": serve, "watts": levels[gains.argmax(1)]}
