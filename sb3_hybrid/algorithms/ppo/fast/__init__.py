"""
HybridPPO without autograd, for MLP policies on the CPU.

On small networks torch spends far longer dispatching operations than computing them. Here the same mathematics runs
in NumPy, in few and large operations:

- ``network``: the MLPs and Adam, on one flat vector of weights;
- ``distribution`` and ``update``: the loss of ``ppo/update.py``, and its gradient in closed form;
- ``actor``, ``stepping`` and ``rollout``: collection, with values and log-probabilities computed once per rollout;
- ``support``: the list of what all this is exact for. Anything else goes to autograd.

The torch policy and optimiser stay the only lasting state. Each rollout and update copies them in, and each update
copies them back, so saving, loading and changing path need nothing special.
"""

from sb3_hybrid.algorithms.ppo.fast.rollout import collect_rollouts
from sb3_hybrid.algorithms.ppo.fast.support import obstacle
from sb3_hybrid.algorithms.ppo.fast.update import FastUpdate

__all__ = ["FastUpdate", "collect_rollouts", "obstacle"]
