"""
Seconds on the clock to reach a score: the presets, against stock PPO, stock SAC and sbx with the argmax workaround.

    python benchmarks/race.py Microgrid --trials 20 --limit 900

A learner trains anew on doubling budgets until its final weights reach the score. A rival tries its defaults and random
settings on a seed of its own, and the quickest are then timed on the reported seeds. A slow env's time is worked out
from the steps, as if one process took them all.
"""

import harness  # isort: skip

import argparse
import importlib.util
import math
import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3
from problems import PROBLEMS
from rules import TEST_SEED, returns, rule_returns
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

import sb3_hybrid

#: In per cent of the rule's return
SCORES = {"Microgrid": -1.0, "Inventory": -3.0, "Offloading": -20.0}
ADDED_SECONDS = (0.0, 1e-3)
FIRST_BUDGET, SEARCH_SEED = 8_000, 100
#: From a problem's name, a seed and settings to a model
Builder = Callable[[str, int, dict[str, Any]], Any]


class Finish(NamedTuple):
    seconds: float
    steps: float

    def with_added(self, added: float) -> float:
        return self.seconds + self.steps * added if math.isfinite(self.steps) else math.inf


def preset(algorithm: Any) -> Builder:
    return lambda name, seed, _: algorithm("HybridPolicy", PROBLEMS[name].make_env, preset="auto", seed=seed)


def rival(algorithm: Any) -> Builder:
    def build(name: str, seed: int, settings: dict[str, Any]) -> Any:
        arguments = dict(settings)
        envs = sb3_hybrid.VecHybridActionWrapper(
            make_vec_env(PROBLEMS[name].make_env, arguments.pop("n_envs", 1), seed)
        )
        policy = "MlpPolicy" if envs.observation_space.shape else "MultiInputPolicy"
        return algorithm(policy, VecNormalize(envs, gamma=arguments.get("gamma", 0.99)), seed=seed, **arguments)

    return build


def random_settings(learner: str, rng: np.random.Generator) -> dict[str, Any]:
    def one_of(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    rate = float(f"{10 ** rng.uniform(-3.7, -2.3):.2g}")
    # sbx's optimisers take a number only
    shared = {
        "learning_rate": rate if "sbx" in learner else LinearSchedule(rate, 0, 1),
        "gamma": one_of(0.9, 0.97, 0.99),
    }
    if "PPO" in learner:
        own = {"n_envs": one_of(8, 32), "n_steps": one_of(32, 64, 256), "batch_size": one_of(64, 256)}
        own |= {"n_epochs": one_of(4, 10), "gae_lambda": one_of(0.8, 0.95), "ent_coef": one_of(0.0, 0.01)}
        return shared | own | {"policy_kwargs": {"log_std_init": one_of(-1.0, 0.0)}}
    own = {
        "n_envs": one_of(1, 4, 8),
        "learning_starts": 1000,
        "batch_size": one_of(128, 256),
        "tau": one_of(0.005, 0.02),
    }
    return shared | own | {"policy_kwargs": {"net_arch": [one_of(64, 128, 256)] * 2}}


def mean_return(model: Any, name: str, seed: int) -> float:
    if model.get_vec_normalize_env() is None:
        return returns(model, name, seed).mean()
    envs = sb3_hybrid.VecHybridActionWrapper(make_vec_env(PROBLEMS[name].make_env, 20))
    return sb3_hybrid.evaluate(model, envs, PROBLEMS[name].episodes, seed=seed, warn=False).returns.mean


def finish(build: Builder, name: str, seed: int, settings: dict[str, Any], limit: float) -> Finish:
    """The first budget that reaches the score, unless a run would take over ``limit`` seconds."""
    test_seed = TEST_SEED + (seed == SEARCH_SEED)
    rule = rule_returns(PROBLEMS[name].rule, name, test_seed).mean()
    budget, seconds = FIRST_BUDGET, 0.0
    while 2 * seconds <= limit:
        start = time.perf_counter()
        model = build(name, seed, settings).learn(budget)
        seconds = time.perf_counter() - start
        if 100 * (mean_return(model, name, test_seed) - rule) / abs(rule) >= SCORES[name]:
            return Finish(seconds, model.num_timesteps)
        budget *= 2
    return Finish(math.inf, math.inf)


def rows(options: argparse.Namespace) -> harness.Rows:
    learners = {name: preset(getattr(sb3_hybrid, name)) for name in ("HybridPPO", "HybridSAC")}
    libraries = {"stock": stable_baselines3}
    libraries |= {"sbx": importlib.import_module("sbx")} if importlib.util.find_spec("sbx") else {}
    for prefix, library in libraries.items():
        learners |= {f"{prefix} {name}": rival(getattr(library, name)) for name in ("PPO", "SAC")}
    for name in options.problems:
        for learner, build in learners.items():
            build(name, 0, {}).learn(200)  # compiling is not timed, where later runs reuse it
            trials: list[dict[str, Any]] = [{}]
            if not learner.startswith("Hybrid"):
                rng = np.random.default_rng(0)
                trials += [random_settings(learner, rng) for _ in range(options.trials)]
            searched = [finish(build, name, SEARCH_SEED, each, options.limit) for each in trials] if trials[1:] else []
            timed: dict[int, list[Finish]] = {}
            for added in ADDED_SECONDS:
                best = int(np.argmin([each.with_added(added) for each in searched] or [0]))
                if best not in timed:
                    timed[best] = [finish(build, name, seed, trials[best], options.limit) for seed in options.seeds]
                seconds = [each.with_added(added) for each in timed[best]]
                steps = median(each.steps for each in timed[best])
                spread = f"{median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"
                yield [
                    name,
                    f"{SCORES[name]:+g}%",
                    f"{1e3 * added:g}",
                    learner,
                    spread,
                    f"{steps:,.0f}",
                    trials[best] or "",
                ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(SCORES), help=f"any of {', '.join(SCORES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--trials", type=int, default=20, help="random settings for each rival")
    parser.add_argument("--limit", type=float, default=900, help="the most seconds for one run")
    header = ["problem", "score on the rule", "ms added to a step", "learner", "seconds", "steps", "settings"]
    harness.print_table("The wait for a score", header, rows(parser.parse_args()))
