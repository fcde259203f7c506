"""Which runs a benchmark is made of, and their seeds."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from sb3_hybrid.evaluation.episodes.metrics import check_metrics
from sb3_hybrid.evaluation.episodes.rules import RANDOM
from sb3_hybrid.zoo.config import (
    BUNDLED,
    WRAPPER,
    Config,
    bundled_config,
    pick_config,
    read_configs,
    with_needed_wrapper,
)
from sb3_hybrid.zoo.config_checks import check_config
from sb3_hybrid.zoo.registry import algorithm_class, import_packages, load_callable, resolve_env_id

# A VecEnv seeds env i with seed + i, so each use of seeds gets a block of its own
_BLOCK = 10_000
_N_SEEDS = 50_000


@dataclass(frozen=True)
class Protocol:
    """
    How a run is judged.

    :param n_evaluations: The number of checkpoints, evenly spread over the budget.
    :param eval_episodes: The validation episodes that each checkpoint plays.
    :param test_episodes: The fresh episodes that the scored model plays.
    :param stochastic: Sample actions in those episodes, in place of taking the likeliest.
    :param final: Score the weights that ``learn`` ends with, in place of the best checkpoint.
    :param train_at: Env arguments that replace the config's in training and validation.
    """

    n_evaluations: int
    eval_episodes: int
    test_episodes: int
    stochastic: bool = False
    final: bool = False
    train_at: Config | None = None


class Sweep(NamedTuple):
    """An argument of the env, and the values that it takes in turn."""

    key: str
    values: Sequence[Any]


@dataclass(frozen=True)
class Run:
    """
    Everything a worker needs to train and score one model, or to score a rule.

    :param algo: The name of an algorithm or a rule.
    :param variant: The user's label for this config.
    :param sweep: The ``key`` of the env argument that is swept, and the ``position`` of this run's value.
    :param rule: For a rule, a digest of its source file. None for an algorithm.
    :param others: Runs that test the same model in other envs.
    """

    algo: str
    env_id: str
    seed: int
    config: Config
    protocol: Protocol
    gym_packages: tuple[str, ...] = ()
    device: str = "cpu"
    metrics: dict[str, str] = field(default_factory=dict)
    variant: str = ""
    sweep: dict[str, Any] | None = None
    rule: str | None = None
    keep_model: bool = False
    others: tuple["Run", ...] = ()

    @property
    def training_config(self) -> Config:
        changes = self.protocol.train_at
        return self.config | {"env_kwargs": self.config["env_kwargs"] | changes} if changes else self.config

    @property
    def setup(self) -> str:
        """Eight hex digits, shared by the runs that differ only in their seed."""
        # Options that are off stay out, so that adding one never orphans stored results
        protocol = {key: value for key, value in asdict(self.protocol).items() if value}
        content = json.dumps([self.algo, self.env_id, self.config, protocol], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:8]

    @property
    def seeds(self) -> dict[str, int]:
        """The env seed of each phase. They depend on ``seed`` alone, so every setup plays the same episodes."""
        training = 2 * _BLOCK * self.seed
        test = 2 * _BLOCK * _N_SEEDS + _BLOCK * self.seed
        return {"training": training, "validation": training + _BLOCK, "test": test}

    def __str__(self) -> str:
        variant = f" ({self.variant})" if self.variant else ""
        swept = f" with {self.sweep['key']}={self.config['env_kwargs'][self.sweep['key']]}" if self.sweep else ""
        return f"{self.algo}{variant} on {self.env_id}{swept}, seed {self.seed}"


def plan_runs(
    algos: Sequence[str],
    envs: Sequence[str] | None,
    seeds: Sequence[int],
    protocol: Protocol,
    *,
    conf_dir: Path | None = None,
    overrides: Config | None = None,
    gym_packages: Sequence[str] = (),
    device: str = "cpu",
    variants: Mapping[str, Config] | None = None,
    rules: Sequence[str] = (),
    env_kwargs: Config | None = None,
    sweep: Sweep | None = None,
    metrics: Mapping[str, str] | None = None,
    keep_models: bool = False,
) -> list[Run]:
    """
    Check every config, and list the runs seed by seed, so that an unfinished benchmark covers all its tasks.

    :param envs: By default, all that each algorithm's config has an entry for.
    :param conf_dir: The folder with an ``<algo>.yml`` for each algorithm. By default, the bundled configs, and
        the preset for an env that they lack.
    :param overrides: Settings that replace those of every config.
    :param variants: By label, further changes that each make one more row of every algorithm.
    :param rules: ``module:function`` or ``"random"``. Each plays the test episodes of every seed.
    :param env_kwargs: Arguments of every env, on top of those in its config.
    """
    if max(seeds) >= _N_SEEDS:
        raise ValueError(f"The seed {max(seeds)} is too large. Choose seeds below {_N_SEEDS}.")
    import_packages(gym_packages)
    rule_digests = dict(map(_find_rule, rules))
    trained: dict[str, Run] = {}
    for algo in algos:
        for env_id in map(resolve_env_id, envs or _listed_envs(algo, conf_dir)):
            base, source = _base_config(algo, env_id, conf_dir)
            for arguments, place in _conditions(env_kwargs or {}, sweep):
                for variant, changes in {"": {}, **(variants or {})}.items():
                    config = _checked(algo, env_id, base | (overrides or {}) | changes, arguments, source)
                    measured = check_metrics(config.get("metrics")) | dict(metrics or {})
                    run = Run(algo, env_id, 0, config, protocol, tuple(gym_packages), device, measured, variant, place)
                    if trained.setdefault(run.setup, run).variant != variant:
                        raise ValueError(f"--variant {variant} has the settings of another row of {algo}. Change one.")
    setups = [replace(run, keep_model=keep_models) for run in trained.values()]
    setups += _rule_runs(rule_digests, list(trained.values()))
    return [replace(run, seed=seed) for seed in dict.fromkeys(seeds) for run in setups]


def sharing_models(runs: Sequence[Run]) -> list[Run]:
    """Fold the runs that would train the same model into the first of them."""
    folded: dict[Any, Run] = {}
    for run in runs:
        key = replace(run, config=run.training_config).setup, run.seed
        folded[key] = replace(folded[key], others=(*folded[key].others, run)) if key in folded else run
    return list(folded.values())


def _listed_envs(algo: str, conf_dir: Path | None) -> list[str]:
    algorithm_class(algo)  # refuses an unknown name, before its file is missed
    path = (conf_dir or BUNDLED) / f"{algo}.yml"
    if names := [str(name) for name in read_configs(path) if name != "default"]:
        return names
    raise ValueError(f"{path} has only a default entry. Name the envs with --envs.")


def _conditions(env_kwargs: Config, sweep: Sweep | None) -> Iterator[tuple[Config, dict[str, Any] | None]]:
    """The env's arguments at each place in the sweep."""
    if sweep is None:
        yield env_kwargs, None
        return
    for position, value in enumerate(sweep.values):
        yield env_kwargs | {sweep.key: value}, {"key": sweep.key, "position": position}


def _base_config(algo: str, env_id: str, conf_dir: Path | None) -> tuple[Config, str]:
    """The config before any changes, and where it is from."""
    if conf_dir is None:
        return bundled_config(algo, env_id)
    algorithm_class(algo)
    path = conf_dir / f"{algo}.yml"
    return pick_config(read_configs(path), env_id, path), str(path)


def _checked(algo: str, env_id: str, config: Config, env_kwargs: Config, source: str) -> Config:
    if env_kwargs:
        config = config | {"env_kwargs": (config.get("env_kwargs") or {}) | env_kwargs}
    where = f"{source}, {env_id}"
    config = check_config(config, algorithm_class(algo), where)
    if config.get("n_envs", 1) > min(_BLOCK, config["n_timesteps"]):
        raise ValueError(f"{where}: n_envs is too large. Give at most n_timesteps, and at most {_BLOCK}.")
    arguments = config.get("env_kwargs") or {}
    try:
        gym.spec(env_id).make(**arguments).close()
    except TypeError as error:
        raise ValueError(f"Cannot make {env_id} with {arguments}: {error}. Check --env-kwargs and --sweep.") from error
    return with_needed_wrapper(config, algo, env_id)


def _find_rule(name: str) -> tuple[str, str]:
    """A rule's name, and a digest that changes when its file is edited."""
    if name.lower() == RANDOM:
        return RANDOM, ""
    module = inspect.getmodule(load_callable(name))
    source = getattr(module, "__file__", None)
    return name, "" if source is None else hashlib.sha256(Path(source).read_bytes()).hexdigest()[:8]


def _rule_runs(digests: dict[str, str], trained: list[Run]) -> list[Run]:
    """A run of each rule in each env that a model is tested in, with that model's metrics and costs."""
    runs: dict[str, Run] = {}
    for run in trained:
        config = {key: run.config.get(key) for key in ("env_kwargs", "env_wrapper")}
        config = {key: value for key, value in config.items() if value and value != WRAPPER}
        metrics = dict.fromkeys(run.config.get("cost_limits") or (), "sum") | run.metrics
        for name, digest in digests.items():
            protocol = Protocol(0, 0, run.protocol.test_episodes)
            played = replace(run, algo=name, config=config, protocol=protocol, variant="", rule=digest)
            key = json.dumps([name, run.env_id, config.get("env_kwargs")], sort_keys=True)
            first = runs.get(key, replace(played, metrics={}))
            runs[key] = replace(first, metrics=metrics | first.metrics)
    return list(runs.values())
