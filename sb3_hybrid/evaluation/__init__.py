"""Success rates, best models, early stopping, records and plots, for any SB3 model."""

from sb3_hybrid.evaluation.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.eval_callback import SuccessEvalCallback
from sb3_hybrid.evaluation.playing import evaluate
from sb3_hybrid.evaluation.plots import plot_training
from sb3_hybrid.evaluation.recorder import TrainingRecorder
from sb3_hybrid.evaluation.statistics import Episode, EpisodeStats, Statistic
from sb3_hybrid.evaluation.trajectories import load_episodes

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
