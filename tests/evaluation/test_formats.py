"""Files written by every version of each format must always load."""

from pathlib import Path
from shutil import copytree

import numpy as np

from sb3_hybrid.evaluation import load_episodes
from sb3_hybrid.evaluation.records.best_model import BestModel
from sb3_hybrid.evaluation.records.history import load_history
from sb3_hybrid.evaluation.records.training_log import TrainingRecord

SAMPLES = Path(__file__).parents[1] / "samples" / "evaluation" / "v1"


def test_evaluations():
    history = load_history(SAMPLES / "evaluations.npz")
    assert [(each.timesteps, each.training_episodes) for each in history] == [(4, 2), (5, 2)]
    assert [(each.stats().success_rate, each.stats().returns.mean) for each in history] == [(0.75, 2), (0.25, 9)]


def test_best_model(tmp_path):
    # The sample holds only our two members of the zip. The rest is the format of SB3.
    best = BestModel(copytree(SAMPLES, tmp_path / "run"), keep_all=False)
    best.resume([])
    assert (best.evaluation.stats().success_rate, best.evaluation.stats().returns.mean) == (0.75, 2)
    assert b"VecNormalize" in best.statistics_path.read_bytes()


def test_training():
    record = TrainingRecord.load(SAMPLES / "training.json")
    assert (list(record.returns), record.wins().tolist()) == ([2, 0], [True, False])
    assert record.metrics["eval/success_rate"].values == [0.75, 0.25]


def test_version_2(tmp_path):
    folder = copytree(SAMPLES.with_name("v2"), tmp_path / "run")
    best, history = BestModel(folder, keep_all=False), load_history(folder / "evaluations.npz")
    best.resume([])
    assert [each.stats().metrics["energy"].mean for each in [*history, best.evaluation]] == [3, 5, 5]
    assert {each.setting for each in [*history, best.evaluation]} == {'{"battery": 20}'}
    assert list(TrainingRecord.load(folder / "training.json").episode_metrics["energy"]) == [7, 7]


def test_episode():
    (episode,) = load_episodes(SAMPLES)
    assert (episode.timesteps, episode.rewards.tolist()) == (7, [0.5, 1])
    assert episode.observations.tolist() == [[0, 1], [2, 3]]
    np.testing.assert_equal(episode.actions, [(0, np.array([0.25])), (1, {"speed": np.array([1.0, 2.0])})])
