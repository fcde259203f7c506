"""Success rates, best models, early stopping, records and plots, for any SB3 model."""

from sb3_hybrid.evaluation.callbacks.eval_callback import SuccessEvalCallback
from sb3_hybrid.evaluation.callbacks.recorder import TrainingRecorder
from sb3_hybrid.evaluation.episodes.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.episodes.playing import evaluate
from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats, Statistic
from sb3_hybrid.evaluation.plots.training_figure import plot_training
from sb3_hybrid.evaluation.records.trajectories import load_episodes

__all__ = [
    "Episode",
    "EpisodeAccumulator",
    "EpisodeStats",
    "Statistic",
    "SuccessEvalCallback",
    "TrainingRecorder",
    "evaluate",
    "load_episodes",
    "plot_training",
]
