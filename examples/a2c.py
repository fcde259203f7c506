"""Another on-policy rule: A2C's, with HybridPPO's rollouts, preset and constraints."""

from typing import Any

import torch as th

from sb3_hybrid import HybridPPO, evaluate
from sb3_hybrid.backends.ppo import AutogradUpdate


class A2CUpdate(AutogradUpdate):
    def policy_loss(self, log_ratios: th.Tensor, advantages: th.Tensor) -> th.Tensor:
        return -(log_ratios * advantages).sum(1).mean()


class HybridA2C(HybridPPO):
    """One pass over each rollout, down the plain policy gradient."""

    update_class = A2CUpdate

    def __init__(self, policy: Any, env: Any, **kwargs: Any):
        super().__init__(policy, env, **{"n_epochs": 1} | kwargs)


if __name__ == "__main__":
    model = HybridA2C("HybridPolicy", "sb3_hybrid/Platform-v0", preset="auto", seed=0).learn(100_000)
    print(evaluate(model, "sb3_hybrid/Platform-v0"))
