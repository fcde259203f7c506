"""Hybrid action spaces, their one flat encoding, and the wrappers that apply it."""

from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.vec_wrapper import VecHybridActionWrapper
from sb3_hybrid.actions.wrappers.wrapper import HybridActionWrapper

__all__ = ["HybridActionSpace", "HybridActionWrapper", "VecHybridActionWrapper"]
