"""``pairs``: users pick base stations by a matrix of channel gains, and share the airtime of the station they pick."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

USERS_A_STATION = 4
PATH_LOSS, SHADOWING_DB, SNR_AT_ONE_DB = 35.0, 6.0, 5.0  # lengths are in units of the distance between stations


class Association(gym.Env):
    """
    An episode is one drop of users and stations on a square, whose area grows with their number.

    Observation: the rate (bit/s/Hz) that each user would get with each station to itself. Stations do not interfere.
    Action: each user's station.
    Reward: the geometric mean of the users' rates, each divided by its station's load. That is proportional fairness.
    Info: ``busiest``, the highest load.
    """

    entities = {  # noqa: RUF012
        "user": {"action": [""], "pairs": {"station": {"observation": [""]}}},
        "station": {"chosen_by": [""]},
    }

    def __init__(self, stations: int = 4):
        self.users, self.stations = USERS_A_STATION * stations, stations
        self.observation_space = spaces.Box(0, np.inf, (self.users, stations))
        self.action_space = spaces.MultiDiscrete([stations] * self.users)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng, side = self.np_random, np.sqrt(self.stations)
        offsets = rng.uniform(0, side, (self.users, 1, 2)) - rng.uniform(0, side, (self.stations, 2))
        distances = np.sqrt(np.square(offsets).sum(2) + 0.01)
        gains = 10 ** (rng.normal(SNR_AT_ONE_DB - PATH_LOSS * np.log10(distances), SHADOWING_DB) / 10)
        self.rates = np.float32(np.log1p(gains) / np.log(2))
        return self.rates, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        loads = np.bincount(action)
        rates = self.rates[np.arange(self.users), action] / loads[action]
        return self.rates, float(np.exp(np.log(rates).mean())), True, False, {"busiest": int(loads.max())}


def rule(env: gym.Env, obs: np.ndarray) -> Any:
    """Range expansion: each user takes its best station, with a handicap (tuned) for those that many find best."""
    wanted_by = np.bincount(obs.argmax(1), minlength=obs.shape[1])
    return np.argmax(obs / (1 + wanted_by) ** 0.25, 1)


gym.register("Association-v0", entry_point=Association)

if __name__ == "__main__":
    from sb3_hybrid import HybridPPO, evaluate

    model = HybridPPO("HybridPolicy", Association, preset="auto", seed=0).learn(300_000)
    for stations in 4, 12:
        for name, agent in ("rule", rule), ("HybridPPO", model):
            print(f"{name}, {stations} stations", evaluate(agent, Association(stations), 1000, seed=0), sep="\n")
