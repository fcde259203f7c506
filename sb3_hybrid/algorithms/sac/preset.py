"""HybridSAC's one recipe, and what its ``"auto"`` settings stand for. docs/preset.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.algorithms.horizon import Horizon
from sb3_hybrid.algorithms.preset import Recipe, Run

N_ENVS = 16


def arguments(layout: Layout, n_envs: int, run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's arguments, beside those that the user has given."""
    updates_per_step = round(min(max(math.sqrt(75_000 / max(run.budget, 1)), 1), 2) / 4, 3)
    updates_per_step /= 4 if layout.entities else 1  # each row of a batch is a sample for the shared weights
    n_updates = run.budget * (given.get("updates_per_step") or updates_per_step) / given.get("policy_delay", 2)
    rate = 1e-3 * math.sqrt(run.novelty)
    policy_kwargs: dict[str, Any] = {"net_arch": [32, 32] if layout.entities else [128, 128]}
    if "optimizer_class" not in (given.get("policy_kwargs") or {}):
        # The high first temperature gives large gradients, and Adam's steps stay small until it forgets them
        policy_kwargs["optimizer_kwargs"] = {"betas": (0.9, 0.99)}
    return {
        "learning_starts": min(run.budget // 30, 10_000),
        "train_freq": max(32 // n_envs, 1),
        "updates_per_step": updates_per_step,
        "batch_size": 128,
        "policy_delay": 2,
        "target_update_interval": 1,
        "tau": 0.05,
        "gamma": "auto",
        "n_steps": "auto",
        "bootstrap_time_outs": "auto",
        "learning_rate": run.linear(rate, 0),
        "critic_learning_rate": run.linear(4 * rate, 0),
        # The temperatures fall as far in a short run as in a long one
        "ent_coef_learning_rate": run.linear(min(20 / max(n_updates, 1), 0.05), 0),
        "ent_coef_continuous": "auto_8",
        "target_entropy_continuous": run.linear(-2.5 + 2.2 * run.exploration, -2.5),
        "exact_target": False,
        "entropy_in_target": False,
        "exploration_initial_eps": round(run.exploration, 3),
        "exploration_fraction": 0.4,
        "explore_survivors": True,
        "average_last": 0.25 if given.get("cost_limits") else 0.0,
        "policy_kwargs": policy_kwargs,
    }


def for_horizon(horizon: Horizon) -> dict[str, float]:
    # A critic does not see a time limit coming. If a delay costs less than its errors, the agent never takes a reward.
    impatient = min(max(1 - 1 / (2 * horizon.episode_steps), 0.97), 0.99)
    return {"n_steps": min(max(round(horizon.steps / 20), 1), 3), "gamma": impatient if horizon.times_out else 0.99}


YIELDS = {
    "ent_coef": ("ent_coef_discrete", "ent_coef_continuous"),
    "gradient_steps": ("updates_per_step",),
    "replay_buffer_class": ("n_steps",),
}
RECIPE = Recipe(arguments, lambda budget: N_ENVS, YIELDS)
