"""Success rates, best models, early stopping, records and plots, for any SB3 model."""

from sb3_hybrid.evaluation.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.playing import evaluate
from sb3_hybrid.evaluation.statistics import Episode, EpisodeStats, Statistic

__all__ = ["Episode", "EpisodeAccumulator", "EpisodeStats", "Statistic", "evaluate"]
