"""The off-policy half of the allow-list in ``support``."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from sb3_hybrid.fast.layers import is_activation, mlp_faults
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.critic import HybridCritic
from sb3_hybrid.policies.off_policy import HybridDDPGPolicy, HybridSACPolicy, HybridTD3Policy, PDQNPolicy

MODULES: set[type] = {HybridSACPolicy, HybridTD3Policy, HybridDDPGPolicy, PDQNPolicy, HybridActor, HybridCritic}
MODULES |= {nn.LayerNorm, nn.SiLU}


def extractors(policy: Any) -> Iterator[nn.Module]:
    for part in _networks(policy):
        yield part.features_extractor


def faults(policy: Any) -> Iterator[str]:
    """How a policy that is made of those modules differs from one as it is built."""
    if policy.spaces.layout.sets or policy.spaces.layout.all_different:
        yield "the engine has sums_to on bits and all_different for on-policy models only"
    for part in _networks(policy):
        if isinstance(part, HybridActor):
            layers = list(part.layers) if type(part.layers) is nn.Sequential else []
            yield from mlp_faults(layers, policy.actor.features_extractor.features_dim)
        elif not is_activation(part.activation):
            yield "the networks are not plain MLPs"


def _networks(policy: Any) -> Iterator[Any]:
    yield policy.actor
    for pair in policy.targets():
        yield from pair
