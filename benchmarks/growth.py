"""How HybridPPO's cost changes with the envs, the networks and the action space."""

from statistics import median
from typing import Any

import numpy as np
from gymnasium import spaces
from harness import TASK, VECTOR, Rows, learning, ratio, time_in_turns
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from throughput import IdleEnv, flat

from sb3_hybrid import HybridPPO
from sb3_hybrid.envs import make_batched_env


class UnitsAndTargets(IdleEnv):
    """Two choices of 200 options, with a mask for each, or with one for each unit's targets."""

    def __init__(self, follows: bool):
        super().__init__(spaces.Tuple((spaces.Discrete(200), spaces.Discrete(200))), {})
        self.drawn_after = {"1": "0"} if follows else None
        flags = np.random.default_rng(0).random((201, 200)) < 0.5
        self.masks = {"0": flags[0], "1": flags[1:] if follows else flags[1]}

    def action_masks(self) -> dict[str, np.ndarray]:
        return self.masks


def with_options(n: int) -> IdleEnv:
    return IdleEnv(spaces.Tuple((spaces.Discrete(n), spaces.Box(-1, 1, (n,)))), "by_position")


def with_leaves(n: int) -> IdleEnv:
    leaves = [spaces.Discrete(2), spaces.Discrete(4), spaces.Box(-1, 1, (2,)), spaces.MultiBinary(2)]
    return IdleEnv(spaces.Tuple(leaves * (n // 4)), {})


def _costs(models: list[Any], repeats: int) -> list[list[float]]:
    return list(time_in_turns({str(i): learning(model) for i, model in enumerate(models)}, min(repeats, 3)).values())


def batched(repeats: int) -> Rows:
    """What the batched env adds to HybridPPO | task | envs | µs a step, ordinary | batched | gain"""
    for task, n_envs in (TASK, 8), (TASK, 64), ("sb3_hybrid/Platform-v0", 64):
        envs, options = (make_vec_env(task, n_envs), make_batched_env(task, n_envs)), {"n_steps": 2048 // n_envs}
        costs = _costs([HybridPPO("HybridPolicy", env, **VECTOR | options) for env in envs], repeats)
        yield [task.split("/")[1], n_envs, *(f"{median(cost):.0f}" for cost in costs), ratio(*costs)]


def scaling(repeats: int) -> Rows:
    """Scaling, with 2,048 steps a rollout and batch 256 | varied | µs a step, stock | HybridPPO | against stock"""
    cases = [(f"{n} envs", TASK, n, 64) for n in (1, 64)]
    cases += [(f"width {width}", TASK, 8, width) for width in (32, 128, 256)]
    cases += [(f"{n} options", lambda n=n: with_options(n), 8, 64) for n in (4, 64, 1024)]
    for name, env, n_envs, width in cases:
        options = VECTOR | {"n_steps": 2048 // n_envs, "policy_kwargs": {"net_arch": [width, width]}}
        stock, ours = PPO("MlpPolicy", flat(env, n_envs), **options), make_vec_env(env, n_envs)
        costs = _costs([stock, HybridPPO("HybridPolicy", ours, **options)], repeats)
        yield [name, *(f"{median(cost):.0f}" for cost in costs), ratio(*costs)]


def slots(repeats: int) -> Rows:
    """Growth with the space | space | slots | µs a step, HybridPPO | stock PPO with HybridPolicy"""
    cases = [(f"{n:,} options", lambda n=n: with_options(n)) for n in (100, 1000, 10_000)]
    cases += [(f"{n} leaves", lambda n=n: with_leaves(n)) for n in (20, 200)]
    cases += [("200 × 200, masked", lambda: UnitsAndTargets(False))]
    cases += [("200 × 200, with `drawn_after`", lambda: UnitsAndTargets(True))]
    options = VECTOR | {"n_steps": 32, "n_epochs": 4}
    for name, env in cases:
        models = [algorithm("HybridPolicy", flat(env, 8), **options) for algorithm in (HybridPPO, PPO)]
        costs = _costs(models, repeats)
        yield [name, f"{models[0].action_space.shape[0]:,}", *(f"{median(cost):.0f}" for cost in costs)]
