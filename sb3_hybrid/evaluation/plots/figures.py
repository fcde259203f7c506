"""The look that all our figures share, and saving them."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_hybrid.files.writing import atomic_write
from sb3_hybrid.utils.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Told apart with the common kinds of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#332288")
GREY = "#555555"


def new_figure(width: float, height: float) -> "Figure":
    """A figure of that many inches. Without pyplot there is no window, no backend and no global list of figures."""
    return require("matplotlib.figure", "plot").Figure(figsize=(width, height), dpi=120, layout="constrained")


def style(axes: "Axes", title: str, x_label: str) -> None:
    """Give a panel its title and a quiet grid. The texts may be the user's, so a ``$`` starts no formula."""
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", parse_math=False)
    axes.set_xlabel(x_label, fontsize=9, color=GREY, parse_math=False)
    axes.tick_params(which="both", length=0, labelsize=9, labelcolor=GREY)
    axes.grid(color="#E8E8E8", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#AAAAAA")


def timestep_axis(axes: "Axes", end: float) -> None:
    axes.set_xlim(0, 1.015 * end)
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(
        lambda x, _: f"{x / 1e6:g}M" if x >= 1e6 else f"{x / 1e3:g}k" if x >= 1e3 else f"{x:g}"
    )


def add_legend(axes: "Axes", **options: Any) -> None:
    """A legend that shows labels as they are. Matplotlib's own hides one that starts with ``_``, and parses ``$``."""
    artists = [*axes.lines, *axes.collections]
    labelled = [each for each in artists if not re.fullmatch(r"_child\d+|_nolegend_|", str(each.get_label() or ""))]
    if options.pop("reverse", False):
        labelled.reverse()
    if labelled:
        legend = axes.legend(labelled, [" "] * len(labelled), **{"frameon": False, "fontsize": 9, **options})
        for text, artist in zip(legend.get_texts(), labelled, strict=True):
            text.set(text=artist.get_label(), parse_math=False)


def save_figure(figure: "Figure", path: Path) -> None:
    """Write a figure in the format that the suffix names."""
    buffer = io.BytesIO()
    # Journals refuse the Type 3 fonts that a PDF has by default
    with require("matplotlib", "plot").rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=path.suffix.lstrip(".").lower() or "png")
    with atomic_write(path) as file:
        file.write(buffer.getvalue())
