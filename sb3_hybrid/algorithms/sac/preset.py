"""HybridSAC's one recipe. docs/preset.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.algorithms.preset import Recipe, Run
from sb3_hybrid.algorithms.trials import USUAL_SHARE

N_ENVS = 16
# From this budget on, there is time to look past the first policy that works
LONG_RUN = 200_000


def arguments(layout: Layout, n_envs: int, run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's arguments, beside those that the user has given."""
    updates_per_step = round(min(max(math.sqrt(25_000 / (run.budget + 1)), 0.25), 0.5), 3)
    n_updates = run.budget * (given.get("updates_per_step") or updates_per_step) / given.get("policy_delay", 2)
    rate = 3e-3 * math.sqrt(run.novelty)
    # Parameters stay wide until the temperature has fallen from its hot start. A short run cannot wait as long.
    cooling = 20 * min(max(1.5e5 / (run.budget + 1), 1), 5)
    policy_kwargs: dict[str, Any] = {
        "net_arch": [32, 32] if layout.entities else {"pi": [64, 64], "qf": [64, 64, 64]},
        "activation_fn": nn.SiLU,
        "layer_norm": True,
        "reward_head": True,
        "log_scale_costs": True,
    }
    if "optimizer_class" not in (given.get("policy_kwargs") or {}):
        policy_kwargs["optimizer_kwargs"] = {"betas": (0.9, 0.99)}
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
        "ent_coef_learning_rate": run.linear(min(cooling / max(n_updates, 1), 0.05), 0),
        "ent_coef_continuous": "auto_8",
        "target_entropy_discrete": round(0.05 + 0.25 * run.exploration, 3),
        "target_entropy_continuous": run.linear(-2.1 + 2.4 * run.exploration, -2.1),
        "exact_target": False,
        "entropy_in_target": False,
        "deterministic_target": not (given.get("entropy_in_target") or given.get("exact_target")),
        "critic_reduction": "mean" if run.budget >= LONG_RUN else "min",
        "unplayed_option_weight": 1.0 if run.budget >= LONG_RUN else 0.2,
        "bounds_coef": 3.0,
        "max_exact_options": 6,
        "exploration_initial_eps": round(run.exploration, 3),
        "exploration_fraction": 0.4,
        "explore_survivors": True,
        "trial_share": USUAL_SHARE,
        "average_last": 0.25 if given.get("cost_limits") else 0.0,
        "policy_kwargs": policy_kwargs,
    }


YIELDS = {
    "ent_coef": ("ent_coef_discrete", "ent_coef_continuous"),
    "gradient_steps": ("updates_per_step",),
    "replay_buffer_class": ("n_steps", "episodes_per_seed"),
}
RECIPE = Recipe(arguments, lambda budget: N_ENVS, YIELDS)
