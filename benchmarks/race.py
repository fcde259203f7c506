"""
Seconds to reach a score: the presets, against stock PPO, stock SAC and sbx with the argmax workaround.

    taskset -c 0 python benchmarks/race.py Microgrid

A learner's time is that of its shortest run whose final weights reach the score, on a ladder of budgets. The rivals'
settings come from successive halving on a seed of its own. Time is the CPU's, which is the clock's on an idle core.
A slow env's time is worked out from the steps. Halving favours settings that start fast, and those may stall below the
score, so also try ``--trials 0``.
"""

import harness  # isort: skip

import argparse
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3
from gymnasium.wrappers import FlattenObservation
from problems import PROBLEMS
from rules import TEST_SEED, returns, rule_returns
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import sb3_hybrid

#: In per cent of the rule's return
SCORES = {"Microgrid": -1.0, "Inventory": -3.0, "Offloading": -20.0}
SLOW_STEP = 1e-3
SEARCH_SEED, RUNG = 100, 2**0.5
#: The first round's budget, and the seconds that its search adds to a step: each is tuned for the race that it can win
SEARCHES = {"PPO": (64_000, 0.0), "SAC": (8_000, SLOW_STEP)}
#: Close to SB3's defaults. Stock SAC has HybridSAC's width, and as many updates.
USUAL: dict[str, dict[str, Any]] = {
    "SAC": {"n_envs": 2, "learning_rate": 1e-3, "learning_starts": 1000, "policy_kwargs": {"net_arch": [64, 64]}},
    "PPO": {"n_envs": 8, "n_steps": 256, "batch_size": 256},
}
#: From a problem's name and a seed to a model
Builder = Callable[[str, int], Any]


class Run(NamedTuple):
    budget: int
    steps: int
    seconds: float
    #: Above the score that is asked for
    margin: float

    def with_added(self, added: float) -> float:
        return self.seconds + self.steps * added


def preset(algorithm: Any, name: str, seed: int) -> Any:
    return algorithm("HybridPolicy", PROBLEMS[name].make_env, preset="auto", seed=seed)


def argmax_envs(name: str, n_envs: int, seed: int | None = None) -> VecEnv:
    envs = make_vec_env(PROBLEMS[name].make_env, n_envs, seed, wrapper_class=FlattenObservation)
    return sb3_hybrid.VecHybridActionWrapper(envs)


def rival(algorithm: Any, settings: dict[str, Any], name: str, seed: int) -> Any:
    arguments = dict(settings)
    envs = VecNormalize(argmax_envs(name, arguments.pop("n_envs"), seed), gamma=settings.get("gamma", 0.99))
    return algorithm("MlpPolicy", envs, seed=seed, **arguments)


def random_settings(algorithm: str, rng: np.random.Generator) -> dict[str, Any]:
    def one_of(*values: Any) -> Any:
        return values[rng.integers(len(values))]

    rate = float(f"{10 ** rng.uniform(-3.2, -2):.2g}")
    shared = {"learning_rate": LinearSchedule(rate, 0, 1), "gamma": one_of(0.97, 0.99, 0.995)}
    if algorithm == "PPO":
        own = {"n_envs": one_of(16, 32), "n_steps": one_of(32, 64, 128), "batch_size": one_of(128, 256, 512)}
        own |= {"n_epochs": one_of(4, 10), "gae_lambda": one_of(0.6, 0.8, 0.95), "ent_coef": one_of(0.0, 0.003, 0.01)}
        return shared | own | {"policy_kwargs": {"log_std_init": one_of(-1.0, -0.5, 0.0)}}
    own = {"n_envs": one_of(2, 4, 8), "batch_size": one_of(128, 256), "tau": one_of(0.005, 0.02)}
    own |= {"learning_starts": 1000, "ent_coef": one_of("auto", "auto_0.1", "auto_0.01")}
    return shared | own | {"policy_kwargs": {"net_arch": [one_of(64, 128)] * 2}}


def gain(model: Any, name: str, test_seed: int) -> float:
    """In per cent of the rule's return."""
    if model.get_vec_normalize_env() is None:
        ours = returns(model, name, test_seed).mean()
    else:
        ours = sb3_hybrid.evaluate(model, argmax_envs(name, 50), PROBLEMS[name].episodes, seed=test_seed).returns.mean
    rule = rule_returns(PROBLEMS[name].rule, name, test_seed).mean()
    return 100 * (ours - rule) / abs(rule)


def train(build: Builder, name: str, seed: int, budget: float) -> Run:
    start = time.process_time()
    model = build(name, seed).learn(int(budget))
    seconds = time.process_time() - start
    margin = gain(model, name, TEST_SEED + (seed == SEARCH_SEED)) - SCORES[name]
    return Run(int(budget), model.num_timesteps, seconds, margin)


def search(algorithm: Any, name: str, n_trials: int) -> tuple[dict[str, Any], Run]:
    """The best third of each round go on, with four times the median's seconds, until one reaches the score."""
    first_budget, added = SEARCHES[algorithm.__name__]
    rng = np.random.default_rng(0)
    trials = [(random_settings(algorithm.__name__, rng), float(first_budget)) for _ in range(n_trials)]
    trials = trials or [(USUAL[algorithm.__name__], float(first_budget))]
    while True:
        runs = [(each, train(partial(rival, algorithm, each), name, SEARCH_SEED, budget)) for each, budget in trials]
        runs.sort(key=lambda pair: -pair[1].margin)
        if runs[0][1].margin >= 0 or len(runs) < 6:
            return runs[0]
        seconds = 4 * float(np.median([run.with_added(added) for _, run in runs]))
        trials = [(each, run.budget * seconds / run.with_added(added)) for each, run in runs[: len(runs) // 3]]


def finish(build: Builder, name: str, seed: int, budget: float, limit: float) -> Run:
    """Walk down the ladder while runs reach the score, or up until one does or would pass ``limit`` seconds."""
    run = train(build, name, seed, budget)
    if run.margin >= 0:
        while (shorter := train(build, name, seed, run.budget / RUNG)).margin >= 0:
            run = shorter
    while run.margin < 0 and run.seconds * RUNG <= limit:
        run = train(build, name, seed, run.budget * RUNG)
    return run


def timed(build: Builder, name: str, budget: float, options: argparse.Namespace) -> list[str]:
    """The table's cells. A seed that never reaches the score shows its longest run, after a >."""
    build(name, 0).learn(2500)  # compiling is not timed, since both sides keep it on disk
    runs: list[Run] = []
    for seed in options.seeds:
        runs.append(finish(build, name, seed, runs[-1].budget if runs else budget, options.limit))
    cells = ["; ".join(f"{'>' * int(run.margin < 0)}{run.with_added(s):.1f}" for run in runs) for s in (0, SLOW_STEP)]
    scores = "; ".join(f"{run.margin + SCORES[name]:+.1f}" for run in runs)
    return [*cells, "; ".join(f"{run.steps:,}" for run in runs), scores]


def longest_budget(build: Builder, name: str, searched: int, limit: float) -> float:
    """The steps that take about ``limit`` seconds."""
    model = build(name, 0).learn(2500)
    start, before = time.process_time(), model.num_timesteps
    model.learn(searched // 20, reset_num_timesteps=False)
    return limit * (model.num_timesteps - before) / (time.process_time() - start)


def rows(options: argparse.Namespace) -> harness.Rows:
    libraries = [stable_baselines3] + ([importlib.import_module("sbx")] if importlib.util.find_spec("sbx") else [])
    for name in options.problems:
        for learner in options.learners:
            if learner not in SEARCHES:
                build = partial(preset, getattr(sb3_hybrid, learner))
                yield [name, learner, *timed(build, name, SEARCHES[learner[-3:]][0], options), "the preset"]
                continue
            # Both libraries have the same algorithm, so one searches for both: for SAC, sbx is the quicker
            settings, best = search(getattr(libraries[-1 if learner == "SAC" else 0], learner), name, options.trials)
            for library in libraries:
                build = partial(rival, getattr(library, learner), settings)
                budget = best.budget if best.margin >= 0 else longest_budget(build, name, best.budget, options.limit)
                yield [name, f"{library.__name__}'s {learner}", *timed(build, name, budget, options), settings]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(SCORES), help=f"any of {', '.join(SCORES)}")
    parser.add_argument("--learners", nargs="+", default=["HybridPPO", "HybridSAC", "PPO", "SAC"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--trials", type=int, default=20, help="random settings for each rival; 0 for the usual ones")
    parser.add_argument("--limit", type=float, default=100, help="the most seconds for one run")
    header = ["problem", "learner", "seconds", "with 1 ms a step", "steps", "% on the rule", "settings"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(JAX_COMPILATION_CACHE_DIR=cache, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
        harness.print_table("The wait for a score", header, rows(parser.parse_args()))
