"""Hybrid (discrete and continuous) actions for Stable-Baselines3."""

import importlib
from typing import Any

from sb3_contrib import TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3

import sb3_hybrid.envs  # noqa: F401  (registers the env ids)
from sb3_hybrid.actions import HybridActionSpace, HybridActionWrapper, VecHybridActionWrapper  # noqa: F401
from sb3_hybrid.algorithms.ddpg import HybridDDPG  # noqa: F401
from sb3_hybrid.algorithms.pdqn import PDQN  # noqa: F401
from sb3_hybrid.algorithms.ppo import HybridPPO  # noqa: F401
from sb3_hybrid.algorithms.sac import HybridSAC  # noqa: F401
from sb3_hybrid.algorithms.td3 import HybridTD3  # noqa: F401
from sb3_hybrid.buffers.replay import HybridReplayBuffer  # noqa: F401
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer  # noqa: F401
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.policies.recurrent import HybridLstmPolicy
from sb3_hybrid.policies.stock_off_policy import StockCrossQPolicy, StockSACPolicy, StockTD3Policy, StockTQCPolicy

for _algorithm in (PPO, A2C, TRPO):
    _algorithm.policy_aliases["HybridPolicy"] = HybridPolicy
RecurrentPPO.policy_aliases["HybridLstmPolicy"] = HybridLstmPolicy
SAC.policy_aliases["HybridPolicy"] = StockSACPolicy
TD3.policy_aliases["HybridPolicy"] = DDPG.policy_aliases["HybridPolicy"] = StockTD3Policy
TQC.policy_aliases["HybridPolicy"] = StockTQCPolicy
CrossQ.policy_aliases["HybridPolicy"] = StockCrossQPolicy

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
