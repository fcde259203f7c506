"""The preset against each problem's rule: python benchmarks/rules.py Microgrid --set episodes_per_seed=1"""

import argparse
import ast
import time
from functools import partial
from typing import Any

import harness
import numpy as np
from problems import PROBLEMS

import sb3_hybrid
from sb3_hybrid import evaluate

HEADER = ["problem", "steps", "random", "rule", "agent, by seed", "agent − rule", "share", "seconds"]


def row(name: str, options: argparse.Namespace) -> list[Any]:
    make_env, rule, steps, trained_on = PROBLEMS[name]
    steps, settings = options.steps or steps, dict(options.set)

    def returns(agent: Any) -> np.ndarray:
        stats = evaluate(agent, make_env, options.episodes, seed=options.test_seed, warn=False)
        return np.array([episode.total_reward for episode in stats.episodes])

    start, algorithm = time.perf_counter(), getattr(sb3_hybrid, options.algorithm)
    build = partial(algorithm, "HybridPolicy", trained_on or make_env, preset="auto", **settings)
    models = [build(seed=seed).learn(steps) for seed in options.seeds]
    seconds, ours = (time.perf_counter() - start) / len(models), np.array([returns(model) for model in models])
    low, against = returns("random").mean(), ["", "", ""]
    if rule is not None:
        theirs = returns(rule)
        gains, high = (ours - theirs).mean(0), theirs.mean()
        margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
        against = [f"{high:,.5g}", f"{gains.mean():+,.4g} ± {margin:,.2g}", f"{(ours.mean() - low) / (high - low):.1%}"]
    by_seed = "; ".join(f"{each:,.5g}" for each in ours.mean(1))
    return [name, f"{steps:,}", f"{low:,.0f}", against[0], by_seed, *against[1:], f"{seconds:.0f}"]


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    return name, ast.literal_eval(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=f"any of {', '.join(PROBLEMS)}")
    parser.add_argument("--algorithm", default="HybridPPO")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="in place of each problem's own budget")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--test-seed", type=int, default=2027)
    parser.add_argument("--set", nargs="+", type=setting, default=[], help="arguments, as name=value")
    options = parser.parse_args()
    harness.print_table("Against the rule", HEADER, (row(name, options) for name in options.problems))
