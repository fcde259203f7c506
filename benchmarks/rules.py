"""
A preset against each problem's rule or optimum, a line for each run:

    python benchmarks/rules.py Microgrid LostSales --algorithm HybridSAC --steps 30000 --set episodes_per_seed=1
"""

import argparse
import ast
import time
from functools import cache
from typing import Any, NamedTuple

import harness
import numpy as np
from inventories import Stock, above_optimum
from problems import PROBLEMS

import sb3_hybrid
from sb3_hybrid import evaluate

HEADER = ["problem", "algorithm", "steps", "seed", "score", "seconds of CPU"]
TEST_SEED = 2027


class Score(NamedTuple):
    value: float
    text: str


def returns(agent: Any, name: str, seed: int) -> np.ndarray:
    problem = PROBLEMS[name]
    stats = evaluate(agent, problem.make_env, problem.episodes, seed=seed, warn=False)
    return np.array([episode.total_reward for episode in stats.episodes])


rule_returns = cache(returns)


def score(model: Any, name: str, seed: int = TEST_SEED) -> Score:
    """Per cent above the optimal cost; or the agent's return minus the rule's, in per cent of the rule's."""
    problem = PROBLEMS[name]
    if isinstance(problem.make_env, type) and issubclass(problem.make_env, Stock):
        excess = above_optimum(model, problem.make_env(), seed)
        return Score(-excess, f"{excess:.2f}% above the optimum")
    ours = returns(model, name, seed)
    if problem.rule is None:
        return Score(ours.mean(), f"{ours.mean():,.4g}")
    theirs = rule_returns(problem.rule, name, seed)
    gains = 100 * (ours - theirs) / abs(theirs.mean())
    margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
    return Score(gains.mean(), f"{gains.mean():+.2f}% ± {margin:.2f} on the rule's {theirs.mean():,.5g}")


def runs(options: argparse.Namespace) -> harness.Rows:
    algorithm = getattr(sb3_hybrid, options.algorithm)
    for name in options.problems:
        problem = PROBLEMS[name]
        env, steps = problem.trained_on or problem.make_env, options.steps or problem.steps
        for seed in options.seeds:
            start = time.process_time()
            model = algorithm("HybridPolicy", env, seed=seed, **{"preset": "auto", **dict(options.set)}).learn(steps)
            seconds = f"{time.process_time() - start:.0f}"
            yield [name, options.algorithm, f"{steps:,}", seed, score(model, name, options.test_seed).text, seconds]


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, ast.literal_eval(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=f"any of {', '.join(PROBLEMS)}")
    parser.add_argument("--algorithm", default="HybridPPO")
    parser.add_argument("--seeds", nargs="+", type=int, default=[3, 4, 5])
    parser.add_argument("--steps", type=int, help="in place of each problem's own budget")
    parser.add_argument("--test-seed", type=int, default=TEST_SEED, help="give another while tuning")
    parser.add_argument("--set", nargs="+", type=setting, default=[], help="arguments, as name=value")
    harness.print_table("Against the rule", HEADER, runs(parser.parse_args()))
