"""Hybrid (discrete and continuous) actions for Stable-Baselines3."""

import importlib
from typing import Any

from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO

import sb3_hybrid.envs  # noqa: F401  (registers the env ids)
from sb3_hybrid.actions import HybridActionSpace, HybridActionWrapper, VecHybridActionWrapper  # noqa: F401
from sb3_hybrid.algorithms.ppo import HybridPPO  # noqa: F401
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer  # noqa: F401
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.policies.recurrent import HybridLstmPolicy

for _algorithm in (PPO, A2C, TRPO):
    _algorithm.policy_aliases["HybridPolicy"] = HybridPolicy
RecurrentPPO.policy_aliases["HybridLstmPolicy"] = HybridLstmPolicy

_LAZY = {
    **dict.fromkeys(
        "evaluate Episode Statistic EpisodeStats EpisodeAccumulator SuccessEvalCallback TrainingRecorder load_episodes plot_training".split(),
        "evaluation",
    ),
    **dict.fromkeys("save_for_hub push_to_hub load_from_hub export_onnx".split(), "sharing"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
