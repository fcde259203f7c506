"""Hybrid (discrete and continuous) actions for Stable-Baselines3. Importing it adds policy aliases and env ids."""

import importlib
from typing import TYPE_CHECKING, Any

from sb3_contrib import TQC, TRPO, CrossQ, RecurrentPPO
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3

from sb3_hybrid import envs  # noqa: F401  (registers the env ids)
from sb3_hybrid.actions import HybridActionSpace, HybridActionWrapper, VecHybridActionWrapper
from sb3_hybrid.algorithms.ddpg import HybridDDPG
from sb3_hybrid.algorithms.pdqn import PDQN
from sb3_hybrid.algorithms.ppo import HybridPPO
from sb3_hybrid.algorithms.sac import HybridSAC
from sb3_hybrid.algorithms.td3 import HybridTD3
from sb3_hybrid.buffers.replay import HybridReplayBuffer
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer
from sb3_hybrid.evaluation import (
    Episode,
    EpisodeAccumulator,
    EpisodeStats,
    Statistic,
    SuccessEvalCallback,
    TrainingRecorder,
    evaluate,
    load_episodes,
    plot_training,
)
from sb3_hybrid.policies.on_policy import HybridPolicy
from sb3_hybrid.policies.recurrent import HybridLstmPolicy
from sb3_hybrid.policies.stock_off_policy import StockCrossQPolicy, StockSACPolicy, StockTD3Policy, StockTQCPolicy

if TYPE_CHECKING:
    from sb3_hybrid.hub.loading import load_from_hub
    from sb3_hybrid.hub.saving import push_to_hub, save_for_hub
    from sb3_hybrid.onnx.export import export_onnx
    from sb3_hybrid.tools.checking import check_env
    from sb3_hybrid.tools.explaining import explain
    from sb3_hybrid.tools.pretraining.teaching import pretrain
    from sb3_hybrid.tools.tracing import trace

# These load on first use, to keep start-up quick
_LAZY = {
    "check_env": "tools.checking",
    "explain": "tools.explaining",
    "export_onnx": "onnx.export",
    "load_from_hub": "hub.loading",
    "pretrain": "tools.pretraining.teaching",
    "push_to_hub": "hub.saving",
    "save_for_hub": "hub.saving",
    "trace": "tools.tracing",
}

__all__ = [
    "PDQN",
    "Episode",
    "EpisodeAccumulator",
    "EpisodeStats",
    "HybridActionSpace",
    "HybridActionWrapper",
    "HybridDDPG",
    "HybridLstmPolicy",
    "HybridPPO",
    "HybridPolicy",
    "HybridReplayBuffer",
    "HybridRolloutBuffer",
    "HybridSAC",
    "HybridTD3",
    "Statistic",
    "SuccessEvalCallback",
    "TrainingRecorder",
    "VecHybridActionWrapper",
    "check_env",
    "evaluate",
    "explain",
    "export_onnx",
    "load_episodes",
    "load_from_hub",
    "plot_training",
    "pretrain",
    "push_to_hub",
    "save_for_hub",
    "trace",
]

PPO.policy_aliases["HybridPolicy"] = HybridPolicy
A2C.policy_aliases["HybridPolicy"] = HybridPolicy
TRPO.policy_aliases["HybridPolicy"] = HybridPolicy
RecurrentPPO.policy_aliases["HybridLstmPolicy"] = HybridLstmPolicy
SAC.policy_aliases["HybridPolicy"] = StockSACPolicy
TD3.policy_aliases["HybridPolicy"] = StockTD3Policy
DDPG.policy_aliases["HybridPolicy"] = StockTD3Policy
TQC.policy_aliases["HybridPolicy"] = StockTQCPolicy
CrossQ.policy_aliases["HybridPolicy"] = StockCrossQPolicy


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
