"""What it takes to train a model further, as plain data: its hyperparameters, and what it learned beside its policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.agent import catalog
from sb3_hybrid.agent.preprocessing import by_key, json_float
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.algorithms.learned import restore_training_state, training_state
from sb3_hybrid.files import legacy

N_SCHEDULE_POINTS = 101

# Arguments that whoever loads the model chooses, or that are stored with the policy
_NOT_HYPERPARAMETERS = ("env", "n_envs", "n_workers", "policy", "policy_kwargs", "device", "verbose", "tensorboard_log")
_SCHEDULE, _NOISE, _FLOAT = "$schedule", "$noise", "$float"
_NOISE_ARGUMENTS: dict[type, tuple[str, ...]] = {
    NormalActionNoise: ("_mu", "_sigma"),
    OrnsteinUhlenbeckActionNoise: ("_mu", "_sigma", "_theta", "_dt"),
}


@dataclass(frozen=True)
class SampledSchedule:
    """
    A schedule that joins evenly spaced values, from the start of training to its end.

    Saved models refer to it by this module's path.
    """

    values: Sequence[float]

    def __call__(self, progress_remaining: float) -> float:
        return float(np.interp(1 - progress_remaining, np.linspace(0, 1, len(self.values)), self.values))


def hyperparameter_names(algorithm: type[BaseAlgorithm]) -> list[str]:
    names = catalog.constructor_arguments(algorithm)
    return sorted(name for name in names if name not in _NOT_HYPERPARAMETERS and not name.startswith("_"))


def hyperparameters(algorithm: type[BaseAlgorithm], attributes: dict[str, Any]) -> dict[str, Any]:
    """Those attributes of a model that are its constructor's arguments."""
    values = {name: attributes[name] for name in hyperparameter_names(algorithm) if name in attributes}
    if values.get("updates_per_step") is not None:  # gradient_steps is then computed for each rollout
        values.pop("gradient_steps", None)
    return values


def sample_schedule(schedule: Any) -> list[float] | None:
    """As few evenly spaced values as describe a schedule: one if it is constant. None for anything else."""
    if not callable(schedule) or isinstance(schedule, type):
        return None
    try:
        values = [float(schedule(remaining)) for remaining in np.linspace(1, 0, N_SCHEDULE_POINTS).tolist()]
    except Exception:  # not a schedule after all
        return None
    if not np.isfinite(values).all():
        return None
    if len(set(values)) == 1:
        return values[:1]
    is_linear = np.allclose(values, np.linspace(values[0], values[-1], len(values)), 0, 1e-12 * np.ptp(values))
    return [values[0], values[-1]] if is_linear else values


def describe_training(model: BaseAlgorithm, statistics: VecNormalize | None) -> dict[str, Any]:
    """The ``"training"`` part of an agent's description. ``"left_out"`` names the settings that need code."""
    settings = hyperparameters(catalog.algorithm_of(model), vars(model))
    settings |= {name: value for name, value in model.policy_kwargs.items() if name in catalog.OPTIMIZER_ARGUMENTS}
    described, left_out = {}, []
    for name, value in settings.items():
        if not (name.endswith("buffer_class") and catalog.is_default_buffer(value)):
            try:
                described[name] = _encode(value, name)
            except catalog.NeedsCode:
                left_out.append(name)
    return {
        "timesteps": int(model.num_timesteps),
        "n_envs": int(model.n_envs),
        "native_actions": bool(getattr(model, "_native_actions", False)),
        "hyperparameters": described,
        "left_out": left_out,
        "left_to_preset": model._left_to_preset() if isinstance(model, HybridAlgorithm) else [],
        "variables": {
            name: value.tolist() for name, value in (_learned_tensors(model) | training_state(model)).items()
        },
        "vec_normalize": None if statistics is None else _describe_vec_normalize(statistics),
    }


def read_hyperparameters(algorithm: type[BaseAlgorithm], described: dict[str, Any]) -> dict[str, Any]:
    """Rebuild the described settings. Any other name, such as a folder for logs, is dropped."""
    known = (*hyperparameter_names(algorithm), *catalog.OPTIMIZER_ARGUMENTS)
    return {name: _decode(value, name) for name, value in described.items() if name in known}


def restore_variables(model: BaseAlgorithm, training: dict[str, Any]) -> None:
    """Give a new model what the described one had learned beside its policy."""
    described = legacy.rename(training["variables"])
    if list(getattr(model, "cost_limits", None) or ()) != list(training["hyperparameters"].get("cost_limits") or ()):
        described = {name: value for name, value in described.items() if not name.startswith("_multipliers.")}
    for name, tensor in _learned_tensors(model).items():
        if name in described:
            tensor.copy_(th.tensor(described[name], dtype=tensor.dtype))
    restore_training_state(model, described)


def _learned_tensors(model: BaseAlgorithm) -> dict[str, th.Tensor]:
    """The tensors outside the policy that SB3 saves, such as SAC's entropy weight. They share the model's memory."""
    with_state, plain = model._get_torch_save_params()
    variables = {name: recursive_getattr(model, name) for name in plain}
    for name in with_state:
        module = recursive_getattr(model, name)
        if isinstance(module, th.nn.Module) and module is not model.policy:
            variables |= module.state_dict(prefix=f"{name}.")
    return {name: value.detach() for name, value in variables.items() if isinstance(value, th.Tensor)}


def _describe_vec_normalize(statistics: VecNormalize) -> dict[str, Any]:
    """What training needs beyond the observations' mean and variance."""
    returns, observations = statistics.ret_rms, by_key(statistics.obs_rms).values() if statistics.norm_obs else ()
    return {
        "norm_reward": bool(statistics.norm_reward),
        "clip_reward": json_float(statistics.clip_reward),
        "gamma": float(statistics.gamma),
        "epsilon": float(statistics.epsilon),
        "count": max((float(each.count) for each in observations), default=0.0),
        "returns": {"mean": float(returns.mean), "variance": float(returns.var), "count": float(returns.count)},
    }


def _encode(value: Any, name: str) -> Any:
    value = value.base_noise if isinstance(value, VectorizedActionNoise) else value
    if isinstance(value, TrainFreq):
        return [int(value.frequency), value.unit.value]
    if type(value) in _NOISE_ARGUMENTS:
        return {_NOISE: [catalog.encode(getattr(value, each), name) for each in _NOISE_ARGUMENTS[type(value)]]}
    if isinstance(value, float) and np.isinf(value):
        return {_FLOAT: json_float(value)}
    if (values := sample_schedule(value)) is not None:
        return {_SCHEDULE: values} if len(values) > 1 else values[0]
    return catalog.encode(value, name)


def _decode(value: Any, name: str) -> Any:
    if name == "train_freq" and isinstance(value, list):
        return tuple(value)
    if isinstance(value, dict) and _NOISE in value:
        mean, sigma, *others = value[_NOISE]
        noise = OrnsteinUhlenbeckActionNoise if others else NormalActionNoise
        return noise(np.array(mean, np.float64), np.array(sigma, np.float64), *others)
    if isinstance(value, dict) and _FLOAT in value:
        return float(value[_FLOAT])
    if isinstance(value, dict) and _SCHEDULE in value:
        return SampledSchedule([float(each) for each in value[_SCHEDULE]])
    return catalog.decode(value)
