"""Deep Deterministic Policy Gradient for hybrid actions."""

from typing import Any, ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_hybrid.algorithms.base import POLICY_NAMES
from sb3_hybrid.algorithms.td3 import HybridTD3
from sb3_hybrid.policies.off_policy import HybridDDPGPolicy


class HybridDDPG(HybridTD3):
    """:class:`HybridTD3` with one critic, no delay for the actor, and no noise in the target."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = dict.fromkeys(POLICY_NAMES, HybridDDPGPolicy)

    def __init__(self, *args: Any, policy_delay: int = 1, target_policy_noise: float = 0.0, **kwargs: Any):
        super().__init__(*args, policy_delay=policy_delay, target_policy_noise=target_policy_noise, **kwargs)
