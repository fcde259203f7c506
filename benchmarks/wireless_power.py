"""Wireless-powered offloading, from Huang, Bi and Zhang (2020), whose learner is DROO."""

import itertools
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.special import lambertw

MEAN_GAINS = 1e-6 * np.array([8.42, 6.20, 4.67, 3.56, 2.82, 2.30, 1.85, 1.53, 1.31, 1.09])
WEIGHTS = np.tile([1.0, 1.5], 5)
BANDWIDTH = 2e6 / 1.1


def local_rates(gains: np.ndarray) -> np.ndarray:
    """Bits a second, if the whole frame charges."""
    return np.cbrt(2.1 * gains / 1e-26) / 100


def signal_to_noise(gains: np.ndarray) -> np.ndarray:
    """If a device sends for as long as it was charged."""
    return 2.1 * gains**2 / 1e-10


class WirelessPower(gym.Env):
    """
    One frame. A share of it charges ten devices, and those that offload their work divide the rest.

    Observation: each device's channel gain and weight. Reward: the weighted sum of their computing rates.
    """

    observation_space = spaces.Dict(gain=spaces.Box(0, np.inf, (10,)), weight=spaces.Box(1, 1.5, (10,)))
    action_space = spaces.Dict(
        charge=spaces.Box(0, 1, (1,)), offload=spaces.MultiBinary(10), slot=spaces.Box(0, 1, (10,))
    )
    active_when: ClassVar = {"slot": {"offload": [1]}}
    sums_to: ClassVar = {"slot": 1.0}
    entities: ClassVar = {"device": {"observation": ["gain", "weight"], "action": ["offload", "slot"]}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.gains = self.np_random.exponential(MEAN_GAINS)
        self.obs = {"gain": np.float32(self.gains), "weight": np.float32(WEIGHTS)}
        return self.obs, {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        charge = float(action["charge"][0])
        slots = np.maximum((1 - charge) * action["slot"], 1e-12)
        sent = BANDWIDTH * slots * np.log2(1 + charge * signal_to_noise(self.gains) / slots)
        rates = np.where(action["offload"], sent, charge ** (1 / 3) * local_rates(self.gains))
        return self.obs, float(WEIGHTS @ rates), True, False, {}


MODES = np.array(list(itertools.product([0, 1], repeat=10)))
# At the best split, a moment more is worth the same to each offloader. That price fixes the ratio at which each sends.
PRICES = np.geomspace(0.1, 3, 160)
RATIOS = -1 / lambertw(-np.exp(-1 - PRICES / WEIGHTS[:, None])).real - 1


def optimum(env: gym.Env, obs: dict) -> dict:
    """The best of all 1,024 patterns of offloading, each at the best of those prices."""
    gains = np.float64(obs["gain"])
    lengths = signal_to_noise(gains)[:, None] / RATIOS  # of the slots, in units of the time that charges
    charge = 1 / (1 + MODES @ lengths)
    local = (1 - MODES) @ (WEIGHTS * local_rates(gains))
    sent = MODES @ (BANDWIDTH * WEIGHTS[:, None] * lengths * np.log2(1 + RATIOS))
    mode, price = np.unravel_index((np.cbrt(charge) * local[:, None] + charge * sent).argmax(), charge.shape)
    slots = MODES[mode] * lengths[:, price]
    shares = np.float32(slots / (slots.sum() or 1))
    return {"charge": np.float32([charge[mode, price]]), "offload": np.int8(MODES[mode]), "slot": shares}
