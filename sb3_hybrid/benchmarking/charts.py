"""The figures of a benchmark: learning curves, and test scores against a swept argument."""

import math
import textwrap
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_hybrid.benchmarking.intervals import seed_radius
from sb3_hybrid.benchmarking.summary import SUCCESS, Measure, Row, as_text, chosen_measure
from sb3_hybrid.evaluation.plots.figures import COLORS, GREY, add_legend, new_figure, style, timestep_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_COLUMNS = 4
_Styles = dict[str, dict[str, Any]]


def draw_curves(rows: Sequence[Row], curve: str | None = None) -> "Figure":
    """A panel for each task and swept value. A model is its validation curve, and a rule a level line."""
    panels: dict[str, list[Row]] = {}
    for row in rows:
        swept = [f"{key} = {as_text(value)}" for key, value in row.swept.items()]
        panels.setdefault(", ".join([row.task, *swept]), []).append(row)
    return _draw(panels, curve, _draw_learning, "Mean over seeds, with 95% interval")


def draw_sweep(rows: Sequence[Row], curve: str | None = None) -> "Figure":
    """A panel for each swept argument of each task, with each label's test score against it."""
    panels: dict[str, list[Row]] = {}
    for row in rows:
        for key in row.swept:
            panels.setdefault(f"{row.task}, by {key}", []).append(row)
    return _draw(panels, curve, _draw_against_argument, "Test episodes: mean over seeds, with 95% interval")


def _draw(
    panels: dict[str, list[Row]],
    curve: str | None,
    fill: Callable[["Axes", str, list[Row], Measure, _Styles], None],
    heading: str,
) -> "Figure":
    n_rows = math.ceil(len(panels) / _MAX_COLUMNS)
    n_columns = math.ceil(len(panels) / n_rows)
    figure = new_figure(max(6.4, 3.6 * n_columns), 3.2 * n_rows + 0.5)
    figure.suptitle(heading, fontsize=9, color=GREY)
    styles = _styles([row for rows in panels.values() for row in rows])
    for index, (title, rows) in enumerate(panels.items(), start=1):
        axes, measure = figure.add_subplot(n_rows, n_columns, index), chosen_measure(curve, rows)
        fill(axes, title, rows, measure, styles)
        axes.set_ylabel("success rate" if measure == SUCCESS else measure.name, fontsize=9, parse_math=False)
        if measure == SUCCESS:
            axes.set_ylim(-0.02, 1.02)
        add_legend(axes, fontsize=7)
        if (legend := axes.get_legend()) is not None:
            legend.set_in_layout(False)
    return figure


def _styles(rows: Sequence[Row]) -> _Styles:
    """A look for each label, the same in every panel. Rules are dashed."""
    is_rule = {row.label: row.is_rule for row in sorted(rows, key=lambda row: row.is_rule)}
    return {
        label: {
            "color": COLORS[index % len(COLORS)],
            "linestyle": "--" if dashed else ("-", "-.", ":")[index // len(COLORS) % 3],
            "label": label if len(label) <= 48 else textwrap.wrap(label, 44)[0] + " ...",
        }
        for index, (label, dashed) in enumerate(is_rule.items())
    }


def _draw_learning(axes: "Axes", title: str, rows: list[Row], measure: Measure, styles: _Styles) -> None:
    seen: list[float] = []
    for row in rows:
        look, score = styles[row.label], row.score(measure)
        steps, values = row.curves(measure)
        if steps:
            mean, radius = values.mean(axis=0), seed_radius(values)
            axes.plot(steps, mean, linewidth=1.6, marker="o" if len(steps) == 1 else "", **look)
            axes.fill_between(steps, mean - radius, mean + radius, color=look["color"], alpha=0.2, linewidth=0)
            seen += values[np.isfinite(values)].tolist()
        elif score is not None and row.is_rule:
            axes.axhline(score.mean, linewidth=1.2, **look)
            axes.axhspan(score.low, score.high, color=look["color"], alpha=0.12, linewidth=0)
            seen += score
        elif score is not None:  # it was not validated, so its test score is all there is
            end = row.results[0]["config"]["n_timesteps"]
            axes.plot(end, score.mean, "o", color=look["color"], label=look["label"])
            axes.vlines(end, score.low, score.high, color=look["color"])
            seen += score
    if seen and (span := max(seen) - min(seen)) > 0:  # the band of a few seeds would flatten the curves
        axes.set_ylim(min(seen) - 0.1 * span, max(seen) + 0.1 * span)
    style(axes, title, "timesteps")
    timestep_axis(axes, max(row.results[0]["config"].get("n_timesteps", 1) for row in rows))


def _draw_against_argument(axes: "Axes", title: str, rows: list[Row], measure: Measure, styles: _Styles) -> None:
    (key,) = rows[0].swept
    values = {as_text(row.swept[key]): row.swept[key] for row in rows}
    numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in values.values())
    places = values if numeric else {text: index for index, text in enumerate(values)}
    for label in dict.fromkeys(row.label for row in rows):
        scores = [(places[as_text(row.swept[key])], row.score(measure)) for row in rows if row.label == label]
        if points := sorted((place, *score) for place, score in scores if score is not None):
            at, mean, low, high = zip(*points, strict=True)
            axes.plot(at, mean, marker="o", markersize=4, linewidth=1.6, **styles[label])
            axes.vlines(at, low, high, color=styles[label]["color"], alpha=0.5)
    if numeric and 0 < 30 * min(places.values()) < max(places.values()):
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(list(places.values()), list(places), parse_math=False)
    style(axes, title, key)
