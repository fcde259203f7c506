"""The on-policy half of the allow-list in ``support``."""

from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_hybrid.distributions.followers import RowFollowerNet
from sb3_hybrid.fast.layers import is_activation, mlp_faults
from sb3_hybrid.policies.entity_network import EntityNetwork, MessageLayer, PairLayer, RowLayer
from sb3_hybrid.policies.networks import EntityNetworks, MlpNetwork, SumOfStreams
from sb3_hybrid.policies.normalizer import ValueHead
from sb3_hybrid.policies.on_policy import HybridPolicy

MODULES: set[type] = {HybridPolicy, MlpExtractor, MlpNetwork, ValueHead, nn.ModuleList, nn.ParameterList, nn.Identity}
MODULES |= {EntityNetworks, EntityNetwork, RowLayer, MessageLayer, PairLayer, RowFollowerNet, SumOfStreams}


def extractors(policy: Any) -> list[nn.Module]:
    return [policy.features_extractor, policy.pi_features_extractor, policy.vf_features_extractor]


def on_policy_networks(policy: Any) -> tuple[list[Any], list[Any]]:
    """The modules of the actor and of the critic, in order."""
    mlps = policy.mlp_extractor
    return [*mlps.policy_net, policy.action_net], [*mlps.value_net, policy.value_net]


def faults(policy: Any) -> Iterator[str]:
    """How a policy that is made of those modules differs from one as it is built."""
    if type(policy.mlp_extractor) is EntityNetworks:
        yield from _entity_faults(policy)
        return
    stacks = [policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net]
    networks = on_policy_networks(policy) if all(type(stack) is nn.Sequential for stack in stacks) else [[]]
    for layers in networks:
        yield from mlp_faults(layers, policy.features_extractor.features_dim)
    used = [weight for layers in networks for layer in layers[::2] for weight in (layer.weight, layer.bias)]
    used += [] if policy.follower_net is None else policy.follower_net.parameters()
    if sorted(map(id, [*used, policy.log_std])) != sorted(map(id, policy.parameters())):
        yield "the policy has extra or tied weights"


def _entity_faults(policy: Any) -> Iterator[str]:
    networks = list(policy.mlp_extractor.children())
    ends = type(policy.action_net), type(policy.value_net)
    shapes = [[tuple(weight.shape) for weight in network.parameters()] for network in networks]
    if ends != (nn.Identity, SumOfStreams) or shapes != [getattr(network, "shapes", None) for network in networks]:
        yield "the entity networks are not as they were built"
    elif sum(map(len, shapes)) + 1 != len(list(policy.parameters())):
        yield "the policy has extra or tied weights"
    elif not all(is_activation(network.activation) for network in networks):
        yield "the networks' activation is not one of torch's"
