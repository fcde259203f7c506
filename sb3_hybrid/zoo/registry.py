"""Finding algorithms and envs by the names that users type."""

import difflib
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid.actions.wrappers.adapters import adapt_env
from sb3_hybrid.agent import catalog
from sb3_hybrid.utils.extras import require


def register_algorithms() -> dict[str, type[BaseAlgorithm]]:
    """Add our algorithms to the zoo's, and return them all."""
    algorithms = require("rl_zoo3", "zoo").ALGOS
    algorithms.update(catalog.OURS, ppo_argmax=PPO)  # a second name gives that baseline its own config and run folders
    return algorithms


def algorithm_class(name: str) -> type[BaseAlgorithm]:
    algorithms = register_algorithms()
    if name not in algorithms:
        raise ValueError(
            f"There is no algorithm {name!r}.{nearest(name, algorithms)} Choose from: {', '.join(algorithms)}."
        )
    return algorithms[name]


def allow_imports_from(folder: str | Path) -> None:
    if os.path.abspath(folder) not in sys.path:
        sys.path.append(os.path.abspath(folder))


def import_packages(modules: Iterable[str]) -> None:
    """Import the modules that register a user's envs. They may be in the current folder, as for the zoo."""
    allow_imports_from(".")
    for module in modules:
        _import(module)


def load_callable(name: str) -> Callable[..., Any]:
    """The class or function that ``module:callable`` or ``path/to/file.py:callable`` names."""
    source, attribute = _split(name)
    module = _import(source)
    if not callable(found := getattr(module, attribute, None)):
        raise ValueError(f"{source} has no class or function {attribute!r}.{nearest(attribute, vars(module))}")
    return found


def resolve_env_id(name: str) -> str:
    """
    The key of an env in Gymnasium's registry. In any other process, resolving that key gives the same env.

    Make the env with ``gym.spec(key).make()``, since ``gym.make`` has its own reading of a colon.

    :param name: An id, the short name of a bundled task, ``module:id``, or a name for :func:`load_callable`.
    """
    if full_name(name) in gym.registry:
        gym.registry[full_name(name)].disable_env_checker = True  # it refuses spaces that we take, such as OneOf
        return full_name(name)
    if ":" in name and not name.endswith(".py"):
        return _register(name)
    if name.endswith(".py"):
        raise ValueError(f"Name the env's class or function too, such as {name}:MyEnv.")
    short_names = [spec.name for spec in gym.registry.values() if spec.namespace == "sb3_hybrid"]
    raise ValueError(
        f"There is no env {name!r}.{nearest(name, [*gym.registry, *short_names])} For an env of your own, name its "
        "class (my_env.py:MyEnv), or name the module that registers its id with --gym-packages."
    )


def full_name(name: str) -> str:
    """The id of a bundled task, given its short name. Any other name is returned as it is."""
    return next((each for each in (name, f"sb3_hybrid/{name}", f"sb3_hybrid/{name}-v0") if each in gym.registry), name)


def is_same_env(one: str, other: str) -> bool:
    """Whether two names mean the same env, as ``envs/depot.py:Depot`` and ``envs.depot:Depot`` do."""
    (source, name), (other_source, other_name) = (each.rpartition(":")[::2] for each in (one, other))
    modules = {re.split(r"[./\\]", each.removesuffix(".py"))[-1] for each in (source, other_source) if each}
    return name == other_name and len(modules) <= 1


def is_bundled(env_id: str) -> bool:
    return str(gym.spec(env_id).entry_point).startswith("sb3_hybrid.envs.")


def nearest(word: object, known: Iterable[object]) -> str:
    """A sentence that suggests the closest known word, to append to another, or nothing."""
    by_lower_case = {str(each).lower(): str(each) for each in known}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


def _split(name: str) -> tuple[str, str]:
    source, _, attribute = name.rpartition(":")
    if not source or not attribute:
        raise ValueError(f"Cannot read {name!r}. Write MODULE:NAME or FILE.py:NAME, such as my_env.py:MyEnv.")
    return source, attribute


def _register(name: str) -> str:
    source, attribute = _split(name)
    if os.path.splitdrive(source)[0]:  # the zoo allows one colon in a name, and a Windows drive has another
        source = os.path.relpath(source)
    key = f"{source}:{attribute}"
    if not hasattr(_import(source), attribute) and attribute in gym.registry:
        gym.registry[key] = gym.registry[resolve_env_id(attribute)]
    else:
        create = partial(_create, key, load_callable(key))
        gym.registry[key] = EnvSpec(attribute, create, order_enforce=False, disable_env_checker=True)
    return key


def _create(name: str, create: Callable[..., Any], /, **kwargs: Any) -> gym.Env:
    env = adapt_env(create(**kwargs))
    if not hasattr(env, "action_space") or hasattr(env, "num_envs"):
        raise ValueError(f"{name} returned a {type(env).__name__}. Name a class or function that makes one env.")
    return env


def _import(source: str) -> ModuleType:
    """Import a module by its name, or by the path of its file."""
    allow_imports_from(".")
    if source.endswith(".py"):
        return _import_file(source)
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(
            f"There is no module {source!r}. Install it, or run from the folder that holds it."
        ) from error


def _import_file(source: str) -> ModuleType:
    # By way of sys.path, so that the file can import its neighbours, and subprocesses can import the file
    candidates = (Path(folder, os.path.expanduser(source)) for folder in (".", *sys.path))
    if (path := next((each for each in candidates if each.is_file()), None)) is None:
        raise FileNotFoundError(f"There is no file {source}. Check the path, or run from the folder that it starts in.")
    allow_imports_from(path.parent)
    module = _import(path.stem)
    if not path.samefile(getattr(module, "__file__", None) or "."):
        raise ImportError(f"Another module is already named {path.stem!r}: {module}. Rename {source}.")
    return module
