"""The figure of one or several training runs."""

import math
import os
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sb3_hybrid.evaluation.episodes.statistics import metric_key, wilson_interval
from sb3_hybrid.evaluation.plots.curves import Curve, Run, mean_curve
from sb3_hybrid.evaluation.plots.figures import COLORS, GREY, add_legend, new_figure, save_figure, style, timestep_axis
from sb3_hybrid.evaluation.records.training_log import TrainingRecord, moving_average
from sb3_hybrid.files.run_files import TRAINING_LOG
from sb3_hybrid.files.writing import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PANELS_IN_A_ROW = 4
_MAX_CHOICE_PANELS = 4

# For each panel, the keys that algorithms log it under. The first that a run has is drawn.
_LOSSES = {
    "Actor loss": ("train/actor_loss", "train/policy_gradient_loss", "train/policy_loss", "train/policy_objective"),
    "Critic loss": ("train/critic_loss", "train/value_loss", "train/loss"),
}

Panel = tuple[str, Callable[["Axes"], None]]


def plot_training(
    runs: PathLike | Sequence[PathLike], output: PathLike | None = None, *, labels: Sequence[str] | None = None
) -> "Figure":
    """
    Draw what :class:`TrainingRecorder` recorded, and return the matplotlib figure.

    :param runs: A ``training.json`` or its folder, or several to compare.
    :param output: The image to write, if any. Its suffix gives the format.
    :param labels: A name for each run. By default, the names of their folders. Runs with the same label, such as
        the seeds of one algorithm, are averaged, and a band shows their range.
    """
    paths = [Path(run) for run in ([runs] if isinstance(runs, (str, os.PathLike)) else runs)]
    paths = [path / TRAINING_LOG if path.is_dir() else path for path in paths]
    if not paths:
        raise ValueError(f"There is nothing to plot: pass at least one {TRAINING_LOG}, or its folder.")
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(
                f"There is no {path}. Pass the folder of a TrainingRecorder, or its {TRAINING_LOG}."
            )
    if isinstance(labels, str):
        labels = [labels]
    if labels is not None and len(labels) != len(paths):
        raise ValueError(f"Got {len(labels)} labels for {len(paths)} runs: pass one for each.")
    figure = draw([TrainingRecord.load(path) for path in paths], labels or _names(paths))
    if output is not None:
        save_figure(figure, Path(output))
    return figure


def draw(records: Sequence[TrainingRecord], labels: Sequence[str]) -> "Figure":
    """Lay out the panels that the records have data for: results above, diagnostics below."""
    members: dict[str, list[Run]] = {}
    for record, label in zip(records, labels, strict=True):
        members.setdefault(label, []).append(Run(record))
    groups = [
        _Group(label, runs, COLORS[index % len(COLORS)], alone=len(records) == 1)
        for index, (label, runs) in enumerate(members.items())
    ]
    results, details = _in_rows(_result_panels(groups)), _in_rows(_detail_panels(groups))
    heights = [3.8] * len(results) + [2.5] * len(details)
    figure = new_figure(12, sum(heights) + 0.4)
    figure.get_layout_engine().set(w_pad=0.1, h_pad=0.07)  # type: ignore[union-attr,call-arg]
    if len(records) == 1:
        heading = f"{labels[0]}: {len(records[0].timesteps):,} training episodes"
        figure.suptitle(heading, x=0.009, ha="left", fontsize=13, fontweight="bold", parse_math=False)
    elif len(groups) < len(records):
        heading = "Runs with one label are averaged, and the band is their range"
        figure.suptitle(heading, x=0.009, ha="left", fontsize=9, color=GREY)
    end = max(run.end() for group in groups for run in group.runs)
    strips = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).flat
    for strip, panels in zip(strips, results + details, strict=True):
        for axes, (title, fill) in zip(strip.subplots(1, len(panels), squeeze=False).flat, panels, strict=True):
            fill(axes)
            style(axes, title, "timesteps")
            timestep_axis(axes, end)
            if axes.get_legend() is None:
                add_legend(axes, loc="best")
    return figure


@dataclass(frozen=True)
class _Group:
    """The runs that share a label. ``alone`` says that the figure has only one run."""

    label: str
    runs: list[Run]
    color: str
    alone: bool

    @property
    def accent(self) -> str:
        return COLORS[5] if self.alone else self.color

    def curves(self, of: Callable[[Run], Curve | None]) -> list[Curve]:
        return [curve for run in self.runs if (curve := of(run)) is not None and len(curve.timesteps)]


def _result_panels(groups: list[_Group]) -> list[Panel]:
    runs = [run for group in groups for run in group.runs]
    panels: list[Panel] = [("Return", partial(_draw_returns, groups))]
    if any(run.success() is not None or run.logged("eval/success_rate") for run in runs):
        panels.insert(0, ("Success rate", partial(_draw_success, groups)))
    names = {f"eval/{metric_key(name)}": name for run in runs for name in run.record.episode_metrics}
    for key in (key for run in runs for key in run.record.metrics if key.startswith("eval/metrics/")):
        names.setdefault(key, key.removeprefix("eval/metrics/"))
    for key, name in names.items():
        panels.append((name, partial(_draw_result, groups, partial(Run.metric, name=name), key)))
    return panels


def _detail_panels(groups: list[_Group]) -> list[Panel]:
    runs = [run for group in groups for run in group.runs]
    panels: list[Panel] = [
        (title, partial(_draw_loss, groups, keys))
        for title, keys in _LOSSES.items()
        if any(run.logged(key) for run in runs for key in keys)
    ]
    if any(run.rate_keys() for run in runs):
        panels.append(("Learning rate", partial(_draw_learning_rates, groups)))
    choices = [(group, path) for group in groups for path in group.runs[0].choices()][:_MAX_CHOICE_PANELS]
    for group, path in choices:
        run = group.runs[0]
        which = [] if group.alone else [group.label + (" (first run)" if len(group.runs) > 1 else "")]
        which += [path] if len(run.choices()) > 1 else []
        title = f"Options chosen: {', '.join(which)}" if which else "Options chosen"
        panels.append((textwrap.fill(title, 30), partial(_draw_choice, run, path)))
    return panels


def _in_rows(panels: list[Panel]) -> list[list[Panel]]:
    """Rows that are as even as they can be."""
    per_row = math.ceil(len(panels) / math.ceil(len(panels) / _MAX_PANELS_IN_A_ROW)) if panels else 1
    return [panels[start : start + per_row] for start in range(0, len(panels), per_row)]


def _draw_result(groups: list[_Group], of: Callable[[Run], Curve | None], eval_key: str, axes: "Axes") -> None:
    """A moving average over training episodes as a line, and evaluations as dots."""
    for group in groups:
        if training := group.curves(of):
            steps, mean, low, high = mean_curve(training)
            label = f"training, mean of {group.runs[0].window:,} episodes" if group.alone else group.label
            axes.plot(steps, mean, color=group.color, label=label)
            if len(training) > 1:
                axes.fill_between(steps, low, high, color=group.color, alpha=0.2, linewidth=0)
        if evaluations := group.curves(lambda run: run.logged(eval_key)):
            steps, mean, _, _ = mean_curve(evaluations)
            label = "evaluation" if group.alone else "_nolegend_" if training else group.label
            axes.plot(
                steps, mean, "o", color=group.accent, markersize=4 if len(steps) < 60 else 2, label=label, zorder=3
            )
        if not training and not evaluations and not group.alone:
            axes.plot([], [], color=group.color, label=group.label)


def _draw_success(groups: list[_Group], axes: "Axes") -> None:
    _draw_result(groups, Run.success, "eval/success_rate", axes)
    for group in groups:
        run = group.runs[0]
        if len(group.runs) == 1 and (curve := run.success()) is not None:
            low, high = wilson_interval(curve.values, run.episodes_averaged)
            axes.fill_between(curve.timesteps, low, high, color=group.color, alpha=0.2, linewidth=0)
        lows, highs = run.logged("eval/success_rate_low"), run.logged("eval/success_rate_high")
        if len(group.runs) == 1 and lows and highs:
            axes.vlines(*lows, highs.values, color=group.accent, alpha=0.4, linewidth=1.2)
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter("{x:.0%}")
    if all(len(group.runs) == 1 for group in groups):
        axes.set_title("with 95% intervals", loc="right", fontsize=9, color=GREY)


def _draw_returns(groups: list[_Group], axes: "Axes") -> None:
    _draw_result(groups, Run.returns, "eval/mean_reward", axes)
    if groups[0].alone:
        axes.plot(*groups[0].runs[0].best_returns(), color=GREY, linestyle=":", linewidth=1, label="best mean so far")


def _draw_loss(groups: list[_Group], keys: Sequence[str], axes: "Axes") -> None:
    drawn = []
    for group in groups:
        for key in [key for key in keys if any(run.logged(key) for run in group.runs)][:1]:
            steps, values, _, _ = mean_curve(group.curves(partial(Run.logged, key=key)))
            if key.endswith("objective"):  # TRPO maximises it
                values = -values
            axes.plot(steps, values, color=group.color, alpha=0.25, linewidth=0.8)
            axes.plot(steps, moving_average(values, max(1, len(values) // 40)), color=group.color, linewidth=1.3)
            drawn.append(values[np.isfinite(values)])
    values = np.concatenate(drawn)
    if values.size and values.min() > 0 and values.max() > 50 * values.min():
        axes.set_yscale("log")


def _draw_learning_rates(groups: list[_Group], axes: "Axes") -> None:
    for group in groups:
        keys = group.runs[0].rate_keys()
        for position, key in enumerate(keys):
            name = key.removeprefix("train/").removesuffix("learning_rate").strip("_") or "actor"
            color = COLORS[position % len(COLORS)] if group.alone else group.color
            label = name if len(keys) > 1 and group is groups[0] else None
            steps, rates, _, _ = mean_curve(group.curves(partial(Run.logged, key=key)))
            axes.plot(steps, rates, color=color, linestyle="--" if position else "-", label=label)
    axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    axes.yaxis.set_major_formatter("{x:.3g}")


def _draw_choice(run: Run, path: str, axes: "Axes") -> None:
    series = run.choices()[path]
    steps = np.unique(np.concatenate([at for at, _ in series.values()]))
    most_used = sorted(series, key=lambda option: -series[option][1].sum())[: len(COLORS)]
    options = sorted(most_used, key=lambda option: (len(option), option))
    # An option is missing from a sample when it was not among the most used.
    shares = np.zeros((len(options), len(steps)))
    for row, option in zip(shares, options, strict=True):
        row[np.searchsorted(steps, series[option][0])] = series[option][1]
    shares = np.array([moving_average(row, max(1, len(steps) // 100)) for row in shares])
    rest = 1 - shares.sum(axis=0)
    axes.stackplot(steps, shares, labels=options, colors=COLORS, alpha=0.85, linewidth=0)
    if rest.max() > 0.005:
        axes.fill_between(steps, 1 - rest, 1, color="#DDDDDD", linewidth=0, label="other")
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter("{x:.0%}")
    add_legend(axes, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, handlelength=0.8, reverse=True)


def _names(paths: list[Path]) -> list[str]:
    """The shortest endings of the runs' paths that tell them apart."""
    parts = [
        (path.resolve().parent if path.name == TRAINING_LOG else path.resolve().with_suffix("")).parts for path in paths
    ]
    depth = 1
    while len({each[-depth:] for each in parts}) < len(set(parts)):
        depth += 1
    return ["/".join(each[-depth:]) for each in parts]
