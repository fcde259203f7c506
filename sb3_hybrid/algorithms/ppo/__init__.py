"""HybridPPO: the algorithm, its reference update, and the same update without autograd."""

from sb3_hybrid.algorithms.ppo.ppo import HybridPPO

__all__ = ["HybridPPO"]
