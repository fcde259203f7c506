import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sb3_hybrid import Episode, EpisodeStats
from sb3_hybrid.benchmarking import report, worker
from sb3_hybrid.benchmarking.charts import draw_curves, draw_sweep
from sb3_hybrid.benchmarking.plan import Protocol, Run
from sb3_hybrid.benchmarking.results import load_results, result_of, result_path, save_result
from sb3_hybrid.benchmarking.summary import group_results
from tests.zoo.helpers import refusal, run

SAMPLES = Path(__file__).parents[1] / "samples" / "benchmarking"


def store(folder, seed, returns, wins=None, algo="algo", env_id="sb3_hybrid/Task-v0", config=None, **options):
    """A run with these test returns, of which the first ``wins`` succeed. Its energy is a billionth of its return."""
    flags = [None if wins is None else index < wins for index in range(len(returns))]
    episodes = [
        Episode(each, 1, flag, metrics={"energy": each / 1e9}) for each, flag in zip(returns, flags, strict=True)
    ]
    test = EpisodeStats(episodes)
    is_rule = "rule" in options
    config = ({} if is_rule else {"n_timesteps": 2000}) | (config or {})
    planned = Run(algo, env_id, seed, config, Protocol(2, 1, len(returns)), **options)
    curve = {} if is_rule else {1000: EpisodeStats([Episode(-1, 1)]), 2000: test}
    save_result(result_path(folder, planned), result_of(planned, **worker._scores(test, curve)))
    return planned.setup


def rows(folder):
    return group_results(load_results(folder).values())


def test_table(tmp_path, no_figures):
    first = store(tmp_path, 0, [1, 3] * 50, None, config={"gamma": 0.9})
    store(tmp_path, 1, [1, 3] * 50, 80, config={"gamma": 0.9})
    second = store(tmp_path, 5, [12345.678] * 100, 100, config={"gamma": 1})
    assert sorted(report.write_report(tmp_path).splitlines()[2:4], key=lambda line: "gamma=1" in line) == [
        f"| Task-v0 | algo-{first} (gamma=0.9) | 0.400 [0.000, 1.000] | 2.00 [1.86, 2.14] "
        "| 2.00e-09 [1.86e-09, 2.14e-09] | 2 | 2,000 | 100 |",
        f"| Task-v0 | algo-{second} (gamma=1) | 1.000 [0.963, 1.000] | 12346 | 1.23e-05 | 1 | 2,000 | 100 |",
    ]
    assert r"$2.00\cdot 10^{-9}\;[1.86\cdot 10^{-9}, " in (tmp_path / "results.tex").read_text()


def test_an_env_without_success_has_no_column_for_it(tmp_path, no_figures):
    store(tmp_path, 0, [1, 3])
    store(tmp_path, 0, [0, 1], algo="random", rule="")
    text = report.write_report(tmp_path) + (tmp_path / "differences.tex").read_text()
    assert "| algorithm | return | energy |" in text and "success" not in text and "n/a" not in text


def test_pairing_shows_a_gap_that_is_lost_in_the_noise_of_episodes(tmp_path, no_figures):
    generator = np.random.default_rng(0)
    for seed in range(3):
        luck = generator.normal(0, 100, 50)
        store(tmp_path, seed, (luck + generator.normal(1, 0.1, 50)).tolist())
        store(tmp_path, seed, luck.tolist(), algo="mine:greedy", rule="")
    store(tmp_path, 3, [1e6] * 50)  # the rule has not played these
    for reference, sign in (None, 1), ("algo", -1):
        report.write_report(tmp_path, reference=reference)
        with open(tmp_path / "results.csv", newline="") as file:
            (row,) = [row for row in csv.DictReader(file) if row["reference"]]
        ends = [sign * float(row[f"return_difference_{end}"]) for end in ("low", "high")]
        assert 0.9 < min(ends) < max(ends) < 1.1 and float(row["return_high"]) - float(row["return_low"]) > 20


def test_users_text_stays_text(tmp_path):
    store(tmp_path, 0, [2], env_id="=a|b_c *<i>_$", algo="_x", variant="50% $a_{$ & \\b")
    assert report.write_report(tmp_path).splitlines()[2].startswith(r"| =a\|b_c \*&lt;i>\_\$ | \_x, 50% \$a\_{\$ &amp;")
    assert r"& \_x, 50\% \$a\_\{\$ \& \textbackslash{}b &" in (tmp_path / "results.tex").read_text()
    assert (tmp_path / "results.csv").read_text().splitlines()[1].startswith("'=a|b_c")
    assert draw_curves(rows(tmp_path)).axes[0].get_legend().get_texts()[0].get_text() == "_x, 50% $a_{$ & \\b"


def test_a_result_that_lands_during_the_report_is_included(tmp_path, monkeypatch):
    store(tmp_path, 0, [1])
    monkeypatch.setattr(report, "_save_figures", lambda *_: store(tmp_path, 1, [1]))
    report.write_report(tmp_path)
    assert "| 2 | 2,000 |" in (tmp_path / "results.md").read_text()


def test_curves(tmp_path):
    store(tmp_path, 0, [0] * 5, 1, env_id="Task10")
    store(tmp_path, 1, [0] * 5, 3, env_id="Task10")
    store(tmp_path, 3, [3e9], env_id="Task9")
    store(tmp_path, 3, [7e9], env_id="Task9", algo="random", rule="")
    nine, ten = draw_curves(rows(tmp_path)).axes
    assert (nine.get_ylabel(), [list(line.get_ydata()) for line in nine.lines]) == ("return", [[-1, 3e9], [7e9, 7e9]])
    assert (ten.get_ylabel(), ten.lines[0].get_ydata().tolist()) == ("success rate", [0, 0.4])
    nine, _ = draw_curves(rows(tmp_path), "energy").axes
    assert (nine.get_ylabel(), [line.get_ydata()[-1] for line in nine.lines]) == ("energy", [3, 7])


@pytest.mark.parametrize(("values", "points"), [([20, 5], [[5, 1], [20, 0]]), (["wet", "dry"], [[0, 0], [1, 1]])])
def test_sweep(tmp_path, values, points):
    for position, value in enumerate(values):
        store(tmp_path, 0, [position], config={"env_kwargs": {"x": value}}, sweep={"key": "x", "position": position})
    assert [(row.label, row.swept["x"]) for row in rows(tmp_path)] == [("algo", value) for value in values]
    (axes,) = draw_sweep(rows(tmp_path)).axes
    assert (axes.get_xlabel(), axes.lines[0].get_xydata().tolist()) == ("x", points)


def test_the_sample_of_version_1(tmp_path):
    folder = shutil.copytree(SAMPLES / "v1", tmp_path / "copy")
    run("benchmark", "--report-only", "-o", folder)
    row = "| Platform-v0 | hybrid_ppo | 0.000 [0.000, 0.088] | 0.302 [0.267, 0.336] | 2 | 2,048 | 20 |"
    assert row in (folder / "results.md").read_text()
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    # Its runs are reused by the command that made them
    stored = next(iter(load_results(folder).values()))
    assert Run("hybrid_ppo", stored["env_id"], 0, stored["config"], Protocol(2, 10, 20)).setup == stored["setup"]


def test_the_sample_of_version_2(tmp_path, no_figures):
    folder = shutil.copytree(SAMPLES / "v2", tmp_path / "copy")
    assert report.write_report(folder) == (SAMPLES / "v2" / "results.md").read_text()
    run("plot", folder, "--curve", "joules", "-o", tmp_path / "energy.pdf")
    assert sorted(path.name for path in tmp_path.glob("*.pdf")) == ["energy-sweep.pdf", "energy.pdf"]


def test_unreadable_results(tmp_path, capsys):
    assert "no benchmark results" in refusal(capsys, "benchmark", "--report-only", "-o", tmp_path)
    store(tmp_path, 0, [1])
    path = next(tmp_path.rglob("*.json"))
    path.write_text(json.dumps({"version": 3}))
    with pytest.raises(ValueError, match="newer format"):
        load_results(tmp_path)
    for content in ('{"version": 1', '{"version": 1}', "[]"):
        path.write_text(content)
        assert "seed-0.json is damaged" in refusal(capsys, "benchmark", "--report-only", "-o", tmp_path)


def test_classes_of_one_name_in_two_files_are_two_tasks(tmp_path):
    for env_id in ("a/depot.py:Env", "shop:Env", "shop:make_small", "shop:Shop"):
        store(tmp_path, 0, [1, 2], env_id=env_id)
    assert {row.task for row in rows(tmp_path)} == {"depot.Env", "shop.Env", "shop.make_small", "Shop"}
