"""Finding algorithms and envs by the names that users type."""

import difflib
import importlib
import os
import sys
from collections.abc import Iterable

import gymnasium as gym
from rl_zoo3 import ALGOS
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_hybrid.algorithms.ddpg import HybridDDPG
from sb3_hybrid.algorithms.pdqn import PDQN
from sb3_hybrid.algorithms.ppo import HybridPPO
from sb3_hybrid.algorithms.sac import HybridSAC
from sb3_hybrid.algorithms.td3 import HybridTD3

_ADDED: dict[str, type[BaseAlgorithm]] = {
    "hybrid_ppo": HybridPPO,
    "hybrid_sac": HybridSAC,
    "hybrid_td3": HybridTD3,
    "hybrid_ddpg": HybridDDPG,
    "pdqn": PDQN,
    "ppo_argmax": PPO,  # a second name, so that the baseline has a config and run folders of its own
}


def register_algorithms() -> None:
    """Add our algorithms to the zoo's."""
    ALGOS.update(_ADDED)


def algorithm_class(name: str) -> type[BaseAlgorithm]:
    register_algorithms()
    if name not in ALGOS:
        raise ValueError(f"There is no algorithm {name!r}.{nearest(name, ALGOS)} Choose from: {', '.join(ALGOS)}.")
    return ALGOS[name]


def allow_local_imports() -> None:
    """Find a user's envs and wrappers in the current folder, as ``python -m rl_zoo3.train`` does."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


def import_packages(modules: Iterable[str]) -> None:
    """Import the modules that register a user's envs."""
    allow_local_imports()
    for module in modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise ModuleNotFoundError(
                f"--gym-packages: there is no module {module!r}. Install it, or run from the folder that holds it."
            ) from error


def resolve_env_id(name: str) -> str:
    """A registered id, given itself or the short name of a bundled task."""
    for env_id in (name, f"sb3_hybrid/{name}", f"sb3_hybrid/{name}-v0"):
        if env_id in gym.registry:
            return env_id
    short_names = [spec.name for spec in gym.registry.values() if spec.namespace == "sb3_hybrid"]
    raise ValueError(
        f"There is no env {name!r}.{nearest(name, [*gym.registry, *short_names])} "
        "For an env of your own, name the module that registers it with --gym-packages."
    )


def nearest(word: object, known: Iterable[object]) -> str:
    """A sentence that suggests the closest known word, to append to another, or nothing."""
    by_lower_case = {str(each).lower(): str(each) for each in known}
    matches = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
