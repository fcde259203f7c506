"""Finding the best checkpoint of a run within its budget."""

import math
from copy import deepcopy
from typing import Any, NamedTuple

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hybrid.benchmarking.plan import Protocol
from sb3_hybrid.evaluation import EpisodeStats, evaluate


class Checkpoint(NamedTuple):
    timesteps: int
    stats: EpisodeStats
    weights: dict[str, Any]
    vec_normalize: VecNormalize | None


class Validation(BaseCallback):
    """
    Play the same episodes at even intervals, keep the best checkpoint in memory, and stop at the budget.

    SB3 finishes the rollout that crosses the budget, and learns from it. No such checkpoint counts here.

    :param env: The env to play in.
    :param budget: The most timesteps that a checkpoint may have seen.
    :param protocol: How often and how long to play.
    :param seed: Picks the episodes.
    """

    def __init__(self, env: VecEnv, budget: int, protocol: Protocol, seed: int) -> None:
        super().__init__()
        self.env = env
        self.budget = budget
        self.protocol = protocol
        self.seed = seed
        self.curve: dict[int, EpisodeStats] = {}
        self.best: Checkpoint | None = None
        self._due = self._mark_after(0)

    def _mark_after(self, timesteps: int) -> float:
        count = self.protocol.n_evaluations
        marks = (self.budget * index // count for index in range(1, count + 1))
        return next((mark for mark in marks if mark > timesteps), math.inf)

    def _on_step(self) -> bool:
        if self.num_timesteps > self.budget:
            return False
        upcoming = self.num_timesteps + self.model.n_envs
        if upcoming > self._due:  # the last step that does not pass the mark
            self._due = self._mark_after(upcoming - 1)
            self._validate()
        return True

    def _on_training_end(self) -> None:
        if self.num_timesteps <= self.budget:  # a rollout ended on the budget, so one more update counts
            self._validate()

    def _validate(self) -> None:
        episodes, deterministic = self.protocol.eval_episodes, not self.protocol.stochastic
        stats = evaluate(self.model, self.env, episodes, deterministic=deterministic, seed=self.seed, warn=False)
        self.curve[self.num_timesteps] = stats
        if self.best is None or _rank(stats) >= _rank(self.best.stats):  # of equals, the one that has trained longer
            weights, normalizer = deepcopy((self.model.policy.state_dict(), self.model.get_vec_normalize_env()))
            self.best = Checkpoint(self.num_timesteps, stats, weights, normalizer)


def _rank(stats: EpisodeStats) -> tuple[float, float]:
    # Rounded, so that float noise in returns that are all alike breaks no tie
    score = stats.returns.score
    return stats.success_rate or 0.0, -math.inf if math.isnan(score) else float(f"{score:.4g}")
