"""HybridPPO's one recipe. docs/preset.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.algorithms.ppo.entropy import FIRST_TARGET
from sb3_hybrid.algorithms.preset import Recipe, Run
from sb3_hybrid.algorithms.trials import USUAL_SHARE
from sb3_hybrid.policies.entity_parts import rewarded_rows

FEWEST_ENVS, N_ENVS, STEPS_FOR_AN_ENV = 8, 32, 25_000
SMALLEST_ROLLOUT, LARGEST_ROLLOUT, N_MINIBATCHES = 256, 16_384, 8
# With more parameters than this, each has less noise and takes smaller steps
FEW_PARAMETERS = 3


def n_envs_for(budget: int) -> int:
    """Few enough that each env gets through many episodes, even long ones."""
    return min(max(2 ** int(math.log2(budget / STEPS_FOR_AN_ENV + 1)), FEWEST_ENVS), N_ENVS)


def arguments(layout: Layout, n_envs: int, run: Run, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's arguments, beside those that the user has given."""
    # A larger budget buys both more updates and less noise in each
    rollout = min(max(2 * math.sqrt(run.budget), SMALLEST_ROLLOUT), LARGEST_ROLLOUT)
    n_steps = given.get("n_steps") or max(round(rollout / n_envs / N_MINIBATCHES), 1) * N_MINIBATCHES
    # The parameters' noises add up in a reward. Entities with rewards of their own each see only their share.
    n_rewards = 1 if layout.entities.is_team else max(len(rewarded_rows(layout)), 1)
    spread = min(math.sqrt(FEW_PARAMETERS * n_rewards / layout.routing.n_columns), 1)
    # A short run has few steps to learn from, and time to spare, so it takes more and smaller steps on each
    n_epochs = min(max(round(4 * (1e6 / (run.budget + 1)) ** 0.25), 4), 10)
    rate, critic_rate = 6e-3 * math.sqrt(run.novelty * spread / n_epochs), 6e-3 * math.sqrt(run.novelty)
    # The rates fall toward 0, but the last update still moves, since it may be the only one
    last_share = min(n_steps * n_envs / (run.budget + 1), 1)
    # The agent is judged on its likeliest options, and only a mix of them may keep a limit on cost
    decisiveness = 0.12 if given.get("cost_limits") else 0.03
    # A short run has no time to narrow the noise again. Many parameters each earn less for narrowing theirs.
    bonus = min(run.budget / 4e5, 1) * min(0.1 * spread, 0.025)
    explores = run.exploration > 0.5
    has_rows = layout.entities and not layout.entities.is_team
    return {
        "n_steps": n_steps,
        "batch_size": max(n_steps * n_envs // N_MINIBATCHES, 2),
        "n_epochs": n_epochs,
        "episodes_per_seed": 4,
        "gamma": 0.99,
        "normalize_advantage": "running",
        "gae_lambda": "auto",
        "bootstrap_time_outs": "auto",
        "learning_rate": run.linear(rate, rate * last_share),
        "critic_learning_rate": run.linear(critic_rate, critic_rate * last_share),
        "kl_coef": 1.5,
        "max_grad_norm": 5.0,
        "ent_coef_discrete": "auto",
        "target_entropy_discrete": "auto" if explores else run.linear(FIRST_TARGET * run.exploration, 0, 0.4),
        "ent_coef_offset": run.linear(0.1 * run.exploration, -decisiveness * (last_share < 0.5)),
        "ent_coef_continuous": run.linear(bonus * run.exploration, 0, 0.8),
        "choice_noise_steps": "sparse",
        "parameter_noise_steps": "auto" if explores else 1,
        "bounds_coef": 1.0,
        "trial_share": USUAL_SHARE,
        "policy_kwargs": {
            "net_arch": [32] * (3 + layout.entities.has_pairs) if has_rows else [64, 64],
            "activation_fn": nn.ReLU,
            "log_std_init": round(-0.7 + math.log(spread), 2),
            "state_dependent_std": True,
        },
    }


YIELDS = {"ent_coef": ("ent_coef_discrete", "ent_coef_continuous"), "clip_range": ("kl_coef",)}
RECIPE = Recipe(arguments, n_envs_for, YIELDS)
