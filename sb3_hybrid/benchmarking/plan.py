"""Which runs a benchmark is made of, and their seeds."""

import hashlib
import inspect
import itertools
import json
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sb3_hybrid.evaluation.episodes.metrics import check_metrics, parse_metric_flags
from sb3_hybrid.evaluation.episodes.players import RANDOM
from sb3_hybrid.zoo.config import (
    BUNDLED,
    WRAPPER,
    Config,
    check_takes_actions,
    find_config,
    make_env,
    parse_overrides,
    read_configs,
    with_needed_wrapper,
)
from sb3_hybrid.zoo.config_checks import check_config
from sb3_hybrid.zoo.registry import algorithm_class, import_packages, is_bundled, load_callable, resolve_env_id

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


@dataclass(frozen=True)
class Run:
    """
    Everything a worker needs to train and score one model, or to score a rule.

    :param algo: The name of an algorithm or a rule.
    :param variant: The user's label for this config.
    :param sweep: The ``key`` of the env argument that is swept, and the ``position`` of this run's value.
    :param rule: For a rule, a digest of its source file. None for an algorithm.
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


def plan_runs(args: Namespace) -> list[Run]:
    """
    Check every config, and list the runs seed by seed, so that an unfinished benchmark covers all its tasks.

    :param args: The flags of ``sb3-hybrid benchmark``.
    """
    if max(args.seeds) >= _N_SEEDS:
        raise ValueError(f"The seed {max(args.seeds)} is too large. Choose seeds below {_N_SEEDS}.")
    protocol, variants, conditions = _protocol(args), _variants(args.variant), _conditions(args)
    overrides = parse_overrides(args.hyperparams) | ({"n_timesteps": args.n_timesteps} if args.n_timesteps else {})
    import_packages(packages := tuple(args.gym_packages))
    rule_digests = dict(map(_find_rule, args.rules))
    trained: dict[str, Run] = {}
    for algo in args.algos:
        path = args.conf_dir and args.conf_dir / f"{algo}.yml"
        for env_id in map(resolve_env_id, args.envs or _listed_envs(algo, path)):
            base, source = find_config(algo, env_id, path)
            for (arguments, place), (variant, changes) in itertools.product(conditions, variants.items()):
                config = _checked(algo, env_id, base | overrides | changes, arguments, source)
                metrics = check_metrics(config.get("metrics")) | parse_metric_flags(args.metrics)
                run = Run(algo, env_id, 0, config, protocol, packages, args.device, metrics, variant, place)
                if trained.setdefault(run.setup, run).variant != variant:
                    raise ValueError(f"--variant {variant} has the settings of another row of {algo}. Change one.")
    setups = [replace(run, keep_model=args.keep_models) for run in trained.values()]
    setups += _rule_runs(rule_digests, list(trained.values()))
    return [replace(run, seed=seed) for seed in dict.fromkeys(args.seeds) for run in setups]


def as_jobs(runs: Sequence[Run]) -> list[list[Run]]:
    """Group the runs that train the same model, and test it in different envs."""
    jobs: dict[Any, list[Run]] = {}
    for run in runs:
        jobs.setdefault((replace(run, config=run.training_config).setup, run.seed), []).append(run)
    return list(jobs.values())


def _protocol(args: Namespace) -> Protocol:
    if args.n_evaluations == 0 and not args.final:
        raise ValueError("With --n-evaluations 0 there is no best checkpoint to score. Add --final.")
    if args.train_at is not None and args.sweep is None:
        raise ValueError("--train-at is a value of the swept argument. Add a sweep, such as --sweep users=5,10,20.")
    train_at = None if args.train_at is None else parse_overrides([f"{_sweep(args.sweep)[0]}:{args.train_at}"])
    return Protocol(args.n_evaluations, args.eval_episodes, args.test_episodes, args.stochastic, args.final, train_at)


def _variants(flags: Sequence[Sequence[str]]) -> dict[str, Config]:
    """Each row's changes to the config, by its label."""
    variants: dict[str, Config] = {"": {}}
    for label, *changes in flags:
        if not changes or label in variants:
            raise ValueError(
                f"--variant {label}: give a label of its own, then its changes, as in: --variant myopic gamma:0.5"
            )
        variants[label] = parse_overrides(changes)
    return variants


def _conditions(args: Namespace) -> list[tuple[Config, dict[str, Any] | None]]:
    """The env's arguments at each place in the sweep."""
    env_kwargs = parse_overrides(args.env_kwargs)
    if args.sweep is None:
        return [(env_kwargs, None)]
    key, values = _sweep(args.sweep)
    return [(env_kwargs | {key: value}, {"key": key, "position": position}) for position, value in enumerate(values)]


def _sweep(text: str) -> tuple[str, list[Any]]:
    match = re.fullmatch(r"\s*(\w+)\s*[=:]\s*([^;]+)", text)
    if match is None:
        raise ValueError(f"Cannot read --sweep {text!r}. Write KEY=A,B,C with commas, such as battery=5,10,20.")
    key, listed = match.groups()
    values = parse_overrides([f"{key}:[{listed}]"])[key]
    return key, [None if value == "None" else value for value in values]


def _listed_envs(algo: str, path: Path | None) -> list[str]:
    algorithm_class(algo)  # refuses an unknown name, before its file is missed
    path = path or BUNDLED / f"{algo}.yml"
    if names := [str(name) for name in read_configs(path) if name != "default"]:
        return names
    raise ValueError(f"{path} has only a default entry. Name the envs with --envs.")


def _checked(algo: str, env_id: str, config: Config, env_kwargs: Config, source: str) -> Config:
    if env_kwargs:
        config = config | {"env_kwargs": (config.get("env_kwargs") or {}) | env_kwargs}
    where = f"{source}, {env_id}"
    config = check_config(config, algorithm_class(algo), where)
    if config.get("n_envs", 1) > min(_BLOCK, config["n_timesteps"]):
        raise ValueError(f"{where}: n_envs is too large. Give at most n_timesteps, and at most {_BLOCK}.")
    arguments = config.get("env_kwargs") or {}
    try:
        with make_env(config, env_id) as env:
            if not is_bundled(env_id) and not config.get("vec_env_wrapper"):  # a bundled task is batched
                check_takes_actions(algo, env_id, env.action_space)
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
