import json

import pytest
from stable_baselines3 import A2C

from sb3_hybrid.evaluation import Episode, TrainingRecorder, plot_training
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from tests.evaluation.toys import Scripted, tiny


def panels(figure):
    return {axes.get_title("left"): axes for axes in figure.axes}


class Chooser(A2C):
    """Logs the use of 1,024 options, of which number 700 takes half."""

    def train(self):
        super().train()
        self.logger.record("train/critic_learning_rate", 0.01)
        for option in range(1024):
            self.logger.record(f"choices/arm.verb/{option}", 0.5 if option == 700 else 0.5 / 1023)


def test_the_figure(tmp_path):
    tiny(algorithm=Chooser).learn(20, TrainingRecorder(tmp_path / "a" / "run"))
    assert (tmp_path / "a" / "run" / "training.png").read_bytes().startswith(b"\x89PNG")
    choices = [
        key
        for key in json.loads((tmp_path / "a" / "run" / "training.json").read_text())["metrics"]
        if key.startswith("choices/")
    ]
    assert len(choices) == 8 and "choices/arm.verb/700" in choices

    one = panels(plot_training(tmp_path / "a" / "run"))
    assert list(one) == [
        "Success rate",
        "Return",
        "Actor loss",
        "Critic loss",
        "Learning rate",
        "Options chosen",
    ]
    assert one["Success rate"].lines[0].get_xydata()[-1].tolist() == [20, 0.5]
    assert one["Learning rate"].get_legend_handles_labels()[1] == ["actor", "critic"]
    assert one["Options chosen"].get_legend_handles_labels()[1][-2:] == ["700", "other"]

    tiny(lambda: Scripted([50 * [(0, {})]])).learn(5, TrainingRecorder(tmp_path / "b" / "run", plot=False))
    both = plot_training([tmp_path / "a" / "run", tmp_path / "b" / "run" / "training.json"], tmp_path / "both.svg")
    assert panels(both)["Return"].get_legend_handles_labels()[1] == ["a/run", "b/run"]
    assert b"<svg" in (tmp_path / "both.svg").read_bytes()


def test_plotting_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder of a TrainingRecorder"):
        plot_training(tmp_path)
    for content, message in [('{"version": 3}', "newer format"), ("[1", "damaged")]:
        (tmp_path / "training.json").write_text(content)
        with pytest.raises(ValueError, match=message):
            plot_training(tmp_path)
    with pytest.raises(ValueError, match="2 labels for 1 runs"):
        plot_training(tmp_path, labels=["a", "b"])


def recorded(folder, total_reward, n_episodes=50):
    record = TrainingRecord(5)
    for index in range(1, n_episodes + 1):
        record.add_episode(10 * index, Episode(total_reward, 10))
        record.add_metric(10 * index, "choices/$a_{$/_b", 1.0)
    record.save(folder / "training.json")
    return folder


def test_runs_with_one_label_are_averaged(tmp_path):
    runs = [recorded(tmp_path / "a", 1), recorded(tmp_path / "b", 10), recorded(tmp_path / "c", 5, 30)]
    axes = panels(plot_training(runs, labels=["PPO", "SAC", "PPO"]))["Return"]
    assert [(line.get_label(), *line.get_xydata()[-1]) for line in axes.lines] == [("PPO", 300, 3), ("SAC", 500, 10)]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 5}


def test_labels_are_shown_as_they_are(tmp_path):
    labels = ["_first", "$x_{$, 5%"]
    drawn = panels(plot_training([recorded(tmp_path, 1)] * 2, tmp_path / "both.svg", labels=labels))
    assert [text.get_text() for text in drawn["Return"].get_legend().get_texts()] == labels
    assert drawn["Options chosen: _first"].get_legend().get_texts()[0].get_text() == "_b"
