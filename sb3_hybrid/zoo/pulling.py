"""
``pull``: a run folder from a repository on the Hub.

A run folder is trusted: the zoo evaluates strings in its config and imports what they name. So the model is rebuilt
without pickle, and the config is written anew, from values that are known to be plain data.
"""

import re
import sys
import warnings
from argparse import Namespace
from contextlib import closing
from typing import Any

import gymnasium as gym
import yaml
from rl_zoo3 import create_test_env

from sb3_hybrid.files import run_files
from sb3_hybrid.hub.loading import open_repository
from sb3_hybrid.hub.restoring import SharedModel
from sb3_hybrid.zoo.config import BATCHED, WRAPPER, Config, find_config
from sb3_hybrid.zoo.config_checks import build_objects, check_config, known_settings
from sb3_hybrid.zoo.registry import algorithm_class, import_packages, register_algorithms, resolve_env_id
from sb3_hybrid.zoo.runs import new_run_folder, run_contents, write_run

_WRAPPERS = {"env_wrapper": (WRAPPER,), "vec_env_wrapper": ("sb3_hybrid.VecHybridActionWrapper", BATCHED)}
_SCHEDULE_OR_AUTO = re.compile(r"(lin|auto)(_[-+]?[\d.]+(e[-+]?\d+)?)*")
# The zoo evaluates or imports a string under these keys
_CODE = re.compile(r"policy|normalize|callback|pretrain|.*_(kwargs|class|wrapper)")


class _DataLoader(yaml.SafeLoader):
    """Reads a tuple as a list, and any other Python object as None."""


_DataLoader.add_constructor("tag:yaml.org,2002:python/tuple", _DataLoader.yaml_constructors["tag:yaml.org,2002:seq"])
_DataLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def pull(flags: Namespace) -> None:
    """Write a repository's model as the last model of a new run. The user's own config goes on top of its."""
    import_packages(flags.gym_packages)
    shared = open_repository(flags.repo_id, flags.revision, None, SharedModel)
    args, theirs = (_read(shared, name) for name in (run_files.ARGUMENTS, run_files.CONFIG))
    algo, named = _algo(shared, args.get("algo")), shared.env_id or args.get("env")
    env_id = resolve_env_id(flags.env) if flags.env else _registered(named, args.get("gym_packages"))
    own = find_config(algo, env_id, flags.conf_file)[0] if flags.conf_file else {}
    config = _plain_settings(theirs, algo) | _inputs(shared) | _wrappers(shared, theirs, own) | own
    config = {"n_timesteps": max(shared.timesteps, 1)} | config
    if left_out := [str(key) for key, value in theirs.items() if value and key not in (*config, "policy_kwargs")]:
        print(f"Left out of the config: {', '.join(left_out)}", file=sys.stderr)
    if shared.env_left_out and not (theirs or own or flags.env):
        raise ValueError(
            f"The model's env had its own {', '.join(shared.env_left_out)!r:.200}, which the repository does not hold. "
            "Give them as env_kwargs or env_wrapper in a --conf-file, or name your own env with --env."
        )
    config = check_config(config, algorithm_class(algo), f"The config of {flags.repo_id}")

    env_kwargs = config.get("env_kwargs")
    made = create_test_env(env_id, should_render=False, hyperparams=dict(config), env_kwargs=env_kwargs)
    with closing(made), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch")  # training will have more envs than this
        model = shared.restore(made, **build_objects(config))
        contents = run_contents(model, algo, env_id, config, gym_packages=flags.gym_packages)
    write_run(folder := new_run_folder(flags.folder, algo, env_id), contents)
    print(f"Wrote {folder}")


def _read(shared: SharedModel, name: str) -> Config:
    """One of the zoo's YAML files. Only a repository that ``sb3-hybrid push`` made has them."""
    try:
        content = yaml.load(shared.saved.read(name), _DataLoader) if name in shared.saved.checksums else None
    except yaml.YAMLError as error:
        raise ValueError(f"The repository's {name} is not valid YAML. Ask its author to push it again.") from error
    return content if isinstance(content, dict) else {}


def _algo(shared: SharedModel, named: Any) -> str:
    names = [name for name, algorithm in register_algorithms().items() if algorithm is shared.saved.algorithm]
    if not names:
        raise ValueError(f"The zoo does not train {shared.saved.algorithm.__name__}. Use load_from_hub() in Python.")
    return named if named in names else names[0]


def _registered(env_id: Any, packages: Any) -> str:
    # Gymnasium imports the module before a colon, and its ids for old `gym` import the one in their arguments
    if isinstance(env_id, str) and env_id in gym.registry and ":" not in env_id and not env_id.startswith("GymV"):
        return env_id
    hint = f" Its author used --gym-packages {packages!r:.200}." if packages else ""
    raise ValueError(
        f"The repository's env, {env_id!r:.200}, is not registered here, and pull imports nothing that a repository "
        f"names.{hint} Pass --gym-packages for a module that you trust, or name the env: --env my_env.py:MyEnv."
    )


def _plain_settings(config: Config, algo: str) -> Config:
    """The numbers, flags, schedules, metrics and limits. The model itself holds its other settings."""
    known = known_settings(algorithm_class(algo))
    return {
        key: value
        for key, value in config.items()
        if key in known and not _CODE.fullmatch(key) and not key.startswith("noise_") and _is_plain(key, value)
    }


def _is_plain(key: str, value: Any) -> bool:
    if key in ("metrics", "cost_limits"):
        return True
    return isinstance(value, int | float) or (isinstance(value, str) and bool(_SCHEDULE_OR_AUTO.fullmatch(value)))


def _inputs(shared: SharedModel) -> Config:
    config = {
        "policy": shared.policy,
        "n_envs": shared.n_envs,
        "normalize": shared.vec_normalize is not None and (shared.vec_normalize or True),
        "frame_stack": shared.frame_stack,
        "env_kwargs": _read(shared, run_files.ENV_KWARGS) or shared.env_kwargs,
    }
    return {key: value for key, value in config.items() if value}


def _wrappers(shared: SharedModel, theirs: Config, own: Config) -> Config:
    wrappers = {key: theirs[key] for key in _WRAPPERS if theirs.get(key) and key not in own}
    for key, entries in wrappers.items():
        for entry in entries if isinstance(entries, list) else [entries]:
            for name in entry if isinstance(entry, dict) else [entry]:
                if name not in _WRAPPERS[key]:
                    raise ValueError(
                        f"The model was trained behind {name!r:.200}, and pull imports nothing that a repository "
                        f"names. If you trust that wrapper, list it under {key!r} in a config, and pass --conf-file."
                    )
    if shared.wrapper is not None and not any(config.get(key) for config in (wrappers, own) for key in _WRAPPERS):
        return {"env_wrapper": [{WRAPPER: shared.wrapper}]}
    return wrappers
