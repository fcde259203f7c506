"""
The allow-list: which models the engine is exact for. Whatever is not known to be plain takes autograd.

Types must match exactly, since a subclass may compute anything.
"""

import functools
import importlib
import inspect
import itertools
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from torch import nn
from torch.optim import optimizer as optimizer_module

from sb3_hybrid.distributions.followers import FollowerNet, RowFollowerNet
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.critic import HybridCritic
from sb3_hybrid.policies.entity_network import EntityNetwork, PairLayer, RowLayer
from sb3_hybrid.policies.entity_parts import EntityNetworks, SumOfStreams
from sb3_hybrid.policies.extractors import ConstraintExtractor
from sb3_hybrid.policies.normalizer import ObservationNormalizer, ValueHead
from sb3_hybrid.policies.off_policy import HybridDDPGPolicy, HybridSACPolicy, HybridTD3Policy, PDQNPolicy
from sb3_hybrid.policies.on_policy import HybridPolicy

ACTIVATIONS = (nn.Tanh, nn.ReLU)
FLATTENERS = (FlattenExtractor, CombinedExtractor, ConstraintExtractor, nn.ModuleDict, nn.Flatten)
PLAIN_MODULES = {
    *(HybridPolicy, HybridSACPolicy, HybridTD3Policy, HybridDDPGPolicy, PDQNPolicy),
    *(MlpExtractor, HybridActor, HybridCritic, ObservationNormalizer, ValueHead, FollowerNet, nn.Sequential, nn.Linear),
    *(EntityNetworks, EntityNetwork, RowLayer, PairLayer, RowFollowerNet, SumOfStreams, nn.ModuleList, nn.Identity),
    *ACTIVATIONS,
    *FLATTENERS,
}
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
WEIGHT_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
OPTIMIZER_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
# torch has no public way to ask for hooks. If it renames one, no model counts as plain.
GLOBAL_HOOKS = [
    *(getattr(nn.modules.module, f"_global{name}", {name: None}) for name in MODULE_HOOKS),
    *(getattr(optimizer_module, f"_global_optimizer_{when}_hooks", {when: None}) for when in ("pre", "post")),
]
REMOVE_HOOKS = "Remove the hooks, which tools such as wandb.watch add."
ADAM_STEP = inspect.unwrap(th.optim.Adam.step)
# An option of Adam that is not listed here must be off
ADAM_OPTIONS = {"params", "param_names", "lr", "initial_lr", "betas", "eps", "foreach", "fused", "is_critic"}


class Mendable(str):
    """A reason for needing torch that a setting or an install removes, with the sentence that says how."""

    fix: str

    def __new__(cls, reason: str, fix: str) -> "Mendable":
        self = super().__new__(cls, reason)
        self.fix = fix
        return self


def methods_of(kind: type) -> dict[str, Any]:
    """The methods through which a module computes, as its class has them now."""
    names = {"forward", "__call__"}
    for base in kind.__mro__:
        if not base.__module__.startswith("torch."):
            names |= {name for name, value in vars(base).items() if isinstance(value, FunctionType)}
    return {name: getattr(kind, name) for name in names if name == "__call__" or not name.startswith("__")}


ORIGINAL_METHODS = {kind: methods_of(kind) for kind in PLAIN_MODULES}


@functools.cache
def numba_obstacle() -> str | None:
    """Why nothing can be compiled here, or None."""
    try:
        importlib.import_module("sb3_hybrid.fast.maths")
    except ImportError as error:
        return Mendable(f"Numba or SciPy cannot be imported ({error})", "Run: pip install --upgrade sb3-hybrid.")
    disabled = importlib.import_module("numba").config.DISABLE_JIT
    return Mendable("NUMBA_DISABLE_JIT is set", "Unset NUMBA_DISABLE_JIT.") if disabled else None


def obstacle(policy: Any, optimizers: Iterable[Any]) -> str | None:
    """
    Why this policy needs torch, or None. The reason is :class:`Mendable` if all of them are.

    :param optimizers: Those that will train it, if any.
    """
    mendable: list[Any] = []
    shapes = _entity_shapes if getattr(policy, "spaces", None) and policy.spaces.layout.entities else _shapes
    groups = _modules(policy), shapes(policy), _weights(policy, bool(optimizers)), *map(_optimizer, optimizers)
    for reason in itertools.chain(*groups):
        if not isinstance(reason, Mendable):
            return reason
        mendable.append(reason)
    if reason_of_all := numba_obstacle():
        mendable.append(reason_of_all)
    return Mendable(mendable[0], " ".join(dict.fromkeys(each.fix for each in mendable))) if mendable else None


def on_policy_networks(policy: Any) -> tuple[list[Any], list[Any]]:
    """The modules of the actor and of the critic, in order."""
    mlps = policy.mlp_extractor
    return [*mlps.policy_net, policy.action_net], [*mlps.value_net, policy.value_net]


def replaced_method(instance: Any, originals: dict[str, Any]) -> str | None:
    """The first of these methods that a subclass overrides, or that was replaced on the instance or its class."""
    changed = (name for name, original in originals.items() if getattr(type(instance), name) is not original)
    return next(changed, None) or next((name for name in originals if name in vars(instance)), None)


def _modules(policy: Any) -> Iterator[str]:
    if any(GLOBAL_HOOKS):
        yield Mendable("global hooks are registered", REMOVE_HOOKS)
    for name, module in policy.named_modules(prefix="policy"):
        kind = type(module)
        if kind not in PLAIN_MODULES:
            reason = f"{name} is a {kind.__name__}"
            yield Mendable(reason, "Set activation_fn to nn.Tanh or nn.ReLU.") if _is_activation(module) else reason
            continue
        if any(getattr(module, hooks, True) for hooks in MODULE_HOOKS):
            yield Mendable(f"{name} has a hook", REMOVE_HOOKS)
        own = (key for key, value in vars(module).items() if callable(value) and hasattr(kind, key))
        if method := replaced_method(module, ORIGINAL_METHODS[kind]) or next(own, None):
            yield f"{name} has a replaced method, {method}"


def _is_activation(module: Any) -> bool:
    return type(module).__module__ == nn.ReLU.__module__


def _entity_shapes(policy: Any) -> Iterator[str]:
    if not isinstance(policy, HybridPolicy):
        yield "the engine has entities for on-policy models only"
        return
    extractors = policy.pi_features_extractor, policy.vf_features_extractor
    if any(type(module) not in FLATTENERS for extractor in extractors for module in extractor.modules()):
        yield "the features extractor does more than flatten"
    networks = list(policy.mlp_extractor.children())
    ends = type(policy.action_net), type(policy.value_net)
    shapes = [[tuple(weight.shape) for weight in network.parameters()] for network in networks]
    if ends != (nn.Identity, SumOfStreams) or shapes != [getattr(network, "shapes", None) for network in networks]:
        yield "the entity networks are not as they were built"
    elif sum(map(len, shapes)) + 1 != len(list(policy.parameters())):
        yield "the policy has extra or tied weights"
    elif not all(_is_activation(network.activation) for network in networks):
        yield "the networks' activation is not one of torch's"


def _shapes(policy: Any) -> Iterator[str]:
    if isinstance(policy, HybridPolicy):
        extractors = [policy.features_extractor, policy.pi_features_extractor, policy.vf_features_extractor]
        stacks = [policy.mlp_extractor.policy_net, policy.mlp_extractor.value_net]
        networks = on_policy_networks(policy) if all(type(stack) is nn.Sequential for stack in stacks) else [[]]
    else:
        parts = [policy.actor, *(module for pair in policy.targets() for module in pair)]
        extractors = [part.features_extractor for part in parts]
        stacks = [part.layers for part in parts if isinstance(part, HybridActor)]
        networks = [list(stack) if type(stack) is nn.Sequential else [] for stack in stacks]
        if any(not _is_activation(part.activation) for part in parts if isinstance(part, HybridCritic)):
            yield "the networks are not plain MLPs"
    if any(type(module) not in FLATTENERS for extractor in extractors for module in extractor.modules()):
        yield "the features extractor does more than flatten"
    for layers in networks:
        linears = layers[::2]
        if (
            len(layers) % 2 == 0
            or not all(isinstance(layer, nn.Linear) and layer.bias is not None for layer in linears)
            or not all(map(_is_activation, layers[1::2]))
            or any(type(layer) is ValueHead for layer in layers[:-1])
        ):
            yield "the networks are not plain MLPs"
        # Kernels check no index, so a layer that does not fit must stop here
        widths = [extractors[0].features_dim, *(len(layer.bias) for layer in linears)]
        if [tuple(layer.weight.shape) for layer in linears] != list(zip(widths[1:], widths, strict=False)):
            yield "the networks' layers do not fit each other"
    if isinstance(policy, HybridPolicy):
        used = [weight for layers in networks for layer in layers[::2] for weight in (layer.weight, layer.bias)]
        used += [] if policy.follower_net is None else policy.follower_net.parameters()
        if sorted(map(id, [*used, policy.log_std])) != sorted(map(id, policy.parameters())):
            yield "the policy has extra or tied weights"


def _weights(policy: Any, trains: bool) -> Iterator[str]:
    frozen = {weight for target, _ in getattr(policy, "targets", list)() for weight in target.parameters()}
    for name, weight in policy.named_parameters(prefix="policy"):
        if type(weight) is not nn.Parameter or not weight.is_contiguous():
            yield f"{name} is not a plain tensor"
        if weight.device.type != "cpu":
            yield Mendable(f"{name} is on {weight.device}", 'Pass device="auto" or "cpu".')
        if weight.dtype != th.float32:
            yield Mendable(f"{name} is {weight.dtype}", "Leave torch's default dtype at float32.")
        if trains and not weight.requires_grad and weight not in frozen:
            yield f"{name} is frozen"
        if trains and any(getattr(weight, hooks, True) for hooks in WEIGHT_HOOKS):
            yield Mendable(f"{name} has a hook", REMOVE_HOOKS)
    if trains and isinstance(policy, HybridPolicy):  # whose gradients are clipped together
        optimized = {weight for group in policy.optimizer.param_groups for weight in group["params"]}
        if optimized != set(policy.parameters()):
            yield "the optimiser does not have just the policy's weights"
    for name, buffer in policy.named_buffers(prefix="policy"):
        if buffer.dtype != th.float64:
            yield f"{name} is {buffer.dtype}, not float64"


def _optimizer(optimizer: Any) -> Iterator[str]:
    if type(optimizer) is not th.optim.Adam:
        yield Mendable(f"the optimiser is {type(optimizer).__name__}, not Adam", "Leave optimizer_class unset.")
        return
    # torch wraps the step once, for its profiler
    if inspect.unwrap(type(optimizer).step) is not ADAM_STEP:
        yield "Adam's step is replaced"
    if any(getattr(optimizer, hooks, True) for hooks in OPTIMIZER_HOOKS) or vars(optimizer).keys() & {
        "step",
        "zero_grad",
    }:
        yield "the optimiser has a hook or a scheduler"
    for group in optimizer.param_groups:
        for name in (name for name, value in group.items() if name not in ADAM_OPTIONS and value):
            yield Mendable(f"Adam uses {name}", f"Take {name} out of optimizer_kwargs.")
