"""The half of the allow-list in ``support`` that says how a policy's modules must be put together."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_hybrid.distributions.followers import FollowerNet, RowFollowerNet
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.critic import EntityCritic, HybridCritic
from sb3_hybrid.policies.entity_network import EntityNetwork, MessageLayer, NormedActivation, PairLayer, RowLayer
from sb3_hybrid.policies.networks import EntityNetworks, MlpNetwork, SumOfStreams
from sb3_hybrid.policies.normalizer import ObservationNormalizer, ValueHead
from sb3_hybrid.policies.off_policy import HybridDDPGPolicy, HybridSACPolicy, HybridTD3Policy, PDQNPolicy
from sb3_hybrid.policies.on_policy import HybridPolicy

MODULES: set[type] = {nn.Sequential, nn.ModuleList, nn.ParameterList, nn.Identity, nn.Linear, nn.LayerNorm}
MODULES |= {nn.Tanh, nn.ReLU, nn.SiLU, NormedActivation, ObservationNormalizer, FollowerNet, RowFollowerNet}
MODULES |= {EntityNetwork, RowLayer, MessageLayer, PairLayer}
MODULES |= {HybridPolicy, MlpExtractor, MlpNetwork, EntityNetworks, ValueHead, SumOfStreams}
MODULES |= {HybridSACPolicy, HybridTD3Policy, HybridDDPGPolicy, PDQNPolicy, HybridActor, HybridCritic, EntityCritic}


def is_activation(module: nn.Module) -> bool:
    return type(module).__module__ == nn.ReLU.__module__


def on_policy_networks(policy: Any) -> tuple[Any, Any]:
    """The actor and the critic: each an entity network, or an MLP's modules in order."""
    parts = policy.mlp_extractor
    if type(parts) is EntityNetworks:
        return parts.policy_net, parts.value_net
    return [*parts.policy_net, policy.action_net], [*parts.value_net, policy.value_net]


def faults(policy: Any) -> Iterator[str]:
    """How a policy that is made of ``MODULES`` differs from one as it is built."""
    if isinstance(policy, HybridPolicy):
        yield from _on_policy_faults(policy)
        return
    if policy.spaces.layout.sets or policy.spaces.layout.all_different:
        yield "the engine has sums_to on bits and all_different for on-policy models only"
    for part in [policy.actor, *(network for pair in policy.targets() for network in pair)]:
        if type(part) is HybridCritic:
            yield from () if is_activation(part.activation) else ["the networks are not plain MLPs"]
            continue
        for network in part.networks if type(part) is EntityCritic else [part.layers]:
            yield from _network_faults(network, part.features_extractor.features_dim)


def _on_policy_faults(policy: Any) -> Iterator[str]:
    parts = policy.mlp_extractor
    if type(parts) is EntityNetworks:
        if (type(policy.action_net), type(policy.value_net)) != (nn.Identity, SumOfStreams):
            yield "the entity networks are not as they were built"
    elif not (type(parts.policy_net) is type(parts.value_net) is nn.Sequential):
        yield "the networks are not plain MLPs"
    used = [policy.log_std, *([] if policy.follower_net is None else policy.follower_net.parameters())]
    for network in on_policy_networks(policy):
        yield from _network_faults(network, policy.features_extractor.features_dim)
        for module in network if isinstance(network, list) else [network]:
            used += module.parameters()
    if sorted(map(id, used)) != sorted(map(id, policy.parameters())):
        yield "the policy has extra or tied weights"


def _network_faults(network: Any, n_features: int) -> Iterator[str]:
    if type(network) is not EntityNetwork:
        yield from _mlp_faults(list(network) if type(network) in (list, nn.Sequential) else [], n_features)
        return
    if [tuple(weight.shape) for weight in network.parameters()] != network.shapes:
        yield "the entity networks are not as they were built"
    mlps: list[Any] = [hidden for hidden in network.hidden if type(hidden) is nn.Sequential]
    for module in network.activation, *(module for mlp in mlps for module in mlp[1::2]):
        if not is_activation(module.activation if type(module) is NormedActivation else module):
            yield "the networks' activation is not one of torch's"


def _is_norm(below: object, module: object) -> bool:
    """Whether a module is a layer norm with torch's defaults, on the outputs of a linear layer."""
    if not isinstance(module, nn.LayerNorm) or not isinstance(below, nn.Linear) or module.bias is None:
        return False
    return module.eps == 1e-5 and module.weight.shape == module.bias.shape == below.weight.shape[:1]


def _mlp_faults(layers: Sequence[Any], n_features: int) -> Iterator[str]:
    """Why these modules, in this order, are not an MLP on that many features."""
    is_normed = [_is_norm(below, layer) for below, layer in pairwise([None, *layers[:-1]])]
    layers = [layer for layer, is_norm in zip_longest(layers, is_normed) if not is_norm]
    linears = layers[::2]
    if (
        len(layers) % 2 == 0
        or not all(isinstance(layer, nn.Linear) and layer.bias is not None for layer in linears)
        or not all(map(is_activation, layers[1::2]))
        or any(type(layer) is ValueHead for layer in layers[:-1])
    ):
        yield "the networks are not plain MLPs"
    # Kernels check no index, so a layer that does not fit must stop here
    widths = [n_features, *(len(layer.bias) for layer in linears)]
    if [tuple(layer.weight.shape) for layer in linears] != list(zip(widths[1:], widths, strict=False)):
        yield "the networks' layers do not fit each other"
