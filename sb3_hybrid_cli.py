"""
The arguments of the ``sb3-hybrid`` command.

This module sits outside the package, whose import loads PyTorch, so that ``--help`` answers at once.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NoReturn

_TRAIN = """\
Train with rl_zoo3, and keep the most successful model. Every flag of the zoo works, such as:

  --env ENV                 an id such as sb3_hybrid/Platform-v0, or a class or function: my_env.py:MyEnv
  --algo NAME               hybrid_ppo (default), hybrid_sac, hybrid_td3, hybrid_ddpg, pdqn, or one of the zoo's
  --conf-file FILE          your own config, in place of the bundled one or the preset
  --gym-packages MODULE...  modules that register your envs
  -n STEPS                  the number of timesteps, in place of the config's
  -params KEY:VALUE...      other changes to the config
  -f FOLDER                 where run folders go (default: logs)
  -i MODEL.zip              train a model further, in a new run
  -optimize                 tune with Optuna
"""
_ENJOY = """\
Watch a trained model. Every flag of the zoo works, such as:

  --env ENV                 the env, as it was named for train
  --algo NAME               the algorithm that was trained (default: hybrid_ppo)
  -f FOLDER                 where the run folders are (default: logs)
  --exp-id N                which run (default: the latest)
  --load-best               the most successful model, in place of the last
  --no-render               print the scores only
  -n STEPS                  how long to play (default: 1000)
"""
_RECORD_VIDEO = """\
Record a trained model as an MP4 file. It takes the flags of enjoy, and:

  -o FOLDER                 where the video goes (default: videos, in the run's folder)
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"sb3-hybrid: error: {message}. See: {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args, unknown = parser.parse_known_args(argv)
    if "zoo_help" in args:
        args.zoo_flags = ["--help"] if args.zoo_help else unknown
    elif unknown:
        _Parser(f"{parser.prog} {args.command}").error(f"{args.command} does not take {' '.join(unknown)}")
    try:
        from sb3_hybrid import command

        return command.run(args)
    except KeyboardInterrupt:
        print("sb3-hybrid: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if args.traceback:
            raise
        print(f"sb3-hybrid: error: {_one_line(error)}", file=sys.stderr)
        return 1


def _one_line(error: Exception) -> str:
    message = " ".join(str(error).split())
    if message and isinstance(error, ValueError | OSError | ImportError):
        return message
    return f"{type(error).__name__}: {message} (--traceback shows where)"


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sb3-hybrid", description="Train, score and share hybrid-action models.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {_version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, description: str | None = None) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=summary,
            description=description or f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_argument("--traceback", action="store_true", help="on an error, show where it happened")
        return command

    _train(add("train", "train, resume or tune a model", _TRAIN))
    _zoo_script(add("enjoy", "watch a trained model", _ENJOY))
    _zoo_script(add("record_video", "record a trained model", _RECORD_VIDEO))
    _check(add("check", "play random episodes, and name what would hurt training"))
    _evaluate(add("evaluate", "score a run's model on fresh episodes"))
    _trace(add("trace", "write one episode of a run's model as a table and a figure"))
    _plot(add("plot", "draw the training curves of runs"))
    _all_plots(add("all_plots", "average the evaluations of runs, as the zoo's script of this name does"))
    _zoo_script(add("plot_from_file", "draw what all_plots -o wrote, with the zoo's flags"), threads=False)
    _push(add("push", "upload a run's model to the Hugging Face Hub"))
    _pull(add("pull", "make a run folder from a repository on the Hub, without running any of its code"))
    _export(add("export", "write a run's policy as ONNX"))
    _benchmark(add("benchmark", "train and score tasks x algorithms x seeds"))
    return parser


def _zoo_script(command: argparse.ArgumentParser, threads: bool = True) -> None:
    command.add_argument("--zoo-help", action="store_true", help="list all the flags of the zoo")
    if threads:
        command.add_argument("--num-threads", type=int, metavar="N", help="default: 1; -1 for all cores")


def _train(command: argparse.ArgumentParser) -> None:
    _zoo_script(command)
    _metrics(command)
    command.add_argument(
        "--n-workers",
        type=lambda text: text if text == "auto" else _whole(1)(text),
        metavar="N",
        help="how many processes step the envs, or auto (default: the config's n_workers, else 1)",
    )
    either = command.add_mutually_exclusive_group().add_argument
    either("--resume", type=Path, metavar="RUN", help="finish a run where it stopped, in its own folder")
    either(
        "--objective",
        metavar="NAME",
        help="what -optimize tunes for: success (default), return, an info KEY to minimise, or max:KEY",
    )


def _check(command: argparse.ArgumentParser) -> None:
    command.add_argument("env", metavar="ENV", help="an id, MODULE:CALLABLE or FILE.py:CALLABLE")
    _env_kwargs(command, "arguments of the env")
    _gym_packages(command)


def _model(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "run",
        type=Path,
        metavar="RUN",
        help="a run folder, for its best model (else its last), or one .zip in it",
    )
    _gym_packages(command)


def _gym_packages(command: argparse.ArgumentParser) -> None:
    command.add_argument("--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules that register envs")


def _env_kwargs(command: argparse.ArgumentParser, summary: str = "changes to the run's env arguments") -> None:
    command.add_argument("--env-kwargs", nargs="+", default=[], metavar="KEY:VALUE", help=summary)


def _metrics(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--metrics",
        nargs="+",
        default=[],
        metavar="KEY[:HOW]",
        help="info keys to report for each episode; HOW is sum (default), mean, max or last",
    )


def _evaluate(command: argparse.ArgumentParser) -> None:
    _model(command)
    command.add_argument("--episodes", type=_whole(1), default=100, metavar="N", help="default: %(default)s")
    command.add_argument("--seed", type=_whole(0), metavar="N", help="play the same episodes every time")
    command.add_argument("--stochastic", action="store_true", help="sample actions, in place of the best one")
    command.add_argument("--json", action="store_true", help="print the result as JSON")
    _metrics(command)
    _env_kwargs(command)


def _trace(command: argparse.ArgumentParser) -> None:
    _model(command)
    command.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: RUN/trace.csv; the figure goes beside it, as .png"
    )
    command.add_argument("--seed", type=_whole(0), metavar="N", help="play the same episode every time")
    command.add_argument("--stochastic", action="store_true", help="sample actions, in place of the best one")
    _env_kwargs(command)


def _plot(command: argparse.ArgumentParser) -> None:
    command.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="run folders, or one benchmark's folder")
    command.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: RUN/training.png, or comparison.png for several"
    )
    command.add_argument("--labels", nargs="+", metavar="LABEL", help="one for each run; those alike are averaged")
    command.add_argument(
        "--metrics",
        "--curve",
        nargs="+",
        default=[],
        metavar="NAME",
        help="what to draw: success, return or a metric. A run's figure has all of them, and a benchmark's has one",
    )


def _all_plots(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-a", "--algos", nargs="+", default=["hybrid_ppo"], metavar="NAME", help="default: hybrid_ppo")
    add("-e", "--env", nargs="+", required=True, help="ids, or short names such as Goal")
    add("-f", "--exp-folders", nargs="+", type=Path, default=[Path("logs")], metavar="FOLDER", help="default: logs")
    add("-l", "--labels", nargs="+", metavar="LABEL", help="one for each folder")
    add("-k", "--key", default="results", help="results (the return; default), successes or ep_lengths")
    add("-max", "--max-timesteps", type=_whole(1), default=sys.maxsize, metavar="N", help="ignore later evaluations")
    add(
        "-min",
        "--min-timesteps",
        type=_whole(1),
        metavar="N",
        help="ignore shorter runs (default: 90%% of the longest)",
    )
    add("-o", "--output", metavar="NAME", help="write NAME.pkl, for plot_from_file")
    add("-median", "--median", action="store_true", help="print medians, in place of means")
    add("-print", "--print-n-trials", action="store_true", help="no effect: the table always counts the runs")
    add("--no-million", action="store_true", help="do not count timesteps in millions")
    add("--no-display", action="store_true", help="open no window")


def _push(command: argparse.ArgumentParser) -> None:
    _model(command)
    command.add_argument("repo_id", metavar="USER/NAME", help="the repository")
    visibility = command.add_mutually_exclusive_group().add_argument
    visibility("--private", action="store_const", const=True, help="create the repository as private")
    visibility("--public", action="store_const", const=False, dest="private", help="default: as its owner prefers")
    command.add_argument("--overwrite", action="store_true", help="replace a repository that holds something else")
    _metrics(command)
    command.add_argument(
        "--episodes", type=_whole(1), default=100, metavar="N", help="for the model card (default: %(default)s)"
    )
    command.add_argument("--save-to", type=Path, metavar="FOLDER", help="build the repository here, and upload nothing")


def _pull(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("repo_id", metavar="USER/NAME", help="the repository, or a folder that holds one")
    add("-f", "--folder", type=Path, default=Path("logs"), help="where run folders go (default: %(default)s)")
    add("--revision", help="a branch, tag or commit (default: the latest)")
    add("--env", help="the env, if the repository names none that is registered here")
    add("-conf", "--conf-file", metavar="FILE", help="a config of your own, for wrappers that are not sb3_hybrid's")
    _gym_packages(command)


def _export(command: argparse.ArgumentParser) -> None:
    _model(command)
    command.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: the model's .zip, as .onnx")
    command.add_argument("--float32", action="store_true", help="use no float64, for runtimes that lack it")
    command.add_argument("--probabilities", action="store_true", help="also output the probabilities of each choice")


def _benchmark(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", type=Path, default=Path("runs"), metavar="FOLDER", help="default: %(default)s")
    add("--algos", nargs="+", default=["hybrid_ppo"], metavar="NAME", help="default: hybrid_ppo")
    add("--envs", nargs="+", metavar="ID", help="ids, FILE.py:CLASS, or names such as Goal (default: the configs')")
    add("--seeds", nargs="+", type=_whole(0), default=[0, 1, 2, 3, 4], metavar="N", help="default: 0 1 2 3 4")
    add("--conf-dir", type=Path, metavar="FOLDER", help="holds a NAME.yml for each algorithm (default: the bundled)")
    add("-n", "--n-timesteps", type=_whole(1), metavar="N", help="the budget, in place of the configs'")
    add("-params", "--hyperparams", nargs="+", default=[], metavar="KEY:VALUE", help="changes to the configs, as YAML")
    add("--n-evaluations", type=_whole(0), default=20, metavar="N", help="checkpoints a run (default: %(default)s)")
    add("--eval-episodes", type=_whole(1), default=300, metavar="N", help="to judge each (default: %(default)s)")
    add("--test-episodes", type=_whole(1), default=1000, metavar="N", help="to score the best (default: %(default)s)")
    add("--stochastic", action="store_true", help="judge and score with sampled actions, in place of the best one")
    add("--final", action="store_true", help="score the final weights, in place of the best checkpoint")
    add("--rules", nargs="+", default=[], metavar="RULE", help="rows that need no training: MODULE:FUNCTION, or random")
    add(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("LABEL", "KEY:VALUE"),
        help="one more row for each algorithm, with these changes to its config; may be repeated",
    )
    _env_kwargs(command, "arguments of the env, as YAML")
    add("--sweep", metavar="KEY=A,B,C", help="repeat everything for each value of an env argument")
    add("--train-at", metavar="VALUE", help="with --sweep, train at this value only, and test that model at each")
    _metrics(command)
    add("--curve", metavar="NAME", help="what to draw: success, return or a metric (default: success, else return)")
    add("--reference", metavar="LABEL", help="the row to take differences from (default: the first rule, else row)")
    add("--keep-models", action="store_true", help="keep each scored model as a run folder")
    add("--device", default="cpu", help="default: %(default)s")
    _gym_packages(command)
    where = command.add_mutually_exclusive_group().add_argument
    where("--n-jobs", type=_whole(1), metavar="N", help="local processes (default: one a core)")
    where("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    where("--report-only", action="store_true", help="train nothing, and rewrite the table and the figure")


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            if float(text).is_integer() and float(text) >= least:
                return int(text) if text.isdigit() else int(float(text))
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"give a whole number of at least {least}, not {text!r}")

    return parse


def _version() -> str:
    try:
        return metadata.version("sb3-hybrid")
    except metadata.PackageNotFoundError:
        return "(not installed)"
