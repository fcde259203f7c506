import json
import sys

import numpy as np
import pytest

from tests.zoo.helpers import refusal, run

pytestmark = pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")


@pytest.fixture(autouse=True)
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("Agg")
    with pyplot.rc_context():  # seaborn changes the style
        yield pyplot
    pyplot.close("all")


def zoo(monkeypatch, *arguments):
    from rl_zoo3.cli import main

    monkeypatch.setattr(sys, "argv", ["rl_zoo3", *map(str, arguments)])
    main()


def test_the_zoos_own_scripts_read_a_run(trained, monkeypatch, pyplot):
    flags = ("-a", "hybrid_ppo", "-e", "Cue", "-f", trained.parents[1])
    zoo(monkeypatch, "all_plots", *flags, "-k", "successes")
    (curve,) = pyplot.gca().lines
    np.testing.assert_allclose(curve.get_ydata(), np.load(trained / "evaluations.npz")["successes"].mean(1))
    zoo(monkeypatch, "plot_train", *flags, "-y", "success")
    (curve,) = pyplot.gca().lines
    flags = json.loads((trained / "training.json").read_text())["episodes"]["successes"]
    assert curve.get_ydata()[[0, -1]] == pytest.approx([np.mean(flags[:100]), np.mean(flags[-100:])])


@pytest.fixture
def logs(tmp_path):
    for algo, name, number, rates in [
        ("hybrid_ppo", "Goal", 1, {100: 0.1}),  # continued by the next
        ("hybrid_ppo", "Goal", 2, {100: 0.1, 3_000_000: 0.8}),
        ("hybrid_ppo", "Goal", 3, {100: 0.3, 3_000_000: 0.9}),
        ("hybrid_ppo", "Goal", 4, {100: 0.2}),  # interrupted
        ("hybrid_ppo", "HardGoal", 1, {100: 0.4}),
        ("ppo", "Goal", 1, {100: 0.2, 200: 0.6}),
    ]:
        (folder := tmp_path / algo / f"sb3_hybrid-{name}-v0_{number}" / f"sb3_hybrid-{name}-v0").mkdir(parents=True)
        (folder / "args.yml").touch()
        flags = np.arange(10) < 10 * np.array([*rates.values()])[:, None]
        np.savez(folder.parent / "evaluations.npz", timesteps=[*rates], successes=flags, results=2.0 * flags)
    return tmp_path


def table(capsys):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in capsys.readouterr().out.splitlines()[3:5]]


def test_all_plots_and_plot_from_file(logs, capsys, monkeypatch, pyplot):
    expected = [["Goal", "0.85 +/- 0.035 (n=2)", "0.6 (n=1)"], ["sb3_hybrid/HardGoal-v0", "0.4 (n=1)", ""]]
    flags = ("-a", "hybrid_ppo", "ppo", "-e", "Goal", "sb3_hybrid/HardGoal-v0", "-f", logs, "-k", "successes")
    run("all_plots", *flags, "-o", logs / "all", "--no-display")
    assert table(capsys) == expected
    assert pyplot.figure("Results Goal").gca().lines[0].get_ydata() == pytest.approx([0.2, 0.85])
    run("plot_from_file", "-i", logs / "all", "-b")
    assert table(capsys) == expected and pyplot.figure("Sensitivity plot").gca().get_title() == "Last evaluation"
    zoo(monkeypatch, "plot_from_file", "-i", logs / "all")
    assert table(capsys) == expected


def test_plot_from_file_takes_the_zoos_file_of_a_single_run(logs, capsys, monkeypatch):
    zoo(monkeypatch, "all_plots", "-a", "ppo", "-e", "Goal", "-f", logs, "-k", "successes", "-o", logs / "one")
    capsys.readouterr()
    run("plot_from_file", "-i", logs / "one.pkl")
    assert table(capsys)[0] == ["Goal", "0.6 (n=1)"]


def test_mistakes(logs, capsys):
    for flags, message in [
        (("-e", "Moving"), "No run of hybrid_ppo on Moving"),
        (("-e", "oal"), "fits several envs"),
        (("-e", "Goal", "-k", "success"), "one of: successes, results"),
    ]:
        assert message in refusal(capsys, "all_plots", "-f", logs, *flags)
