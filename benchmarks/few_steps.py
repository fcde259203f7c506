"""
Scores at small budgets: the presets, beside stock SAC and stock PPO with the argmax workaround.

    python benchmarks/few_steps.py Offloading --learners HybridSAC --steps 30000

A step's CPU time includes the env's own, so it is an upper bound on the learner's.
"""

import harness  # isort: skip

import argparse
import time
from collections.abc import Iterator
from functools import partial
from itertools import product
from statistics import fmean

from race import USUAL, gain, preset, rival
from rules import TEST_SEED
from stable_baselines3 import PPO, SAC

from sb3_hybrid import HybridPPO, HybridSAC

LEARNERS = {each.__name__: partial(preset, each) for each in (HybridSAC, HybridPPO)}
LEARNERS |= {each.__name__: partial(rival, each, USUAL[each.__name__]) for each in (SAC, PPO)}
LONGEST_OFF_POLICY = 100_000


def runs(name: str, learner: str, seed: int, budgets: list[int]) -> Iterator[tuple[float, float]]:
    """For each budget, the gain on the rule in per cent, and the milliseconds of CPU for a step."""
    model = None
    for budget in budgets:
        if model is None or learner not in USUAL:  # a rival's rate is constant, so one run serves all budgets
            model = LEARNERS[learner](name, seed)
        start, before = time.process_time(), model.num_timesteps
        model.learn(budget - before, reset_num_timesteps=not before)
        cost = 1e3 * (time.process_time() - start) / (model.num_timesteps - before)
        yield gain(model, name, TEST_SEED), cost


def rows(options: argparse.Namespace) -> harness.Rows:
    for name, learner in product(options.problems, options.learners):
        LEARNERS[learner](name, 0).learn(200)  # compiling is not timed
        budgets = [steps for steps in sorted(options.steps) if "PPO" in learner or steps <= LONGEST_OFF_POLICY]
        for steps, *results in zip(
            budgets, *(runs(name, learner, seed, budgets) for seed in options.seeds), strict=True
        ):
            gains, costs = zip(*results, strict=True)
            by_seed = "; ".join(f"{each:+.2f}" for each in gains)
            yield [name, learner, f"{steps:,}", f"{fmean(gains):+.2f}", by_seed, f"{fmean(costs):.3f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=["Offloading", "Harvesting", "Microgrid", "Inventory"])
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--steps", nargs="+", type=int, default=[30_000, 100_000, 300_000, 1_000_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    header = ["problem", "learner", "steps", "% on the rule", "by seed", "ms of CPU a step"]
    harness.print_table("Few steps", header, rows(parser.parse_args()))
