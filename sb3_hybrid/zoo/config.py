"""Finding and reading configs in the zoo's format."""

import importlib
import re
import runpy
import warnings
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.evaluation.episodes.metrics import check_metrics, parse_metric_flags
from sb3_hybrid.utils.extras import require
from sb3_hybrid.zoo.registry import algorithm_class, full_name, is_bundled, is_same_env, nearest

Config = dict[str, Any]

_PACKAGED = Path(__file__).with_name("configs")
#: zoo_configs/, which a wheel holds inside this package and a clone beside it.
BUNDLED = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "zoo_configs"
BATCHED = "sb3_hybrid.envs.batched"
WRAPPER = "sb3_hybrid.HybridActionWrapper"


class _Loader(yaml.SafeLoader):
    """Reads ``1e5`` as a number, as YAML 1.2 does, and refuses a key that is written twice."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_configs(source: str | Path) -> dict[str, Config]:
    """
    Read the entries of a config, by env id.

    :param source: A YAML file, or a Python file or module with a ``hyperparams`` dict.
    """
    path = Path(source)
    is_module = path.suffix.lower() not in (".yml", ".yaml", ".py") and not path.is_file()
    if is_module and all(part.isidentifier() for part in str(source).split(".")):
        entries = getattr(importlib.import_module(str(source)), "hyperparams", None)
    elif not path.is_file():
        siblings = [each.name for each in path.parent.glob("*.y*ml")]
        raise FileNotFoundError(f"There is no config file {path}.{nearest(path.name, siblings)}")
    elif path.suffix == ".py":
        entries = runpy.run_path(str(path)).get("hyperparams")
    else:
        entries = _read_yaml(path)
    if not isinstance(entries, dict) or not entries:
        raise ValueError(f"{source} holds no configs. Write an env id, then its settings indented below it.")
    return entries


def pick_config(entries: dict[str, Config], env_id: str, source: str | Path) -> Config:
    """A copy of the entry for an env, else of the ``default`` entry. ``my_env.py:MyEnv`` may be listed as ``MyEnv``."""
    key = _find_entry(entries, env_id, source)
    if key is None:
        # The id of another env is no misspelling, however like this one it is
        unknown = [each for each in entries if full_name(str(each)) not in gym.registry]
        alike = [each for each in unknown if SequenceMatcher(None, _stem(each), _stem(env_id)).ratio() >= 0.75]
        problem = f"{source} has no entry for {env_id}"
        misspelt = f" Is it misspelt as {' or '.join(map(repr, alike))}?" if alike else ""
        if (key := _find_entry(entries, "default", source)) is None:
            raise ValueError(f"{problem}.{misspelt} Add one, or one named 'default'.")
        if alike:
            warnings.warn(f"{problem}, so 'default' is used.{misspelt}", stacklevel=2)
    if not isinstance(entries[key], dict):
        raise ValueError(f"{source}: the entry for {env_id} holds no settings. Indent its 'key: value' lines below it.")
    return deepcopy(entries[key])


def _find_entry(entries: dict[str, Config], env_id: str, source: str | Path) -> str | None:
    """The entry with that name, else with another name of the same env, else with such a name in another case."""
    if env_id in entries:
        return env_id
    names = {key: full_name(str(key).strip()) for key in entries}
    found = [key for key, name in names.items() if is_same_env(name, env_id)] or [
        key
        for key, name in names.items()
        if name not in gym.registry and is_same_env(name.casefold(), env_id.casefold())
    ]
    if len(found) > 1:
        raise ValueError(f"{source} has several entries for {env_id}: {', '.join(found)}. Keep one.")
    return next(iter(found), None)


def _stem(name: object) -> str:
    """An env's name without its module, namespace, version, punctuation and case."""
    return re.sub(r".*[:/]|\.py$|-v\d+$|[\W_]", "", str(name).casefold())


def find_config(algo: str, env_id: str, source: str | Path | None = None) -> tuple[Config, str]:
    """
    Return the env's config and where it is from: ``source``, else the bundled entry, the zoo's own, or the preset.

    :param env_id: What ``resolve_env_id`` returned.
    """
    algorithm, bundled = algorithm_class(algo), BUNDLED / f"{algo}.yml"
    zoo = require("rl_zoo3.exp_manager", "zoo").ExperimentManager(Namespace(), algo, env_id, "logs")
    if source is None and bundled.is_file() and env_id in read_configs(bundled):
        source = bundled
    elif source is None and Path(zoo.config).is_file():
        source = zoo.config
    if source is not None:
        entries = read_configs(source)
        name = "atari" if zoo.is_atari(env_id) and env_id not in entries else env_id
        return pick_config(entries, name, source), str(source)
    if not hasattr(algorithm, "preset_n_envs"):
        raise ValueError(
            f"No config is bundled for {algo} on {env_id}. Use hybrid_ppo or hybrid_sac, which need none, "
            f"or write one, starting from {BUNDLED / 'template.yml'}."
        )
    config = {"preset": "auto", "n_timesteps": 300_000 if issubclass(algorithm, OffPolicyAlgorithm) else 1_000_000}
    if is_bundled(env_id):
        config["vec_env_wrapper"] = BATCHED
    return config, "the preset"


def with_needed_wrapper(config: Config, algo: str, env_id: str) -> Config:
    """Our algorithms take any raw env, but the zoo first puts it in a ``DummyVecEnv``, which holds only arrays."""
    wrappers = env_wrappers(config)
    if not issubclass(algorithm_class(algo), HybridAlgorithm) or is_bundled(env_id) or WRAPPER in str(wrappers):
        return config
    with make_env(config, env_id) as env:
        space = env.observation_space
    parts = space.values() if isinstance(space, spaces.Dict) else space if isinstance(space, spaces.Tuple) else [space]
    if all(part.shape is not None for part in parts):
        return config
    return config | {"env_wrapper": [*wrappers, WRAPPER] if wrappers else WRAPPER}


def check_takes_actions(algo: str, env_id: str, space: gym.Space) -> None:
    is_hybrid = isinstance(space, spaces.Tuple | spaces.Dict | spaces.OneOf)
    if is_hybrid and not issubclass(algorithm_class(algo), HybridAlgorithm):
        raise ValueError(
            f"{algo} cannot take the actions of {env_id} as they are. Give it a config with 'env_wrapper: {WRAPPER}'."
        )


def env_wrappers(config: Config) -> list[Any]:
    wrappers = config.get("env_wrapper") or []
    return wrappers if isinstance(wrappers, list) else [wrappers]


def make_env(config: Config, env_id: str) -> gym.Env:
    """One env, as the zoo builds each of its copies."""
    wrap = require("rl_zoo3.utils", "zoo").get_wrapper_class(config) or (lambda env: env)
    return wrap(Monitor(gym.spec(env_id).make(**config.get("env_kwargs") or {})))


def parse_overrides(pairs: Iterable[str]) -> Config:
    """Read ``key:value`` arguments, whose values are YAML."""
    overrides = {}
    for pair in pairs:
        key, colon, text = pair.partition(":")
        if not colon or not text:
            raise ValueError(f"Cannot read {pair!r}. Write key:value, such as gamma:0.99.")
        try:
            overrides[key] = None if text == "None" else yaml.load(text, _Loader)
        except yaml.YAMLError as error:
            raise ValueError(f"The value in {pair!r} is not valid YAML. Check its brackets and quotes.") from error
    return overrides


def parse_zoo_pairs(pairs: Iterable[str]) -> Config:
    """Read ``key:value`` arguments as the zoo does, as Python. A lone word, and what is not Python, is YAML."""
    values: Config = {}
    for pair in pairs:
        key, _, text = pair.partition(":")
        # Python would read mode:max as a function
        with suppress(NameError, SyntaxError, AttributeError, TypeError):
            if not text.isidentifier():
                values[key] = eval(text, dict(vars(require("rl_zoo3.utils", "zoo"))))
                continue
        values |= parse_overrides([pair])
    return values


def with_metrics(config: Config, flags: Sequence[str]) -> Config:
    """A config whose ``metrics`` include those of ``--metrics``."""
    return config | {"metrics": check_metrics(config.get("metrics")) | parse_metric_flags(flags)} if flags else config


def _read_yaml(path: Path) -> Any:
    content = path.read_bytes()  # from bytes, PyYAML tells UTF-8 from UTF-16 and skips the BOM
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, not tabs" if "'\\t'" in str(error.problem) else "Correct the YAML there"
        raise ValueError(f"{path}{line}: {error.problem}. {fix}.") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as plain text, with the UTF-8 encoding.") from error
