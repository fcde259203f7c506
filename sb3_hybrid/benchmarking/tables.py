"""A comparison as tables: Markdown and LaTeX to read, and CSV to compute with."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sb3_hybrid.benchmarking.intervals import Estimate
from sb3_hybrid.benchmarking.summary import SUCCESS, Measure, Row, as_text, measures
from sb3_hybrid.files.text import latex_text, markdown_text, spreadsheet_cell

_MAX_DIGITS = 5


class Number(str):
    """A cell of ours that holds only figures, and needs no escaping."""


class Table(NamedTuple):
    """Text cells. The last ``n_counts`` columns are aligned to the right."""

    header: list[str]
    lines: list[list[str]]
    n_counts: int
    caption: str

    def markdown(self) -> str:
        rule = ["---"] * (len(self.header) - self.n_counts) + ["--:"] * self.n_counts
        header, *lines = (
            f"| {' | '.join(cell if isinstance(cell, Number) else markdown_text(cell) for cell in line)} |"
            for line in [self.header, *self.lines]
        )
        return "\n".join([header, f"|{'|'.join(rule)}|", *lines, "", self.caption, ""])

    def latex(self) -> str:
        header, *lines = (
            " & ".join(_latex_number(cell) if isinstance(cell, Number) else latex_text(cell) for cell in line) + r" \\"
            for line in [self.header, *self.lines]
        )
        alignment = "l" * (len(self.header) - self.n_counts) + "r" * self.n_counts
        opening = [f"% {self.caption}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule"]
        return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", ""])


def score_table(rows: Sequence[Row]) -> Table:
    """Each row's means on the test episodes."""
    names, columns = _Names(rows), _shown(rows)
    lines = []
    for row in rows:
        n_seeds, steps, n_episodes = _counts(row)
        scores = [_figures(row.score(measure), measure) for measure in columns]
        lines.append([*names(row), *scores, str(n_seeds), "" if steps is None else f"{steps:,}", f"{n_episodes:,}"])
    final = {bool(row.results[0]["protocol"].get("final")) for row in rows if not row.is_rule}
    scored = "best checkpoint, or its final weights where the row says so, is"
    if len(final) == 1:
        scored = "final weights are" if final.pop() else "best checkpoint on validation episodes is"
    caption = (
        f"Each run's {scored} scored on fresh test episodes. Figures are means over seeds, with 95% intervals that "
        "count the noise of seeds and of episodes."
    )
    if any(len(row.results) == 1 and not row.is_rule for row in rows):
        caption += " With one seed, an interval counts episodes only."
    header = [*names.header, *(measure.name for measure in columns), "seeds", "steps", "test episodes"]
    return Table(header, lines, 3, caption)


def difference_table(pairs: Sequence[tuple[Row, Row]]) -> Table:
    """Each row minus its reference."""
    rows = [row for pair in pairs for row in pair]
    names, columns = _Names(rows), _shown(rows)
    lines = [
        [
            *names(row),
            reference.label + " (not paired)" * (not row.is_paired_with(reference)),
            *(_figures(row.difference(reference, measure), measure, "+") for measure in columns),
            str(len(row.pairs(reference))),
        ]
        for row, reference in pairs
    ]
    caption = "Differences, taken episode by episode on the test episodes that both rows played, with 95% intervals."
    if not all(row.is_paired_with(reference) for row, reference in pairs):
        caption = (
            "Differences, with 95% intervals. Rows are not paired where a seed does not repeat the env's episodes, "
            "and their intervals then count the noise of both. sb3-hybrid check says how to make it repeat."
        )
    return Table([*names.header, "minus", *(measure.name for measure in columns), "seeds"], lines, 1, caption)


def scores_csv(rows: Sequence[Row], pairs: Sequence[tuple[Row, Row]]) -> str:
    """The figures of both tables, a line for each row and a column for each number."""
    names, columns, references = _Names(rows), measures(rows), dict(pairs)
    ends = ("", "_low", "_high")
    header = [*names.header, *(f"{each.name}{end}" for each in columns for end in ends)]
    header += ["seeds", "steps", "test_episodes", "reference"]
    header += [f"{each.name}_difference{end}" for each in columns for end in ends] + ["paired"]
    lines = []
    for row in rows:
        reference = references.get(row)
        scores = [row.score(measure) for measure in columns]
        differences = [row.difference(reference, measure) if reference else None for measure in columns]
        lines.append(
            [
                *names.values(row),
                *_numbers(scores),
                *_counts(row),
                reference and reference.label,
                *_numbers(differences),
                reference and row.is_paired_with(reference),
            ]
        )
    return _csv([header, *lines])


def episodes_csv(rows: Sequence[Row]) -> str:
    """A line for each test episode. Those with the same task, seed and episode number had the same seed."""
    names, columns = _Names(rows), measures(rows)
    lines: list[list[Any]] = [[*names.header, "seed", "episode", "length", *(measure.name for measure in columns)]]
    for row in rows:
        first = names.values(row)
        for result in (each for each in row.results if "episodes" in each):
            values = [row.episodes(result, measure).tolist() for measure in columns]
            for number, (length, *scores) in enumerate(zip(result["episodes"]["lengths"], *values, strict=True)):
                known = [None if math.isnan(score) else score for score in scores]
                lines.append([*first, result["seed"], number, length, *known])
    return _csv(lines)


class _Names:
    """The first columns, which say what a row is: its task, the value of any swept argument, and its label."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._keys = list(dict.fromkeys(key for row in rows for key in row.swept))
        self.header = ["task", *self._keys, "algorithm"]

    def values(self, row: Row) -> list[Any]:
        swept = [row.swept.get(key, "") for key in self._keys]
        return [row.task, *(each if type(each) in (int, float) else as_text(each) for each in swept), row.label]

    def __call__(self, row: Row) -> list[str]:
        return list(map(as_text, self.values(row)))


def _shown(rows: Sequence[Row]) -> list[Measure]:
    """The measures that some row has a figure for. A CSV file keeps all, so that its columns can be relied on."""
    return [measure for measure in measures(rows) if any(row.score(measure) for row in rows)]


def _counts(row: Row) -> tuple[int, int | None, int]:
    config, protocol = row.results[0]["config"], row.results[0]["protocol"]
    teacher_steps = config.get("pretrain_steps", 0) if config.get("pretrain") else 0
    steps = None if row.is_rule else config["n_timesteps"] + teacher_steps
    return len(row.results), steps, protocol["test_episodes"]


def _figures(estimate: Estimate | None, measure: Measure, sign: str = "") -> str:
    """A mean and its interval, to the second digit of the interval's half-width."""
    if estimate is None:
        return "n/a"
    size, radius = max(map(abs, estimate)), (estimate.high - estimate.low) / 2
    exponent = math.floor(math.log10(size)) if size else 0
    digits = 2 + exponent - math.floor(math.log10(radius)) if radius > 1e-9 * size else 3
    digits = min(max(digits, 2), _MAX_DIGITS)
    if measure == SUCCESS:
        form = ".3f"
    else:
        form = f".{max(0, digits - 1 - exponent)}f" if -4 <= exponent < 7 else f".{digits - 1}e"
    mean, low, high = (format(value + 0.0, sign + form) for value in estimate)
    return Number(mean if low == high else f"{mean} [{low}, {high}]")


def _latex_number(text: str) -> str:
    return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", text).replace(" [", r"\;[") + "$"


def _numbers(estimates: Iterable[Estimate | None]) -> list[float | None]:
    return [None if each is None else float(f"{each[end]:.6g}") for each in estimates for end in range(3)]


def _csv(lines: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(spreadsheet_cell, line) for line in lines)
    return text.getvalue()
