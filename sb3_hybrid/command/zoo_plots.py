"""
``all_plots`` and ``plot_from_file``, with the zoo's flags and its file between them.

The zoo's own round a success rate to 0 or 1, take HardGoal for Goal, count a continued run twice, show a missing
result as 0, and fail on a single seed or on envs with different budgets.
"""

import pickle
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pytablewriter
from huggingface_sb3 import EnvironmentName
from matplotlib import pyplot

from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import atomic_write
from sb3_hybrid.zoo.flags import plot_flags
from sb3_hybrid.zoo.registry import full_name

#: By env, then by ``ALGO-label``, the arrays of a curve
Results = dict[str, dict[str, dict[str, np.ndarray]]]
#: A run's mean score at each step count
Curve = dict[int, float]

_TABLE = "results_table"
_COMPLETE = 0.9  # of the longest run's steps


def all_plots(args: Namespace) -> None:
    """Average the evaluations of each algorithm on each env over its runs; draw them, and print the last."""
    labels = args.labels or list(map(str, args.exp_folders))
    if len(labels) != len(args.exp_folders):
        raise ValueError(f"There are {len(labels)} labels for {len(args.exp_folders)} folders. Give one for each.")
    results: Results = {env: {} for env in args.env}
    for env, rows in results.items():
        for algo in args.algos:
            for folder, label in zip(args.exp_folders, labels, strict=True):
                if curves := _curves(_runs(folder / algo.lower(), env), args):
                    rows[f"{algo.upper()}-{label}"] = _averaged(curves)
        if not rows:
            raise ValueError(f"No run of {', '.join(args.algos)} on {env} has evaluations. Check -a, -e and -f.")
        _draw(env, rows, args.no_million, args.key)
    content = _completed(results, args.median)
    pytablewriter.MarkdownTableWriter(table_name=_TABLE, **content[_TABLE]).write_table()
    if args.output is not None:
        with atomic_write(path := f"{args.output.removesuffix('.pkl')}.pkl") as file:
            pickle.dump(content, file)
        print(f"Wrote {path}")
    if not args.no_display:
        pyplot.show()


def plot_from_file(own: Namespace) -> None:
    """Print and draw a file from either ``all_plots``."""
    args = plot_flags().parse_args(own.zoo_flags)
    results, *others = map(_read, [args.input, *args.merge])
    for other in others:
        results = {env: rows | other.get(env, {}) for env, rows in results.items()}
    content = _completed(results)
    pytablewriter.MarkdownTableWriter(table_name=_TABLE, **content[_TABLE]).write_table()
    envs = _kept(list(results), args.keep_envs, args.skip_envs)
    keys = _kept(content[_TABLE]["headers"][1:], args.keep_keys, args.skip_keys)
    if args.labels and len(args.labels) != len(keys):
        raise ValueError(f"There are {len(args.labels)} labels for {', '.join(keys)}. Give one for each.")
    labels = dict(zip(keys, args.labels or keys, strict=True))
    drawn = {env: {label: content[env][key] for key, label in labels.items()} for env in envs}
    if args.rliable:
        _draw_with_rliable(drawn, args)
    with pyplot.rc_context({"font.size": args.fontsize, "legend.loc": args.legend_loc, "text.usetex": args.latex}):
        for env in () if args.skip_timesteps else envs:
            _draw(env, drawn[env], args.no_million, "Score")
        _draw_last(drawn, "Sensitivity plot", args, boxes=False)
        if args.output is not None:
            pyplot.savefig(args.output, format=args.format)
        if args.boxplot:
            _draw_last(drawn, "Sensitivity box plot", args, boxes=True)
        pyplot.show()


def _read(name: str) -> Results:
    content = pickle.loads(Path(f"{name.removesuffix('.pkl')}.pkl").read_bytes())
    return {env: rows for env, rows in content.items() if env != _TABLE}


def _kept(names: list[str], keep: list[str], skip: list[str]) -> list[str]:
    if not (kept := [name for name in names if name not in skip and name in (keep or names)]):
        raise ValueError(f"Nothing is left to draw of {', '.join(names)}. Check the --keep and --skip flags.")
    return kept


def _draw_last(results: Results, window: str, args: Namespace, boxes: bool) -> None:
    """The last evaluations, with a group for each env."""
    axes, labels = pyplot.figure(window, args.figsize, layout="tight").gca(), list(next(iter(results.values())))
    width = 0.8 / len(labels)
    for number, label in enumerate(labels):
        scores = [rows[label]["last_evals"] for rows in results.values()]
        places = np.arange(len(results)) - 0.4 + width * (number + 0.5)
        if boxes:
            style = {"patch_artist": True, "boxprops": {"facecolor": f"C{number}"}}
            axes.boxplot(scores, positions=places, widths=0.9 * width, label=label, **style)  # type: ignore[arg-type]
        else:
            errors = [each.std() / np.sqrt(len(each)) for each in scores]
            axes.bar(places, [each.mean() for each in scores], width, yerr=errors, label=label)
    axes.set_xticks(range(len(results)), list(results), parse_math=False)
    axes.set(title="Last evaluation", ylabel="Score")
    for text in axes.legend().get_texts():
        text.set_parse_math(False)


def _draw_with_rliable(results: Results, args: Namespace) -> None:
    """These charts need the zoo's table of reference scores, so its own script draws them."""
    flags = ["--rliable", "--skip-timesteps", f"--ci-size={args.ci_size}", *["-vs"] * args.versus, *["-iqm"] * args.iqm]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "results.pkl")).write_bytes(pickle.dumps(_completed(results)))
        script = [sys.executable, "-m", "rl_zoo3.plots.plot_from_file", f"--input={path}", *flags]
        if (outcome := subprocess.run(script, capture_output=True, text=True, check=False)).returncode:
            raise ChildProcessError(outcome.stderr.splitlines()[-1])


def _runs(folder: Path, env: str) -> list[Path]:
    """The evaluation files of an env's runs. As in the zoo, a part of its name will do, if it fits no other env."""
    by_env: dict[str, list[Path]] = {}
    for path in sorted(folder.glob(f"*/*/{run_files.ARGUMENTS}")):
        if (evaluations := path.parents[1] / run_files.EVALUATIONS).is_file():
            by_env.setdefault(path.parent.name, []).append(evaluations)
    name = EnvironmentName(full_name(env))
    if name in by_env or full_name(env) != env:
        return by_env.get(name, [])
    fitting = [each for each in by_env if name in each]
    fitting = [each for each in fitting if each.startswith(f"{name}-v")] or fitting
    if len(fitting) > 1:
        raise ValueError(f"{env} fits several envs in {folder}: {', '.join(fitting)}. Name one of them.")
    return by_env[fitting[0]] if fitting else []


def _curves(paths: list[Path], args: Namespace) -> list[Curve]:
    curves: dict[Path, Curve] = {}
    for path in paths:
        with np.load(path) as arrays:
            if args.key not in arrays or arrays[args.key].ndim != 2:
                keys = [key for key in arrays if arrays[key].ndim == 2]
                raise ValueError(f"{path} has no scores under {args.key!r}. Give -k one of: {', '.join(keys)}.")
            points = zip(arrays["timesteps"].tolist(), arrays[args.key].mean(1).tolist(), strict=True)
            if curve := {step: score for step, score in points if step <= args.max_timesteps}:
                curves[path.parent] = curve
    least = args.min_timesteps or _COMPLETE * max(map(max, curves.values()), default=0)
    kept = []
    for run, curve in curves.items():
        if any(curve.items() < other.items() for other in curves.values()):
            print(f"Leaving out {run}, which another run continues", file=sys.stderr)
        elif max(curve) < least:
            print(f"Leaving out {run}, which ends at step {max(curve)}. To keep it, lower -min", file=sys.stderr)
        else:
            kept.append(dict(sorted(curve.items())))
    return kept


def _averaged(curves: list[Curve]) -> dict[str, np.ndarray]:
    """The arrays that the zoo's ``all_plots`` stores, at the step counts of the shortest run."""
    timesteps = np.array(list(min(curves, key=max)))
    scores = np.column_stack([np.interp(timesteps, list(curve), list(curve.values())) for curve in curves])
    errors = scores.std(1) / np.sqrt(len(curves))
    return {
        "timesteps": timesteps,
        "mean": scores.mean(1),
        "std_error": errors,
        "last_evals": scores[-1],
        "std_error_last_eval": errors[-1],
        "mean_per_eval": scores,
    }


def _completed(results: Results, median: bool = False) -> dict[str, Any]:
    """What ``plot_from_file`` needs: every row for every env, arrays of one shape, and a table."""
    keys = list({key: None for rows in results.values() for key in rows})
    n_points = max(len(row["mean"]) for rows in results.values() for row in rows.values())
    missing = _averaged([{0: np.nan}])
    content: dict[str, Any] = {}
    table = []
    for env, rows in results.items():
        content[env] = {key: rows.get(key, missing) for key in keys}
        for row in content[env].values():
            row["last_evals"] = np.atleast_1d(row["last_evals"])
            scores = row["mean_per_eval"]  # it is stacked over the envs, whose budgets may differ
            row["mean_per_eval"] = scores[np.linspace(0, len(scores) - 1, n_points).round().astype(int)]
        table.append([env, *(_cell(row["last_evals"], median) for row in content[env].values())])
    return content | {_TABLE: {"headers": ["Environments", *keys], "value_matrix": table}}


def _cell(scores: np.ndarray, median: bool) -> str:
    if np.isnan(scores).all():
        return ""
    if median or len(scores) == 1:
        return f"{np.median(scores):.4g} (n={len(scores)})"
    return f"{scores.mean():.4g} +/- {scores.std() / np.sqrt(len(scores)):.2g} (n={len(scores)})"


def _draw(env: str, rows: dict[str, dict[str, np.ndarray]], no_million: bool, score: str) -> None:
    axes = pyplot.figure(f"Results {env}").gca()
    for key, row in rows.items():
        steps = row["timesteps"] / (1 if no_million else 1e6)
        axes.plot(steps, row["mean"], label=key)
        axes.fill_between(steps, row["mean"] - row["std_error"], row["mean"] + row["std_error"], alpha=0.3)
    axes.set(title=env, xlabel="Timesteps" if no_million else "Timesteps (millions)", ylabel=score)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
