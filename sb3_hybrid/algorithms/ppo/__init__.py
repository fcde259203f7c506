"""HybridPPO: the algorithm, its preset and what it measures of a rollout."""

from sb3_hybrid.algorithms.ppo.ppo import HybridPPO

__all__ = ["HybridPPO"]
