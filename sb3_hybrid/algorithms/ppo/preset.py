"""HybridPPO's one recipe."""

import math
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from sb3_hybrid.algorithms.horizon import FREQUENT, Horizon

FEWEST_ENVS, N_ENVS, STEPS_FOR_AN_ENV = 8, 64, 25_000
LARGEST_ROLLOUT = 16_384
N_MINIBATCHES = 8


def n_envs_for(budget: int) -> int:
    """Few enough that each env gets through many episodes, even long ones."""
    return min(max(2 ** int(math.log2(budget / STEPS_FOR_AN_ENV + 1)), FEWEST_ENVS), N_ENVS)


def recipe(n_envs: int, budget: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's arguments, for this many envs and steps, beside those that the user has given."""
    # A larger budget buys both more updates and less noise in each
    rollout = min(512 * math.ceil(math.sqrt(budget + 1) / 256), LARGEST_ROLLOUT)
    n_steps = given.get("n_steps") or max(round(rollout / n_envs / N_MINIBATCHES), 1) * N_MINIBATCHES
    return {
        "n_steps": n_steps,
        "batch_size": max(n_steps * n_envs // N_MINIBATCHES, 2),
        # A short run has few steps to learn from, and time to spare
        "n_epochs": min(max(round(4 * (1e6 / (budget + 1)) ** 0.25), 4), 10),
        "learning_rate": LinearSchedule(3e-3, 0.0, 1.0),
        "max_grad_norm": 5.0,
        "ent_coef_discrete": "auto",
        # A short run has no time to narrow the noise again
        "ent_coef_continuous": LinearSchedule(0.06 * min(budget / 1e6, 1), 0.0, 0.5),
        "bounds_coef": 1.0,
        "policy_kwargs": {
            "net_arch": [64, 64],
            "activation_fn": nn.ReLU,
            "log_std_init": -0.7,
            "state_dependent_std": True,
        },
    }


def for_horizon(horizon: Horizon) -> dict[str, Any]:
    """The arguments that follow the horizon."""
    # Looking too far ahead has a price too: with little to lose by waiting, the agent learns to hover beside a reward
    return {
        "gamma": min(max(1 - (7 / horizon.steps) ** 2, 0.99), 0.998),
        # Later rewards that are mostly luck would drown an action's own
        "gae_lambda": 0.4 if horizon.is_noisy else min(max(1 / (1 + (55 / horizon.steps) ** 4), 0.7), 0.96),
        # Frequent rewards show a stall at once, and then held noise only blurs the update
        "choice_noise_steps": "auto" if horizon.steps > FREQUENT else 1,
    }


def choice_noise_steps(progress_remaining: float) -> float:
    """Fresh noise explores best. But it also ends any stall by luck, which deterministic play will not have."""
    return 1.0 if progress_remaining > 0.5 else 20.0


def adjust_ent_coef(steered: float, horizon: float, progress_remaining: float, has_limits: bool) -> float:
    """
    The weight of the choices' entropy, given the one that meets its target.

    Options that do the same thing can meet a target among themselves, so the weight has a floor. That is lower where
    a reward is shared by many steps. Toward the end the weight is negative, since the agent will be judged on its
    likeliest options alone. That starts sooner where those could stall in a long episode, or pass a limit on cost
    that only the mix of options meets.
    """
    floor = min(0.6 / horizon, 0.15)
    last_share, slope = (0.5, 0.1 + floor) if has_limits else (min(max(horizon / 120, 0.3), 0.5), 0.1)
    return max(steered, floor * progress_remaining) - slope * max(last_share - progress_remaining, 0.0)
