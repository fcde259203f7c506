"""HybridSAC."""

from sb3_hybrid.algorithms.sac.sac import HybridSAC

__all__ = ["HybridSAC"]
