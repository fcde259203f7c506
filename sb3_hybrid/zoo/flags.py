"""The flags of rl_zoo3's ``train``, ``enjoy`` and ``plot_from_file``. The zoo has no parsers that can be imported."""

import argparse
from typing import Any, NoReturn

from sb3_hybrid.zoo.config import parse_zoo_pairs
from sb3_hybrid.zoo.registry import register_algorithms


class _Pairs(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, parse_zoo_pairs(values))


class Flags(argparse.ArgumentParser):
    def __init__(self, command: str):
        super().__init__(f"sb3-hybrid {command}")

    def add(self, names: str, default: Any, summary: str, **options: Any) -> None:
        """The default shows what the flag takes: False for nothing, a list for words, and a type for no default."""
        if default is False:
            options["action"] = "store_true"
        elif default is dict:
            options |= {"nargs": "+", "action": _Pairs, "metavar": "KEY:VALUE"}
        elif isinstance(default, list):
            options = {"nargs": "+", "default": default} | options
        else:
            options |= {"type": default} if isinstance(default, type) else {"type": type(default), "default": default}
        self.add_argument(*names.split(), help=summary, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See: {self.prog} --zoo-help")


def _for_a_run(command: str) -> Flags:
    flags = Flags(command)
    flags.add("--algo", "hybrid_ppo", "the algorithm", choices=list(register_algorithms()))
    flags.add("--env", "CartPole-v1", "an id, or a class or function: my_env.py:MyEnv")
    flags.add("--env-kwargs", dict, "arguments of the env")
    flags.add("--gym-packages", [], "modules that register envs")
    flags.add("--device", "auto", "where the networks run")
    flags.add("--verbose", 1, "0 prints less")
    flags.add("-P --progress", False, "show a progress bar")
    return flags


def train_flags() -> Flags:
    flags = _for_a_run("train")
    add = flags.add
    add("-conf --conf-file", str, "a config of your own: YAML, or a Python file or module")
    add("-params --hyperparams", dict, "changes to the config")
    add("-n --n-timesteps", -1, "the budget, in place of the config's")
    add("-i --trained-agent", "", "a model's .zip, to train further in a new run")
    add("--truncate-last-trajectory", True, "with HER, end the last episode of a loaded buffer")
    add("--seed", -1, "by default, a random one")
    add("--vec-env", "dummy", "subproc gives each env a process", choices=["dummy", "subproc"])
    add("-f --log-folder", "logs", "where run folders go")
    add("-uuid --uuid", False, "give the run's folder a unique name")
    add("-tb --tensorboard-log", "", "where TensorBoard's files go")
    add("--log-interval", -1, "in place of the algorithm's; below -1, nothing is logged")
    add("--save-freq", -1, "the steps between checkpoints")
    add("--save-replay-buffer", False, "keep the replay buffer")
    add("--eval-freq", 25_000, "the steps between evaluations; -1 for none")
    add("--eval-episodes", 100, "the episodes of an evaluation")
    add("--n-eval-envs", 0, "the envs that play them; by default, as many as are cheap")
    add("--eval-env-kwargs", dict, "their arguments, if not those of training")
    add("-optimize --optimize-hyperparameters", False, "tune with Optuna")
    add("--n-trials", 500, "the trials of this process")
    add("--max-total-trials", int, "the trials of all processes together")
    add("--n-jobs", 1, "the trials that run at once")
    add("--sampler", "tpe", "how trials are chosen", choices=["random", "tpe", "auto"])
    add("--pruner", "median", "how poor trials are ended early", choices=["halving", "median", "none"])
    add("--n-startup-trials", 10, "the random trials at the start")
    add("--n-evaluations", int, "the evaluations of a trial")
    add("--storage", str, "the study's database")
    add("--study-name", str, "its name there")
    add("--trial-id", int, "train with the settings of this trial")
    add("--optimization-log-path", str, "where each trial's evaluations and best model go")
    add("--no-optim-plots", False, "do not plot the study")
    add("--track", False, "log to Weights & Biases")
    add("--wandb-project-name", "sb3", "the project there")
    add("--wandb-entity", str, "its owner")
    add("--wandb-group", str, "the run's group")
    add("-tags --wandb-tags", [], "the run's tags")
    return flags


def enjoy_flags(command: str) -> Flags:
    flags = _for_a_run(command)
    add = flags.add
    add("-f --folder", "logs", "where the run folders are")
    add("--exp-id", 0, "which run: 0 is the latest, and -1 means that runs have no numbers")
    add("--load-best", False, "the best model, in place of the last")
    add("--load-checkpoint", int, "the checkpoint at this step")
    add("--load-last-checkpoint", False, "the latest checkpoint")
    add("-n --n-timesteps", 1000, "how long to play")
    add("--n-envs", 1, "how many envs play at once")
    add("--seed", 0, "picks the episodes")
    add("--no-render", False, "print the scores only")
    add("--stochastic", False, "sample actions, which is the default for Atari and MiniGrid")
    add("--deterministic", False, "take the best action there too")
    add("--reward-log", "", "a folder for Monitor's files")
    add("--norm-reward", False, "no effect: rewards are the env's own")
    add("--custom-objects", False, "no effect")
    return flags


def plot_flags() -> Flags:
    flags = Flags("plot_from_file")
    add = flags.add
    add("-i --input", str, "what all_plots -o wrote", required=True)
    add("--merge", [], "more such files")
    add("-skip --skip-envs", [], "envs to leave out")
    add("--keep-envs", [], "the only envs to draw")
    add("--skip-keys", [], "rows to leave out")
    add("--keep-keys", [], "the only rows to draw")
    add("-l --labels", [], "a name for each row")
    add("--skip-timesteps", False, "draw no learning curves")
    add("--no-million", False, "do not count timesteps in millions")
    add("-b --boxplot", False, "draw a box plot too")
    add("-o --output", str, "a file for the chart of the last evaluations")
    add("--format", "svg", "its format")
    add("--figsize", [6.4, 4.8], "its width and height in inches", nargs=2, type=float)
    add("--fontsize", 14, "in points")
    add("-loc --legend-loc", "best", "where legends go")
    add("-latex --latex", False, "set text with LaTeX")
    add("-r --rliable", False, "have the zoo draw rliable's charts")
    add("-vs --versus", False, "among them, the probability of improvement")
    add("-iqm --iqm", False, "among them, the interquartile mean over time")
    add("-ci --ci-size", 0.95, "their confidence level")
    return flags
