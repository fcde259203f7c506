"""
How close ``cost_limits`` comes to the optimum on two problems where it is known, and to fixed penalties on Offloading.

    python benchmarks/cost_limits.py [SEED ...]
"""

import harness  # isort: skip

import sys
from functools import partial
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from problems import offloading

from sb3_hybrid import HybridPPO, HybridSAC, evaluate

STEPS = 10
BUDGETS = {HybridPPO: 300_000, HybridSAC: 50_000}


class Toy(gym.Env):
    """Each step shows an offer from 0 to 1. The action is whether to take it, and an effort from 0 to 1."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(0, 1, (1,))))
    limits: ClassVar[dict[str, float]]
    optimum: ClassVar[float]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.offer, self.steps = self.np_random.random(), 0
        return np.float32([self.offer]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, costs = self.outcome(int(action[0]), float(action[1][0]))
        self.offer, self.steps = self.np_random.random(), self.steps + 1
        return np.float32([self.offer]), reward, self.steps == STEPS, False, costs

    def outcome(self, taken: int, effort: float) -> tuple[float, dict[str, float]]:
        raise NotImplementedError


class Effort(Toy):
    """The best effort is 0.75·offer². Rewards are in thousands, and costs in thousandths."""

    limits: ClassVar[dict[str, float]] = {"fuel": 2.5e-3}
    optimum = 1e3 * STEPS * 0.75**0.5 / 3

    def outcome(self, taken: int, effort: float) -> tuple[float, dict[str, float]]:
        return 1e3 * self.offer * effort**0.5, {"fuel": 1e-3 * effort}


class TwoLimits(Toy):
    """It is best to take the offers above 0.7, and to make an effort of 0.25 on every step."""

    limits: ClassVar[dict[str, float]] = {"taken": 3, "fuel": 2.5}
    optimum = STEPS * ((1 - 0.7**2) / 2 + 0.25**0.5)

    def outcome(self, taken: int, effort: float) -> tuple[float, dict[str, float]]:
        return taken * self.offer + effort**0.5, {"taken": taken, "fuel": effort}


def rows(seeds: list[int]) -> harness.Rows:
    for toy in Effort, TwoLimits:
        for algorithm, budget in BUDGETS.items():
            costs, returns = [], []
            for seed in seeds:
                model = algorithm("HybridPolicy", toy, preset="auto", cost_limits=toy.limits, seed=seed).learn(budget)
                stats = evaluate(model, toy(), 2000, seed=1000 + seed, warn=False)
                costs.append(max(stats.metrics[key].mean / limit for key, limit in toy.limits.items()))
                returns.append(stats.returns.mean / toy.optimum)
            each = (", ".join(f"{value:.3f}" for value in values) for values in (costs, returns))
            yield [toy.__name__, algorithm.__name__, f"{budget:,}", *each]


def against_penalties(seeds: list[int]) -> harness.Rows:
    for penalty in 0, 0.2, 0.25, 0.3:
        make_env, limits = partial(offloading.Offloading, miss_penalty=penalty), None if penalty else {"missed": 4}
        row = [f"a penalty of {penalty}" if penalty else f"cost_limits={limits}"]
        for algorithm, budget in (HybridPPO, 500_000), (HybridSAC, 150_000):
            build = partial(algorithm, "HybridPolicy", make_env, preset="auto", cost_limits=limits)
            models = (build(seed=seed).learn(budget) for seed in seeds)
            runs = [evaluate(model, make_env, 200, seed=2027, metrics=["energy", "missed"]) for model in models]
            row += (harness.mean_and_error([run.metrics[key].mean for run in runs], 2) for key in ("energy", "missed"))
        yield row


if __name__ == "__main__":
    seeds = [int(seed) for seed in sys.argv[1:]] or [30, 31, 32]
    header = ["problem", "algorithm", "steps", "highest cost / limit", "return / optimum"]
    harness.print_table("Limits on cost", header, rows(seeds))
    header = ["reward", "HybridPPO: joules", "missed", "HybridSAC: joules", "missed"]
    harness.print_table("Offloading", header, against_penalties(seeds))
