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
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn
from torch.optim import optimizer as optimizer_module

from sb3_hybrid.fast.structure import MODULES, faults, is_activation
from sb3_hybrid.policies.extractors import ConstraintExtractor
from sb3_hybrid.policies.on_policy import HybridPolicy

FLATTENERS = (FlattenExtractor, CombinedExtractor, ConstraintExtractor, nn.ModuleDict, nn.Flatten)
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


class Reason(NamedTuple):
    """Why a model needs autograd, and the sentence that says how to remove that, if a setting or an install does."""

    text: str
    fix: str | None = None


def methods_of(kind: type) -> dict[str, Any]:
    """The methods through which a module computes, as its class has them now."""
    names = {"forward", "__call__"}
    for base in kind.__mro__:
        if not base.__module__.startswith("torch."):
            names |= {name for name, value in vars(base).items() if isinstance(value, FunctionType)}
    return {name: getattr(kind, name) for name in names if name == "__call__" or not name.startswith("__")}


ORIGINAL_METHODS = {kind: methods_of(kind) for kind in (*MODULES, *FLATTENERS)}


@functools.cache
def numba_unavailable() -> Reason | None:
    """Why nothing can be compiled here, or None."""
    try:
        importlib.import_module("sb3_hybrid.fast.maths")
    except ImportError as error:
        return Reason(f"Numba cannot be imported ({error})", "Run: pip install --upgrade sb3-hybrid.")
    disabled = importlib.import_module("numba").config.DISABLE_JIT
    return Reason("NUMBA_DISABLE_JIT is set", "Unset NUMBA_DISABLE_JIT.") if disabled else None


def unsupported_reason(policy: BasePolicy, optimizers: Iterable[th.optim.Optimizer]) -> Reason | None:
    """
    Why this policy needs autograd, or None. The reason has a fix if all of them have.

    :param optimizers: Those that will train it, if any.
    """
    groups = (
        _modules(policy),
        map(Reason, faults(policy)),
        _weights(policy, bool(optimizers)),
        *map(_optimizer, optimizers),
    )
    fixable = []
    for reason in itertools.chain(*groups):
        if reason.fix is None:
            return reason
        fixable.append(reason)
    fixable += filter(None, [numba_unavailable()])
    return Reason(fixable[0].text, " ".join(dict.fromkeys(str(each.fix) for each in fixable))) if fixable else None


def replaced_method(instance: Any, originals: dict[str, Any]) -> str | None:
    """The first of these methods that a subclass overrides, or that was replaced on the instance or its class."""
    changed = (name for name, original in originals.items() if getattr(type(instance), name) is not original)
    return next(changed, None) or next((name for name in originals if name in vars(instance)), None)


def _modules(policy: Any) -> Iterator[Reason]:
    if any(GLOBAL_HOOKS):
        yield Reason("global hooks are registered", REMOVE_HOOKS)
    for name, module in policy.named_modules(prefix="policy"):
        kind = type(module)
        if kind not in ORIGINAL_METHODS:
            fix = "Set activation_fn to nn.SiLU, nn.Tanh or nn.ReLU." if is_activation(module) else None
            yield Reason(f"{name} is a {kind.__name__}", fix)
            continue
        if any(getattr(module, hooks, True) for hooks in MODULE_HOOKS):
            yield Reason(f"{name} has a hook", REMOVE_HOOKS)
        patched = (key for key, value in vars(module).items() if callable(value) and hasattr(kind, key))
        if method := replaced_method(module, ORIGINAL_METHODS[kind]) or next(patched, None):
            yield Reason(f"{name} has a replaced method, {method}")
    for name, module in policy.named_modules():
        if name.endswith("features_extractor") and any(type(part) not in FLATTENERS for part in module.modules()):
            yield Reason("the features extractor does more than flatten")


def _weights(policy: Any, trains: bool) -> Iterator[Reason]:
    frozen = {weight for target, _ in getattr(policy, "targets", list)() for weight in target.parameters()}
    for name, weight in policy.named_parameters(prefix="policy"):
        if type(weight) is not nn.Parameter or not weight.is_contiguous():
            yield Reason(f"{name} is not a plain tensor")
        if weight.device.type != "cpu":
            yield Reason(f"{name} is on {weight.device}", 'Pass device="auto" or "cpu".')
        if weight.dtype != th.float32:
            yield Reason(f"{name} is {weight.dtype}", "Leave torch's default dtype at float32.")
        if trains and not weight.requires_grad and weight not in frozen:
            yield Reason(f"{name} is frozen")
        if trains and any(getattr(weight, hooks, True) for hooks in WEIGHT_HOOKS):
            yield Reason(f"{name} has a hook", REMOVE_HOOKS)
    if trains and isinstance(policy, HybridPolicy):  # whose gradients are clipped together
        optimized = {weight for group in policy.optimizer.param_groups for weight in group["params"]}
        if optimized != set(policy.parameters()):
            yield Reason("the optimiser does not have just the policy's weights")
    for name, buffer in policy.named_buffers(prefix="policy"):
        if buffer.dtype != th.float64:
            yield Reason(f"{name} is {buffer.dtype}, not float64")


def _optimizer(optimizer: Any) -> Iterator[Reason]:
    if type(optimizer) is not th.optim.Adam:
        yield Reason(f"the optimiser is {type(optimizer).__name__}, not Adam", "Leave optimizer_class unset.")
        return
    # torch wraps the step once, for its profiler
    if inspect.unwrap(type(optimizer).step) is not ADAM_STEP:
        yield Reason("Adam's step is replaced")
    if any(getattr(optimizer, hooks, True) for hooks in OPTIMIZER_HOOKS) or vars(optimizer).keys() & {
        "step",
        "zero_grad",
    }:
        yield Reason("the optimiser has a hook or a scheduler")
    for group in optimizer.param_groups:
        for name in (name for name, value in group.items() if name not in ADAM_OPTIONS and value):
            yield Reason(f"Adam uses {name}", f"Take {name} out of optimizer_kwargs.")
