"""What it costs to give each env its own ``np.random`` and ``random``: python benchmarks/random_streams.py"""

from harness import TASK, learning, print_table, ratio, time_in_turns  # isort: skip

import random
import statistics
from contextlib import ExitStack
from unittest.mock import patch

import gymnasium as gym
import numpy as np

from sb3_hybrid import HybridPPO
from sb3_hybrid.stepping.streams import GlobalStreams


def drawing(draw) -> gym.Env:
    return gym.wrappers.TransformReward(gym.make(TASK), lambda reward: reward + 0 * draw())


def shared(work) -> int:
    """The same work, with every env on the script's own streams."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(np.random.mtrand, "set_bit_generator", id))
        stack.enter_context(patch.object(GlobalStreams, "seed", lambda *_: None))
        stack.enter_context(patch.object(GlobalStreams, "count", lambda self, _: setattr(self, "swaps_random", False)))
        return work()


def rows():
    for name, draw in ("neither", float), ("`np.random`", np.random.random), ("`random`", random.random):
        models = [HybridPPO("HybridPolicy", lambda d=draw: drawing(d), preset="auto", n_envs=8, seed=0) for _ in "ab"]
        works = [learning(model, 4096) for model in models]
        costs = time_in_turns({"shared": lambda w=works[0]: shared(w), "own": works[1]}, 15, 0.1)
        yield [
            name,
            *(f"{statistics.median(each):.1f}" for each in costs.values()),
            ratio(costs["own"], costs["shared"]),
        ]


if __name__ == "__main__":
    print_table("Training on Moving, with 8 envs", ["the env draws from", "µs a step, shared", "own", "ratio"], rows())
