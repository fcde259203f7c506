"""``entities`` and ``sums_to``: a base station splits its power among users, to keep their queues short."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

BANDS, SLOTS, SLOT_SECONDS = 2, 50, 0.01
WATTS_A_USER, BANDWIDTH, NOISE_WATTS = 4.0, 1e6, 4e-12  # each user has a subcarrier of this width in each band
MEAN_GAIN, MEAN_ARRIVAL = 1e-12, 10.0  # kilobits a slot for each user


class PowerBudget(gym.Env):
    """
    In each slot the station transmits in one band, with a budget of power. Channels fade anew in every slot.

    Observation: each user's queue (kilobits), each user's channel gain in each band, and the slots left.
    Action: the band, and each user's power (W).
    Reward: minus the kilobits left waiting, which is in proportion to the mean delay.
    Info: ``backlog`` (kilobits) at each step; ``is_success`` at the last, if no user ever had 100 left waiting.

    :param constrained: Declare the budget. Otherwise the env clips each user's power to what those before have left.
    :param rescale: In place of clipping, scale all the powers so that they add up to the budget.
    :param users: How many there are. The budget is 4 W for each.
    """

    def __init__(self, constrained: bool = True, rescale: bool = False, users: int = 5):
        self.rescale, self.users, self.budget = rescale, users, WATTS_A_USER * users
        self.observation_space = spaces.Box(0, np.inf, (users + BANDS * users + 1,))
        self.action_space = spaces.Dict(band=spaces.Discrete(BANDS), watts=spaces.Box(0, self.budget, (users,)))
        rows = [f"[{part * users}:{(part + 1) * users}]" for part in range(1 + BANDS)]
        self.entities = {"user": {"observation": rows, "action": ["watts"]}}
        if constrained:
            self.sums_to = {"watts": self.budget}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        rng = self.np_random
        self.gains = rng.exponential(MEAN_GAIN, (SLOTS + 1, BANDS * self.users))
        self.arrivals = rng.exponential(MEAN_ARRIVAL, (SLOTS + 1, self.users))
        self.queues, self.time, self.longest_queue = self.arrivals[0], 0, 0.0
        return self._observe(), {}

    def step(self, action: dict) -> tuple[np.ndarray, float, bool, bool, dict]:
        asked, first = action["watts"].astype(float), int(action["band"]) * self.users
        if self.rescale:
            asked = self.budget * (asked / asked.sum() if asked.any() else np.full(self.users, 1 / self.users))
        powers = np.minimum(asked, np.maximum(self.budget - asked.cumsum() + asked, 0.0))
        left = np.maximum(self.queues - kilobits(powers, self.gains[self.time, first : first + self.users]), 0.0)
        self.time, self.longest_queue = self.time + 1, max(self.longest_queue, left.max())
        self.queues, info = left + self.arrivals[self.time], {"backlog": float(left.sum())}
        if done := self.time == SLOTS:
            info["is_success"] = bool(self.longest_queue < 100)
        return self._observe(), -info["backlog"], done, False, info

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.queues, self.gains[self.time], [SLOTS - self.time]], dtype=np.float32)


def kilobits(watts: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """What subcarriers carry in one slot."""
    return BANDWIDTH * SLOT_SECONDS / 1000 * np.log2(1 + watts * gains / NOISE_WATTS)


def rule(env: gym.Env, obs: np.ndarray) -> dict[str, Any]:
    """Hand the power out a watt at a time, each to the user whose queue it shortens most, and take the better band."""
    queues, *bands = obs[:-1].astype(float).reshape(1 + BANDS, -1, 1)
    n_watts, plans = round(WATTS_A_USER * len(queues)), []
    for band, gains in enumerate(bands):
        sent = np.minimum(kilobits(np.arange(n_watts + 1), gains), queues)
        # A long queue counts for a little more, since a short one may not fill a later good slot
        worth = np.diff(sent) * (30 + queues)
        best = np.argsort(-worth, None, kind="stable")[:n_watts]  # each further watt is worth less than the last
        watts = np.bincount(best // n_watts, minlength=len(queues))
        plans.append((sent[np.arange(len(queues)), watts].sum(), band, watts))
    _, band, watts = max(plans)
    return {"band": band, "watts": np.float32(watts)}


gym.register("PowerBudget-v0", entry_point=PowerBudget)

if __name__ == "__main__":
    from functools import partial

    from sb3_hybrid import HybridPPO, evaluate

    print("rule", evaluate(rule, PowerBudget(), 1000, seed=0, metrics=["backlog"]), sep="\n")
    for name, make_env in {"sums_to": PowerBudget, "clipping": partial(PowerBudget, constrained=False)}.items():
        model = HybridPPO("HybridPolicy", make_env, preset="auto", seed=0).learn(300_000)
        print(name, evaluate(model, make_env(), 1000, seed=0, metrics=["backlog"]), sep="\n")
