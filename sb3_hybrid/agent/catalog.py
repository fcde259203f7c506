"""The only classes that a description can name. Names are looked up here, and never imported."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn, optim

from sb3_hybrid.algorithms.ddpg import HybridDDPG
from sb3_hybrid.algorithms.pdqn import PDQN
from sb3_hybrid.algorithms.ppo import HybridPPO
from sb3_hybrid.algorithms.sac import HybridSAC
from sb3_hybrid.algorithms.td3 import HybridTD3
from sb3_hybrid.policies.extractors import SmallCNN, SmallImageCombinedExtractor

#: Our algorithms, by their names in the zoo
OURS: dict[str, type[BaseAlgorithm]] = {
    "hybrid_ppo": HybridPPO,
    "hybrid_sac": HybridSAC,
    "hybrid_td3": HybridTD3,
    "hybrid_ddpg": HybridDDPG,
    "pdqn": PDQN,
}
_STOCK: list[Any] = [PPO, A2C, TRPO, RecurrentPPO, SAC, TD3, DDPG, TQC, CrossQ, MaskablePPO, DQN, QRDQN, ARS]
ALGORITHMS: dict[str, type[BaseAlgorithm]] = {each.__name__: each for each in [*OURS.values(), *_STOCK]}

_EXTRACTORS = (FlattenExtractor, NatureCNN, CombinedExtractor, SmallCNN, SmallImageCombinedExtractor)
_RECTIFIERS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish)
_OTHER_ACTIVATIONS = (nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softsign, nn.Hardtanh, nn.Hardswish, nn.Identity)
_FOR_TRAINING = (optim.Adam, optim.AdamW, optim.RMSprop, optim.SGD, RMSpropTFLike, HerReplayBuffer)
CLASSES = {each.__name__: each for each in (*_EXTRACTORS, *_RECTIFIERS, *_OTHER_ACTIVATIONS, *_FOR_TRAINING)}

#: The policy's arguments that acting does not need.
OPTIMIZER_ARGUMENTS = ("optimizer_class", "optimizer_kwargs")

_PACKAGES = ("sb3_hybrid", "stable_baselines3", "sb3_contrib")
_CLASS = "$class"


class NeedsCode(Exception):
    """Names the part of a model that no description can hold."""


def algorithm_of(model: BaseAlgorithm) -> type[BaseAlgorithm]:
    """The model's class, or the nearest known class that it derives from."""
    for base in type(model).__mro__:
        if ALGORITHMS.get(base.__name__) is base:
            return base
    raise TypeError(f"A {type(model).__name__} model cannot be shared. Use one of {', '.join(ALGORITHMS)}.")


def constructor_arguments(cls: type) -> dict[str, Any]:
    """The annotation of each constructor argument, following ``**kwargs`` to the base classes."""
    arguments: dict[str, Any] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                arguments.setdefault(parameter.name, parameter.annotation)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return arguments


def describe_policy(model: BaseAlgorithm) -> dict[str, Any]:
    """Return the policy's alias and arguments as JSON values, or raise :class:`NeedsCode`."""
    aliases = [alias for alias, each in _policies(algorithm_of(model)).items() if each is type(model.policy)]
    if not aliases:
        raise NeedsCode(f"the policy class {type(model.policy).__name__}")
    needless = (*OPTIMIZER_ARGUMENTS, "device")
    arguments = {name: value for name, value in model.policy_kwargs.items() if name not in needless}
    if model.use_sde:
        arguments["use_sde"] = True
    return {"name": aliases[0], "arguments": {name: encode(value, name) for name, value in arguments.items()}}


def build_policy(algorithm: type, description: dict[str, Any], observation_space: Any, action_space: Any) -> BasePolicy:
    """Return an untrained policy for a result of :func:`describe_policy`."""
    policy_class = look_up(_policies(algorithm), description["name"])
    learning_rate = () if algorithm is ARS else (lambda _: 0.0,)  # ARS has no optimiser
    return policy_class(observation_space, action_space, *learning_rate, **decode(description["arguments"]))


def is_default_buffer(buffer_class: Any) -> bool:
    """Whether an algorithm picks this class by itself, so that a description need not name it."""
    return buffer_class is None or (_is_standard(buffer_class) and buffer_class is not HerReplayBuffer)


def look_up(known: Mapping[str, Any], name: str) -> Any:
    if name not in known:
        raise ValueError(f"it names {name!r}, which this sb3-hybrid does not know")
    return known[name]


def _policies(algorithm: Any) -> dict[str, type[BasePolicy]]:
    # An alias that the user added would be missing wherever the agent is loaded
    return {alias: each for alias, each in algorithm.policy_aliases.items() if _is_standard(each)}


def _is_standard(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _PACKAGES


def encode(value: Any, argument: str) -> Any:
    """Return the value of an argument as JSON values, or raise :class:`NeedsCode`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return [encode(each, argument) for each in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key != _CLASS for key in value):
        return {key: encode(each, argument) for key, each in value.items()}
    name = getattr(value, "__name__", type(value).__name__)
    if CLASSES.get(name) is value:
        return {_CLASS: name}
    raise NeedsCode(f"{name}, in the policy's {argument}")


def decode(value: Any) -> Any:
    """Undo :func:`encode`. Tuples and arrays come back as lists."""
    if isinstance(value, list):
        return [decode(each) for each in value]
    if not isinstance(value, dict):
        return value
    return look_up(CLASSES, value[_CLASS]) if _CLASS in value else {key: decode(each) for key, each in value.items()}
