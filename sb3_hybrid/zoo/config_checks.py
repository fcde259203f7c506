"""Checking the settings of a config against the algorithm's signature, and building those that the zoo cannot."""

import math
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from rl_zoo3.utils import get_class_by_name
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule

import sb3_hybrid
from sb3_hybrid.agent.catalog import constructor_arguments
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.evaluation.episodes.metrics import check_metrics
from sb3_hybrid.tools.pretraining.teaching import DEFAULT_STEPS
from sb3_hybrid.utils.settings import check_ranges
from sb3_hybrid.zoo.config import Config
from sb3_hybrid.zoo.registry import load_callable, nearest

# What the zoo takes out of a config before it builds the model
_ZOO_KEYS: dict[str, Any] = {
    "n_timesteps": int,
    "n_envs": int,
    "n_workers": Any,
    "frame_stack": int | None,
    "noise_type": Any,
    "noise_std": float,
    "metrics": Any,
    "pretrain": Any,
    "pretrain_steps": int,
    **dict.fromkeys(("normalize", "env_wrapper", "vec_env_wrapper", "callback", "env_kwargs", "monitor_kwargs"), Any),
}
#: The config key for an algorithm's own ``normalize`` argument, since the zoo's ``normalize`` means ``VecNormalize``.
NORMALIZE_IN_MODEL = "normalize_in_model"
# The arguments that the zoo takes from its flags
_FLAGS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}


def check_config(config: Config, algorithm: type[BaseAlgorithm], where: str) -> Config:
    """
    Refuse unknown keys and values of the wrong kind or range. Return the config with its counts as integers, and with
    the policy and the number of envs that a preset implies.

    :param where: Names the config in errors.
    """
    known = known_settings(algorithm)
    if config.get("preset") is not None:
        if not hasattr(algorithm, "preset_n_envs"):
            raise ValueError(f"{where}: {algorithm.__name__} has no preset. Only hybrid_ppo and hybrid_sac do.")
        config = {"policy": "HybridPolicy"} | config
    for key, flag in _FLAGS.items():
        if key in config:
            raise ValueError(f"{where}: {key!r} cannot be set in a config. Remove it, and use {flag}.")
    _check_keys(config, known, f"{where}: {algorithm.__name__} has no setting")
    for key, example in ("n_timesteps", "100_000"), ("policy", "HybridPolicy"):
        if config.get(key) is None:
            raise ValueError(f"{where}: {key!r} is missing. Add a line such as '{key}: {example}'.")
    # The zoo's `enjoy` fails on a saved wrapper that is None
    config = {key: value for key, value in config.items() if value is not None or not key.endswith("_wrapper")}
    checked = {key: _checked(value, known[key], f"{where}: {key}") for key, value in config.items()}
    if config.get("preset") is not None and checked["n_timesteps"] > 0:
        checked.setdefault("n_envs", algorithm.recipe.n_envs_for(checked["n_timesteps"]))  # type: ignore[attr-defined]
    if config.get("pretrain") is not None and callable(teacher_of(config)):
        checked.setdefault("pretrain_steps", DEFAULT_STEPS)
    for key in ("n_timesteps", "n_envs", "pretrain_steps"):
        if checked.get(key, 1) < 1:
            raise ValueError(f"{where}: {key} is {checked[key]}. Give at least 1.")

    try:
        check_metrics(config.get("metrics"))
        schedules = {key: _linear_schedule(value, key) for key, value in checked.items() if str(value)[:4] == "lin_"}
        check_ranges(checked | schedules)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error

    policy, policy_kwargs = config["policy"], config.get("policy_kwargs")
    if isinstance(policy, str) and "." not in policy.strip("."):
        _check_keys([policy], algorithm.policy_aliases, f"{where}: {algorithm.__name__} has no policy")
        if isinstance(policy_kwargs, dict):
            arguments = constructor_arguments(algorithm.policy_aliases[policy])
            _check_keys(policy_kwargs, arguments, f"{where}: in policy_kwargs, {policy} has no setting")
            checked["policy_kwargs"] = {
                key: _checked(value, arguments[key], f"{where}: {key}") for key, value in policy_kwargs.items()
            }
    return checked


def teacher_of(config: Config) -> Any:
    """The rule that ``pretrain`` names, or the path of its table."""
    name = str(config["pretrain"])
    return name if name.lower().endswith(".csv") else load_callable(name)


def known_settings(algorithm: type[BaseAlgorithm]) -> dict[str, Any]:
    """The keys that an algorithm's config may have, each with its type."""
    own = {NORMALIZE_IN_MODEL: bool} if issubclass(algorithm, HybridAlgorithm) else {}
    settings = constructor_arguments(algorithm) | _ZOO_KEYS | own
    return {key: kind for key, kind in settings.items() if key not in _FLAGS}


def build_objects(config: Config) -> Config:
    """The schedules and buffer classes that a config names, by key."""
    objects: Config = {}
    for key, value in config.items():
        if not isinstance(value, str):
            continue
        if value.startswith("lin_"):
            # SB3's class rather than the zoo's, so that the saved model loads where the zoo is not installed
            objects[key] = _linear_schedule(value, key)
        elif key.endswith("_buffer_class") and value != "HerReplayBuffer":
            try:
                objects[key] = get_class_by_name(value) if "." in value else getattr(sb3_hybrid, value)
            except (ImportError, AttributeError) as error:
                raise ValueError(
                    f"{key}: there is no class {value!r}. Give HybridRolloutBuffer, HybridReplayBuffer, or a full "
                    "name such as my_package.MyBuffer."
                ) from error
    return objects


def _check_keys(keys: Iterable[Any], known: Iterable[str], complaint: str) -> None:
    for key in keys:
        if key not in known:
            raise ValueError(f"{complaint} {key!r}.{nearest(key, known) or ' Check its spelling, or remove it.'}")


def _checked(value: Any, annotation: Any, where: str) -> Any:
    """Check a value if the annotation asks for a number, a flag or a schedule."""
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    kinds = {get_origin(member) or member for member in members}
    if not kinds & {int, float, bool}:
        return value
    if value is None and NoneType in kinds:
        return None
    if isinstance(value, str) and value.startswith("lin_") and Callable in kinds:
        _linear_schedule(value, where)
        return value

    number = _as_number(value)
    if number is not None and float in kinds:
        return number
    if number is not None and int in kinds and float(number).is_integer():
        return int(number)
    if bool in kinds and value in (True, False):
        return bool(value)
    if number is None and not isinstance(value, bool) and value is not None:
        others = kinds - {int, float, bool, NoneType}
        if not isinstance(value, str) and others:
            return value
        # Beside a number, the only words are "auto" and the likes of "auto_0.1"
        if Any in others or (str in others and (float not in kinds or str(value).startswith("auto"))):
            return value
    expected = "a number such as 0.5" if float in kinds else "a whole number" if int in kinds else "true or false"
    raise ValueError(f"{where} is {value!r}. Give {expected}{', or a schedule: lin_0.5' * (Callable in kinds)}.")


def _as_number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        return None
    return number if isinstance(value, int) or not math.isnan(number) else None


def _linear_schedule(text: str, where: str) -> LinearSchedule:
    numbers = [_as_number(part) for part in text.split("_")[1:]]
    match [*numbers, *[0.0, 1.0][len(numbers) - 1 :]]:
        case [float(start), float(end), float(fraction)] if fraction > 0:
            return LinearSchedule(start, end, fraction)
    raise ValueError(f"{where} is {text!r}. Write a schedule as lin_START, lin_START_END or lin_START_END_FRACTION.")
