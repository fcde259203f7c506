import json
import math

import numpy as np
import pytest
from stable_baselines3.common.logger import Logger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_hybrid.evaluation import Episode, EpisodeAccumulator, EpisodeStats, Statistic
from sb3_hybrid.evaluation.episodes.statistics import outranks


def stats_of(wins, total, reward=1.0):
    return EpisodeStats(Episode(reward, 3, index < wins) for index in range(total))


def test_statistic_is_ordered_by_mean_minus_std():
    steady, erratic = Statistic.of([3, 5]), Statistic.of([0, 10])
    assert steady == Statistic(mean=4, std=1, min=3, max=5, sum=8)
    assert (steady.score, erratic.score) == (3, 0)
    assert erratic < steady and steady >= erratic and max(erratic, steady) is steady


@pytest.mark.parametrize(
    ("wins", "total", "interval"), [(10, 50, (0.1124, 0.3304)), (0, 10, (0, 0.2775)), (50, 50, (0.9287, 1))]
)
def test_wilson_interval(wins, total, interval):
    stats = stats_of(wins, total)
    assert stats.success_interval == pytest.approx(interval, abs=1e-4)
    assert stats.success_interval[0] <= stats.success_rate <= stats.success_interval[1]


def test_repr_and_dict():
    stats = stats_of(10, 50)
    assert repr(stats) == (
        "EpisodeStats(50 episodes, success 20.0% [11.2%, 33.0%], return 1.00 +/- 0.00, length 3.00 +/- 0.00)"
    )
    assert stats.to_dict()["lengths"] == {"mean": 3, "std": 0, "min": 3, "max": 3, "sum": 150}
    unknown = EpisodeStats([Episode(math.nan, 1)])
    assert "success" not in repr(unknown)
    summary = json.loads(json.dumps(unknown.to_dict(), allow_nan=False))
    assert summary["success_rate"] is summary["success_interval"] is summary["returns"]["mean"] is None


def test_a_nan_return_does_not_stay_best():
    assert outranks(stats_of(0, 2), stats_of(0, 2, math.nan))


def test_nothing_is_not_summarised():
    with pytest.raises(ValueError, match="at least one episode"):
        EpisodeStats([])
    assert EpisodeAccumulator(2).stats() is None


def test_logger_and_tensorboard(tmp_path):
    logger = Logger(None, [])
    stats_of(1, 4).log(logger, "test")
    assert logger.name_to_value["test/success_rate"] == 0.25
    assert logger.name_to_value["test/mean_ep_length"] == 3
    stats_of(1, 4).write_tensorboard(tmp_path, step=7)
    (event,) = EventAccumulator(str(tmp_path)).Reload().Scalars("eval/success_rate")
    assert (event.step, event.value) == (7, 0.25)


def test_accumulator_keeps_envs_apart():
    seen = []
    accumulator = EpisodeAccumulator(2, on_done=seen.append, window=2)
    assert accumulator.step(np.array([1, 10]), np.array([True, False]), [{"success": 1}, {}]) == {
        0: Episode(1, 1, True)
    }
    accumulator.step(np.array([2, 20]), np.array([True, True]), [{}, {"success": 0, "why": "fell"}])
    assert seen == [Episode(1, 1, True), Episode(2, 1, None), Episode(30, 2, False)]
    assert seen[2].info["why"] == "fell"
    assert accumulator.stats().returns.sum == 32
    with pytest.raises(ValueError, match="follows 2 envs"):
        accumulator.step(np.zeros(1), np.zeros(1), [{}])
