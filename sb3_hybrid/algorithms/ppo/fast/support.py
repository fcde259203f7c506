"""Which models the fast path is exact for. Types must match exactly, since a subclass may compute anything."""

import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, MlpExtractor
from torch import nn

from sb3_hybrid.algorithms.ppo.fast.network import ACTIVATIONS, trained_weights
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer
from sb3_hybrid.policies.on_policy import HybridPolicy

KNOWN_MODULES = {
    *(HybridPolicy, MlpExtractor, FlattenExtractor, CombinedExtractor),
    *(nn.Flatten, nn.ModuleDict, nn.Sequential, nn.Linear, *ACTIVATIONS),
}
MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GLOBAL_HOOKS = tuple(f"_global{name}" for name in MODULE_HOOKS)
ADAM_VARIANTS = ("amsgrad", "maximize", "weight_decay", "capturable", "differentiable", "fused")


def obstacle(policy: HybridPolicy, buffer: HybridRolloutBuffer) -> str | None:
    """Why this model needs autograd, or None."""
    if type(buffer) is not HybridRolloutBuffer:
        return f"the buffer is a {type(buffer).__name__}"
    return _module_obstacle(policy) or _shape_obstacle(policy) or _weight_obstacle(policy) or _adam_obstacle(policy)


def _module_obstacle(policy: HybridPolicy) -> str | None:
    if any(getattr(nn.modules.module, name) for name in GLOBAL_HOOKS):
        return "global module hooks are registered"
    for name, module in policy.named_modules(prefix="policy"):
        kind, attributes = type(module), vars(module)
        if kind not in KNOWN_MODULES:
            return f"{name} is a {kind.__name__}"
        if any(attributes[hooks] for hooks in MODULE_HOOKS):
            return f"{name} has a hook"
        if any(callable(value) and hasattr(kind, key) for key, value in attributes.items()):
            return f"{name} has a replaced method"
    return None


def _shape_obstacle(policy: HybridPolicy) -> str | None:
    for extractor in (policy.features_extractor, policy.pi_features_extractor, policy.vf_features_extractor):
        if any(type(module) in (nn.Linear, *ACTIVATIONS) for module in extractor.modules()):
            return "the features extractor does more than flatten"
    mlps = policy.mlp_extractor
    for hidden, last in (mlps.policy_net, policy.action_net), (mlps.value_net, policy.value_net):
        layers = [*hidden, last] if type(hidden) is nn.Sequential else []
        if (
            len(layers) % 2 == 0
            or not all(type(layer) is nn.Linear and layer.bias is not None for layer in layers[::2])
            or not all(type(layer) in ACTIVATIONS for layer in layers[1::2])
        ):
            return "the networks are not plain MLPs"
    return None


def _weight_obstacle(policy: HybridPolicy) -> str | None:
    if sorted(map(id, trained_weights(policy))) != sorted(map(id, policy.parameters())):
        return "the policy has extra or tied weights"
    for name, weight in policy.named_parameters(prefix="policy"):
        if weight.device.type != "cpu" or weight.dtype != th.float32:
            return f"{name} is {weight.dtype} on {weight.device}, not float32 on the CPU"
        if not weight.requires_grad:
            return f"{name} is frozen"
        if weight._backward_hooks or weight._post_accumulate_grad_hooks:
            return f"{name} has a hook"
    return None


def _adam_obstacle(policy: HybridPolicy) -> str | None:
    optimizer = policy.optimizer
    if type(optimizer) is not th.optim.Adam:
        return f"the optimiser is {type(optimizer).__name__}, not Adam"
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks or "step" in vars(optimizer):
        return "the optimiser has a hook or a scheduler"
    groups = optimizer.param_groups
    for variant in ADAM_VARIANTS:
        if any(group.get(variant) for group in groups):
            return f"Adam uses {variant}"
    weights = [weight for group in groups for weight in group["params"]]
    steps = {float(optimizer.state.get(weight, {}).get("step", 0)) for weight in weights}
    if (
        set(weights) != set(policy.parameters())
        or len(steps) > 1
        or len({(*group["betas"], group["eps"]) for group in groups}) > 1
    ):
        return "the optimiser does not treat all weights alike"
    return None
