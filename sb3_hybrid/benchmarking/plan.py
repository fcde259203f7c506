"""Which runs a benchmark is made of, and their seeds."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from sb3_hybrid.zoo.config import BUNDLED, Config, pick_config, read_configs
from sb3_hybrid.zoo.registry import algorithm_class, import_packages, resolve_env_id
from sb3_hybrid.zoo.settings import check_config

# A VecEnv seeds env i with seed + i, so each use of seeds gets a block of its own
_BLOCK = 10_000
_N_SEEDS = 50_000


@dataclass(frozen=True)
class Protocol:
    """
    How a run is judged.

    :param n_evaluations: The number of checkpoints, evenly spread over the budget.
    :param eval_episodes: The validation episodes that each checkpoint plays.
    :param test_episodes: The fresh episodes that the best checkpoint plays.
    :param stochastic: Sample actions in those episodes, in place of taking the likeliest.
    """

    n_evaluations: int
    eval_episodes: int
    test_episodes: int
    stochastic: bool = False


@dataclass(frozen=True)
class Run:
    """Everything a worker needs to train and score one model. It refers to no file."""

    algo: str
    env_id: str
    seed: int
    config: Config
    protocol: Protocol
    gym_packages: tuple[str, ...] = ()
    device: str = "cpu"

    @property
    def setup(self) -> str:
        """Eight hex digits, shared by the runs that differ only in their seed."""
        # Options that are off stay out, so that adding one never orphans stored results
        protocol = {key: value for key, value in asdict(self.protocol).items() if value}
        content = json.dumps([self.algo, self.env_id, self.config, protocol], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:8]

    @property
    def seeds(self) -> dict[str, int]:
        """The first env seed of each phase. Test seeds lie above all others, in a range for each setup."""
        training = 2 * _BLOCK * self.seed
        test = 2 * _BLOCK * _N_SEEDS * (1 + int(self.setup, 16)) + _BLOCK * self.seed
        return {"training": training, "validation": training + _BLOCK, "test": test}

    def __str__(self) -> str:
        return f"{self.algo} on {self.env_id}, seed {self.seed}"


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
) -> list[Run]:
    """
    Check every config, and list the runs seed by seed, so that an unfinished benchmark covers all its tasks.

    :param envs: By default, all that each algorithm's config has an entry for.
    :param conf_dir: The folder with an ``<algo>.yml`` for each algorithm. By default, the bundled one.
    :param overrides: Settings that replace those of every config.
    """
    if max(seeds) >= _N_SEEDS:
        raise ValueError(f"The seed {max(seeds)} is too large. Choose seeds below {_N_SEEDS}.")
    import_packages(gym_packages)
    configs = {}
    for algo in algos:
        algorithm = algorithm_class(algo)
        path = (conf_dir or BUNDLED) / f"{algo}.yml"
        entries = read_configs(path)
        names = envs or [str(name) for name in entries if name != "default"]
        if not names:
            raise ValueError(f"{path} has only a default entry. Name the envs with --envs.")
        for env_id in map(resolve_env_id, names):
            where = f"{path}, {env_id}"
            config = check_config(pick_config(entries, env_id, path) | (overrides or {}), algorithm, where)
            if config.get("n_envs", 1) > min(_BLOCK, config["n_timesteps"]):
                raise ValueError(f"{where}: n_envs is too large. Give at most n_timesteps, and at most {_BLOCK}.")
            configs[algo, env_id] = config
    return [
        Run(algo, env_id, seed, config, protocol, tuple(gym_packages), device)
        for seed in dict.fromkeys(seeds)
        for (algo, env_id), config in configs.items()
    ]
