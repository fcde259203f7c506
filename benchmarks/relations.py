"""
Problems whose data belongs to pairs, against their classic solvers on the same draws, and what pairs cost:

    python benchmarks/relations.py Interference Assignment
    python benchmarks/relations.py graph step
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import harness
import numpy as np
from gymnasium import spaces
from scipy.optimize import linear_sum_assignment

sys.path.insert(0, str(Path(__file__).parents[1]))

from examples.envs import association
from sb3_hybrid import HybridPPO, evaluate


class Interference(gym.Env):
    """Each link sets its power, for the greatest sum rate under Rayleigh fading (Sun and others, 2018)."""

    def __init__(self, n: int = 10, pairs: bool = True):
        self.observation_space = spaces.Box(0, np.inf, (n, n) if pairs else (n,))
        self.action_space, self.n, self.pairs = spaces.Box(0, 1, (n,)), n, pairs
        seen = {"pairs": {"link": {"observation": [""]}}} if pairs else {"observation": [""]}
        self.entities = {"link": {"action": [""], **seen}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.gains = self.np_random.standard_exponential((self.n, self.n), np.float32)
        self.seen = self.gains if self.pairs else self.gains.diagonal().copy()
        return self.seen, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        heard = 1 + self.gains @ action
        return self.seen, float(np.log2(heard / (heard - self.gains.diagonal() * action)).sum()), True, False, {}


def wmmse(env: gym.Env, gains: np.ndarray) -> np.ndarray:
    """Shi and others (2011): 100 rounds from full power."""
    direct, amplitudes = np.sqrt(gains.diagonal()), np.ones(len(gains))
    for _ in range(100):
        receivers = direct * amplitudes / (1 + gains @ amplitudes**2)
        weights = 1 / (1 - receivers * direct * amplitudes)
        amplitudes = np.clip(weights * receivers * direct / (gains.T @ (weights * receivers**2)), 0, 1)
    return np.float32(amplitudes**2)


class Assignment(gym.Env):
    """Each worker takes a task of its own, and earns that pair's value."""

    all_different = [""]  # noqa: RUF012
    entities = {  # noqa: RUF012
        "worker": {"action": [""], "pairs": {"task": {"observation": [""]}}},
        "task": {"chosen_by": [""]},
    }

    def __init__(self, n: int = 8):
        self.observation_space, self.action_space = spaces.Box(0, 1, (n, n)), spaces.MultiDiscrete([n] * n)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.values = self.np_random.random(self.observation_space.shape, np.float32)
        return self.values, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        return self.values, float(self.values[np.arange(len(action)), action].sum()), True, False, {}


def hungarian(env: gym.Env, values: np.ndarray) -> np.ndarray:
    return linear_sum_assignment(values, maximize=True)[1]


class Salesman(gym.Env):
    """Each step picks a city of the unit square that is left, and pays the way there. The last pays the way home."""

    entities = {  # noqa: RUF012
        "city": {
            "observation": ["from_here", "from_home"],
            "pairs": {"city": {"observation": ["distances"]}},
            "present": "left",
            "chosen_by": [""],
        }
    }

    def __init__(self, n: int = 20):
        self.action_space, row, matrix = spaces.Discrete(n), spaces.Box(0, 2, (n,)), spaces.Box(0, 2, (n, n))
        self.observation_space = spaces.Dict(from_here=row, from_home=row, distances=matrix, left=spaces.MultiBinary(n))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        cities = self.np_random.random((self.action_space.n, 2), np.float32)
        self.distances = np.linalg.norm(cities[:, None] - cities, axis=2)
        self.here, self.left = 0, np.int8(np.arange(len(cities)) > 0)
        return self._observe(), {}

    def step(self, city: int) -> tuple[dict, float, bool, bool, dict]:
        way, self.here, self.left[city] = self.distances[self.here, city], city, 0
        done = not self.left.any()
        return self._observe(), -float(way + done * self.distances[city, 0]), done, False, {}

    def _observe(self) -> dict:
        here, home = self.distances[[self.here, 0]]
        return {"from_here": here, "from_home": home, "distances": self.distances, "left": self.left.copy()}


def farthest_insertion(env: gym.Env, obs: dict) -> int:
    """The next city on the tour that this rule builds. On 20 cities it is about 2.3% longer than the optimum."""
    distances, tour = obs["distances"], [0]
    while len(tour) < len(distances):
        city, following = distances[tour].min(0).argmax(), np.roll(tour, -1)
        tour.insert(
            1 + np.argmin(distances[city, tour] + distances[city, following] - distances[tour, following]), city
        )
    return next(city for city in tour if obs["left"][city])


class Neighbours(gym.Env):
    """Each node guesses the mean of the eight nodes that its edges lead to."""

    def __init__(self, n: int):
        self.observation_space, self.action_space = spaces.Graph(spaces.Box(0, 1, (1,)), None), spaces.Box(0, 1, (n,))
        self.entities, self.n = {"node": {"observation": [""], "action": [""], "count": n}}, n

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        values, ends = self.np_random.random((self.n, 1), np.float32), self.np_random.integers(self.n, size=8 * self.n)
        self.graph = spaces.GraphInstance(values, None, np.column_stack([np.arange(self.n).repeat(8), ends]))
        self.means = values[ends].reshape(self.n, 8).mean(1)
        return self.graph, {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        return self.graph, -float(abs(action - self.means).mean()), True, False, {}


class Problem(NamedTuple):
    """It is trained at the first of ``sizes``, and played at each."""

    make_env: Callable[[int], gym.Env]
    rule: Callable[..., Any]
    steps: int
    sizes: tuple[int, ...]


PROBLEMS = {
    "Interference": Problem(Interference, wmmse, 1_000_000, (10, 30)),
    "Interference30": Problem(Interference, wmmse, 1_000_000, (30,)),
    "Association": Problem(association.Association, association.rule, 300_000, (4, 12)),
    "Assignment": Problem(Assignment, hungarian, 200_000, (8, 24)),
    "Salesman": Problem(Salesman, farthest_insertion, 5_000_000, (20,)),
}


@cache
def mean_return(agent: Any, name: str, size: int, episodes: int, seed: int) -> float:
    return evaluate(agent, partial(PROBLEMS[name].make_env, size), episodes, seed=seed, warn=False).returns.mean


def scores(names: list[str], options: argparse.Namespace) -> harness.Rows:
    for name, seed in ((name, seed) for name in names for seed in options.seeds):
        (make_env, rule, steps, sizes), start = PROBLEMS[name], time.process_time()
        steps = options.steps or steps
        model = HybridPPO("HybridPolicy", partial(make_env, sizes[0]), preset="auto", seed=seed).learn(steps)
        seconds = f"{time.process_time() - start:.0f}"
        for size in sizes:
            ours, theirs = (
                mean_return(each, name, size, options.episodes, options.test_seed) for each in (model, rule)
            )
            yield [name, f"{steps:,}", seed, seconds, size, f"{ours:.4g}", f"{theirs:.4g}", f"{ours / theirs:.1%}"]


def training(make_env: Callable[[], gym.Env], steps: int, **options: Any) -> harness.Work:
    return lambda: HybridPPO("HybridPolicy", make_env, preset="auto", seed=0, **options).learn(steps).num_timesteps


def megabytes(n_nodes: int) -> float:
    training(partial(Neighbours, 2), 512)()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    training(partial(Neighbours, n_nodes), 512)()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def graph_growth() -> harness.Rows:
    """Memory is what a fresh process grows by, at its peak. It goes first, as a child inherits its parent's peak."""
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # or glibc hides a small run in what the warm-up has freed
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        peaks = pool.map(megabytes, [1000, 100], chunksize=1)
    yield ["MB, 1,000 nodes", "100 nodes", *(f"{peak:.0f}" for peak in peaks), f"{peaks[0] / peaks[1]:.1f}×"]
    works = {f"{n} nodes": training(partial(Neighbours, n), 512) for n in (1000, 100)}
    yield from harness.against_first("µs a step, 1,000 nodes", works, 1)


def step_time() -> harness.Rows:
    rows = partial(training, partial(Interference, pairs=False), 10_000)
    works = {"pairs": training(Interference, 10_000), "rows alone": rows()}
    works["rows alone, with as many layers"] = rows(policy_kwargs={"net_arch": [32] * 4})
    yield from harness.against_first("µs a step, 10 × 10 pairs", works, 3)


COSTS = {"graph": graph_growth, "step": step_time}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*COSTS, *PROBLEMS], help=f"of {', '.join([*COSTS, *PROBLEMS])}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    parser.add_argument("--steps", type=int, help="in place of each problem's own budget")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--test-seed", type=int, default=2027, help="give another while tuning")
    options = parser.parse_args()
    if costs := [COSTS[name] for name in options.cases if name in COSTS]:
        rows = (row for cost in costs for row in cost())
        harness.print_table("Cost", ["case", "against", "its cost", "the other's", "ratio"], rows)
    if names := [name for name in options.cases if name not in COSTS]:
        header = ["problem", "steps", "seed", "seconds of CPU", "size", "return", "the rule's", "ratio"]
        harness.print_table("Against the rule", header, scores(names, options))
