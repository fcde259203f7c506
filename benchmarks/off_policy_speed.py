"""Our off-policy algorithms against SB3's, with equal networks and batch: python benchmarks/off_policy_speed.py"""

from harness import print_table, speed_up, time_in_turns  # isort: skip  (first, to set one thread)

import argparse
import statistics
from collections.abc import Iterator

import gymnasium as gym
from stable_baselines3 import SAC, TD3

from sb3_hybrid import HybridActionWrapper, HybridSAC, HybridTD3

# Each group starts with its baseline: the stock algorithm with its own MlpPolicy, on the same wrapped env
GROUPS = [
    {"TD3": (TD3, {}), "HybridTD3": (HybridTD3, {})},
    {"SAC": (SAC, {}), "HybridSAC": (HybridSAC, {}), "HybridSAC, autograd": (HybridSAC, {"force_autograd": True})},
]


def rows(width: int, batch_size: int, repeats: int) -> Iterator[list[str]]:
    for group in GROUPS:
        models = {
            name: algorithm(
                "MlpPolicy",
                HybridActionWrapper(gym.make("sb3_hybrid/Platform-v0")),
                batch_size=batch_size,
                learning_starts=500,
                train_freq=2,  # a whole cycle of TD3's delayed updates in each call of learn()
                gradient_steps=2,
                policy_kwargs={"net_arch": [width, width]},
                device="cpu",
                seed=0,
                **settings,
            ).learn(510)
            for name, (algorithm, settings) in group.items()
        }
        costs = time_in_turns(models, repeats)
        baseline = next(iter(costs.values()))
        for name, cost in costs.items():
            yield [name, f"{1e6 / statistics.median(cost):.0f}", "" if cost is baseline else speed_up(baseline, cost)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=25)
    repeats = parser.parse_args().repeats
    for width, batch_size in (256, 256), (64, 128):
        title = f"Platform, one update a step, {width}×{width} networks, batch {batch_size}"
        print_table(title, ["algorithm", "steps a CPU second", "against stock"], rows(width, batch_size, repeats))
