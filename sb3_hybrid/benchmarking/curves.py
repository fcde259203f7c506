"""The learning curves of a benchmark."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_hybrid.benchmarking.summary import Row, bootstrap, success_rates

_MAX_COLUMNS = 4


def draw_curves(rows: Sequence[Row]) -> Figure:
    """A panel for each task, with the validation success of each setup, or its return where success is unknown."""
    tasks = list(dict.fromkeys(row.task for row in rows))
    labels = sorted({row.label for row in rows})
    colors = colormaps["tab10"].colors  # type: ignore[attr-defined]
    styles = {
        label: {"color": colors[index % len(colors)], "linestyle": ("-", "--", ":")[index // len(colors) % 3]}
        for index, label in enumerate(labels)
    }
    n_rows = math.ceil(len(tasks) / _MAX_COLUMNS)
    n_columns = math.ceil(len(tasks) / n_rows)
    figure = Figure(figsize=(max(6.4, 3.6 * n_columns), 2.9 * n_rows + 0.7), dpi=130, layout="constrained")
    figure.suptitle("Validation episodes: mean over seeds, with 95% bootstrap interval", fontsize=10)
    for index, task in enumerate(tasks, start=1):
        _draw_task(figure.add_subplot(n_rows, n_columns, index), [row for row in rows if row.task == task], styles)
    return figure


def _draw_task(axes: Axes, rows: Sequence[Row], styles: dict[str, dict[str, Any]]) -> None:
    has_success = any(
        rate is not None for row in rows for each in row.results for rate in each["curve"]["success_rate"]
    )
    lines = []
    for row in rows:
        curves = [result["curve"] for result in row.results]
        # A callback of the config may have ended some runs early
        steps = sorted(set.intersection(*(set(curve["timesteps"]) for curve in curves)))
        key = "success_rate" if has_success else "mean_return"
        values: Any = [[curve[key][curve["timesteps"].index(step)] for step in steps] for curve in curves]
        mean, low, high = bootstrap(success_rates(values) if has_success else values)
        style = styles[row.label]
        lines += axes.plot(steps, mean, linewidth=1.6, marker="o" if len(steps) == 1 else "", **style)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)

    axes.set_title(rows[0].task, loc="left", fontsize=10, fontweight="bold", parse_math=False)
    axes.set(xlabel="timesteps", ylabel="success rate" if has_success else "return", xlim=(0, None))
    if has_success:
        axes.set_ylim(-0.02, 1.02)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(axis="x", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    legend = axes.legend(lines, [textwrap.shorten(row.label, 48, placeholder=" ...") for row in rows], fontsize=7)
    legend.set_in_layout(False)
    for text in legend.get_texts():
        text.set_parse_math(False)
