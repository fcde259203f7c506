"""
Scores at small budgets: the presets, beside stock SAC and stock PPO with their defaults and the argmax workaround.

    python benchmarks/few_steps.py Offloading --learners HybridSAC --steps 30000

A step's CPU time includes the env's own, so it is an upper bound on the learner's.
"""

import harness  # isort: skip

import argparse
import time
from statistics import fmean

from problems import PROBLEMS
from race import mean_return, preset, rival
from rules import TEST_SEED, rule_returns
from stable_baselines3 import PPO, SAC

from sb3_hybrid import HybridPPO, HybridSAC

LEARNERS = {"HybridSAC": preset(HybridSAC), "HybridPPO": preset(HybridPPO), "SAC": rival(SAC), "PPO": rival(PPO)}
LONGEST_OFF_POLICY = 100_000


def rows(options: argparse.Namespace) -> harness.Rows:
    for name in options.problems:
        rule = rule_returns(PROBLEMS[name].rule, name, TEST_SEED).mean()
        for learner in options.learners:
            LEARNERS[learner](name, 0, {}).learn(200)  # compiling is not timed
            for steps in (steps for steps in options.steps if "PPO" in learner or steps <= LONGEST_OFF_POLICY):
                gains, costs = [], []
                for seed in options.seeds:
                    model, start = LEARNERS[learner](name, seed, {}), time.process_time()
                    model.learn(steps)
                    costs.append(1e3 * (time.process_time() - start) / model.num_timesteps)
                    gains.append(100 * (mean_return(model, name, TEST_SEED) - rule) / abs(rule))
                by_seed = "; ".join(f"{gain:+.1f}" for gain in gains)
                yield [name, learner, f"{steps:,}", f"{fmean(gains):+.1f}", by_seed, f"{fmean(costs):.2f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=["Offloading", "Harvesting", "Microgrid", "Inventory"])
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--steps", nargs="+", type=int, default=[30_000, 100_000, 1_000_000])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    header = ["problem", "learner", "steps", "% on the rule", "by seed", "ms of CPU a step"]
    harness.print_table("Few steps", header, rows(parser.parse_args()))
