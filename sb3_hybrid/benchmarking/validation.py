"""Scoring a model during and after training, and finding its best checkpoint within the budget."""

import math
from typing import Any, NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hybrid.benchmarking.plan import Run
from sb3_hybrid.evaluation import evaluate
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.statistics import EpisodeStats, rank
from sb3_hybrid.evaluation.records.snapshot import Snapshot


def score(
    run: Run, model: BaseAlgorithm, env: VecEnv, phase: str, n_episodes: int, statistics: VecNormalize | None = None
) -> EpisodeStats:
    """Play the first of a run's ``"validation"`` or ``"test"`` episodes."""
    options: dict[str, Any] = {"seed": run.seeds[phase], "metrics": run.metrics, "vec_normalize": statistics}
    return evaluate(model, env, n_episodes, deterministic=not run.protocol.stochastic, warn=False, **options)


class Checkpoint(NamedTuple):
    timesteps: int
    stats: EpisodeStats
    snapshot: Snapshot


class Validation(BaseCallback):
    """
    Play the same episodes at even intervals, keep the best checkpoint in memory, and stop at the budget.

    SB3 finishes the rollout that crosses the budget, and learns from it. No such checkpoint counts here. Where the
    final weights are scored, training is not stopped and no checkpoint is kept.
    """

    reads_policy_outputs = False

    def __init__(self, run: Run, env: VecEnv) -> None:
        super().__init__()
        self.run, self.env = run, env
        self.budget = run.config["n_timesteps"]
        self.protocol = run.protocol
        self.curve: dict[int, EpisodeStats] = {}
        self.best: Checkpoint | None = None
        self._due = self._mark_after(0)

    def _mark_after(self, timesteps: int) -> float:
        count = self.protocol.n_evaluations
        marks = (self.budget * index // count for index in range(1, count + 1))
        return next((mark for mark in marks if mark > timesteps), math.inf)

    def _on_step(self) -> bool:
        if self.num_timesteps > self.budget:
            return self.protocol.final
        upcoming = self.num_timesteps + self.model.n_envs
        if upcoming > self._due:  # the last step that does not pass the mark
            self._due = self._mark_after(upcoming - 1)
            self._validate()
        return True

    def _on_training_end(self) -> None:
        if self.num_timesteps <= self.budget:  # a rollout ended on the budget, so one more update counts
            self._validate()

    def _validate(self) -> None:
        stats = self.curve[self.num_timesteps] = score(
            self.run, self.model, self.env, "validation", self.protocol.eval_episodes
        )
        # Of equals, the one that has trained longer
        if not self.protocol.final and (self.best is None or self._rank(stats) >= self._rank(self.best.stats)):
            self.best = Checkpoint(self.num_timesteps, stats, Snapshot.of(self.model))

    def _rank(self, stats: EpisodeStats) -> tuple[float, ...]:
        # Rounded, so that float noise in returns that are all alike breaks no tie
        limits = MetricRule(self.run.metrics, self.model).limits
        *first, last = rank(stats, limits, by_mean=stats.success_rate is None)
        return *first, float(f"{last:.4g}")
