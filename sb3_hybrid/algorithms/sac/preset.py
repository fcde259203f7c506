"""HybridSAC's one recipe."""

import math
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.utils import LinearSchedule

from sb3_hybrid.algorithms.horizon import Horizon

N_ENVS = 16
# With limits on cost, the final actor is the mean of those in this last share of the run
AVERAGED_SHARE = 0.25


def recipe(n_envs: int, budget: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's arguments, for this many envs and steps."""
    return {
        "learning_starts": min(budget // 30, 10_000),
        "train_freq": TrainFreq(max(32 // n_envs, 1), TrainFrequencyUnit.STEP),
        "updates_per_step": min(max(math.sqrt(75_000 / max(budget, 1)), 1), 2) / 4,
        "batch_size": 128,
        "policy_delay": 2,
        "target_update_interval": 1,
        "tau": 0.05,
        "learning_rate": LinearSchedule(1e-3, 0.0, 1.0),
        "critic_learning_rate": LinearSchedule(4e-3, 0.0, 1.0),
        "ent_coef_continuous": "auto_8",
        "target_entropy_continuous": LinearSchedule(-0.3, -2.5, 1.0),
        "exact_target": False,
        "entropy_in_target": False,
        "exploration_initial_eps": 1.0,
        "exploration_fraction": 0.4,
        "policy_kwargs": {"net_arch": [128, 128], "critic_parameter_gain": 5},
    }


def for_horizon(horizon: Horizon) -> dict[str, float]:
    """The arguments that follow the horizon."""
    # A critic does not see a time limit coming. If waiting costs less than its errors, the agent hovers beside a reward
    impatient = min(max(1 - 1 / (2 * horizon.episode_steps), 0.97), 0.99)
    return {"n_steps": min(max(round(horizon.steps / 20), 1), 3), "gamma": impatient if horizon.times_out else 0.99}


def temperature_rate(n_updates: float) -> float:
    """The temperatures' starting rate. It lets them fall as far in a short run as in a long one."""
    return min(20 / max(n_updates, 1), 0.05)
