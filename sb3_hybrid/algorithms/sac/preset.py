"""HybridSAC's one recipe, and what its ``"auto"`` settings stand for. docs/preset.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.algorithms.preset import Recipe, Run
from sb3_hybrid.algorithms.trials import USUAL_SHARE

N_ENVS = 16


def arguments(layout: Layout, n_envs: int, run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's arguments, beside those that the user has given."""
    updates_per_step = 0.5
    n_updates = run.budget * (given.get("updates_per_step") or updates_per_step) / given.get("policy_delay", 2)
    rate = 3e-3 * math.sqrt(run.novelty)
    return {
        "learning_starts": min(run.budget // 30, 10_000),
        "train_freq": max(32 // n_envs, 1),
        "updates_per_step": updates_per_step,
        "batch_size": 128,
        "episodes_per_seed": 4,
        "policy_delay": 2,
        "target_update_interval": 2,
        "tau": 0.1,
        "gamma": "auto",
        "n_steps": "auto",
        "bootstrap_time_outs": "auto",
        "learning_rate": run.linear(rate, 0),
        "critic_learning_rate": run.linear(1.5 * rate, 0),
        # The temperatures fall as far in a short run as in a long one
        "ent_coef_learning_rate": run.linear(min(20 / max(n_updates, 1), 0.05), 0),
        "target_entropy_discrete": run.linear(0.05 + 0.25 * run.exploration, 0.05),
        "target_entropy_continuous": run.linear(-1.8 + 2.1 * run.exploration, -1.8),
        "exact_target": False,
        "entropy_in_target": False,
        "deterministic_target": not (given.get("entropy_in_target") or given.get("exact_target")),
        "unplayed_option_weight": 0.2,
        "bounds_coef": 3.0,
        "max_exact_options": 6,
        "exploration_initial_eps": round(run.exploration, 3),
        "exploration_fraction": 0.4,
        "explore_survivors": True,
        "trial_share": USUAL_SHARE,
        "average_last": 0.25 if given.get("cost_limits") else 0.0,
        "policy_kwargs": {
            "net_arch": [32, 32] if layout.entities else {"pi": [64, 64], "qf": [64, 64, 64]},
            "activation_fn": nn.SiLU,
            "layer_norm": True,
            "reward_head": True,
            "log_scale_costs": True,
        },
    }


YIELDS = {
    "gradient_steps": ("updates_per_step",),
    "replay_buffer_class": ("n_steps", "episodes_per_seed"),
}
RECIPE = Recipe(arguments, lambda budget: N_ENVS, YIELDS)
