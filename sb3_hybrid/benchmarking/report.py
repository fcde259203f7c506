"""The report on a benchmark's folder: its tables and figures."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sb3_hybrid.benchmarking.charts import draw_curves, draw_sweep
from sb3_hybrid.benchmarking.results import Result, load_results
from sb3_hybrid.benchmarking.summary import Row, check_names, group_results, task_name, with_references
from sb3_hybrid.benchmarking.tables import difference_table, episodes_csv, score_table, scores_csv
from sb3_hybrid.evaluation.plots.figures import save_figure
from sb3_hybrid.files.text import markdown_text
from sb3_hybrid.files.writing import atomic_write


def write_report(folder: Path, curve: str | None = None, reference: str | None = None) -> str:
    """
    Write the tables and the figures for every result in a folder, and return the tables as Markdown.

    :param curve: What the figures show: ``success``, ``return`` or a metric.
    :param reference: The row that differences are taken from. By default the first rule, else the first row.
    """
    results = _load(folder)
    check_names(curve, reference, results)
    while True:
        rows = group_results(results)
        files = _tables(rows, reference)
        files["results.md"] += _failures(result for result in results if "error" in result)
        for name, text in files.items():
            with atomic_write(folder / name) as file:
                file.write(text.encode())
        if "differences.tex" not in files:
            (folder / "differences.tex").unlink(missing_ok=True)
        if rows:
            _save_figures(rows, folder, curve)
        # Another benchmark may have added a result meanwhile, and we may just have replaced its newer report
        written, results = results, _load(folder)
        if results == written:
            return files["results.md"]


def plot_benchmark(folder: Path, output: Path | None = None, curve: str | None = None) -> Path:
    """
    Draw a benchmark's learning curves, and return the image's path. A sweep's figure goes beside it.

    :param output: By default, the folder's own figures are redrawn.
    """
    results = _load(folder)
    check_names(curve, None, results)
    if not (rows := group_results(results)):
        raise ValueError(f"No run in {folder} has finished, so there is nothing to draw. See its results.md.")
    if output is None:
        _save_figures(rows, folder, curve)
        return folder / "curves.png"
    save_figure(draw_curves(rows, curve), output)
    if any(row.swept for row in rows):
        save_figure(draw_sweep(rows, curve), output.with_stem(f"{output.stem}-sweep"))
    return output


def _load(folder: Path) -> list[Result]:
    if results := list(load_results(folder).values()):
        return results
    raise FileNotFoundError(f"There are no benchmark results in {folder}. Give the --output of a benchmark.")


def _tables(rows: Sequence[Row], reference: str | None) -> dict[str, str]:
    """The text of each file, by its name."""
    pairs, scores = with_references(rows, reference), score_table(rows)
    files = {
        "results.md": scores.markdown(),
        "results.tex": scores.latex(),
        "results.csv": scores_csv(rows, pairs),
        "episodes.csv": episodes_csv(rows),
    }
    if pairs:
        differences = difference_table(pairs)
        files["results.md"] += f"\n{differences.markdown()}"
        files["differences.tex"] = differences.latex()
    return files


def _save_figures(rows: Sequence[Row], folder: Path, curve: str | None) -> None:
    figures = {"curves": draw_curves(rows, curve)}
    if any(row.swept for row in rows):
        figures["sweep"] = draw_sweep(rows, curve)
    for name, figure in figures.items():
        for suffix in ("png", "pdf"):
            save_figure(figure, folder / f"{name}.{suffix}")


def _failures(failures: Iterable[Result]) -> str:
    lines = [
        "- " + markdown_text(f"{each['algo']} on {task_name(each['env_id'])}, seed {each['seed']}: {each['error']}")
        for each in failures
    ]
    return "\n".join(["", "Failed runs, which the table leaves out:", "", *lines, ""]) if lines else ""
