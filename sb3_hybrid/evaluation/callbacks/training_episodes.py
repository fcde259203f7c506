"""The episodes that a model plays while it trains, as both callbacks follow them."""

from collections import deque
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_hybrid.evaluation.episodes.accumulator import EpisodeAccumulator
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.statistics import Episode, metric_key
from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.utils.logging import record

_WINDOW = 100  # as for SB3's own rollout/ values


class TrainingEpisodes:
    """Turns a callback's steps into episodes, and logs the success rate and the metrics of the latest."""

    def __init__(self, model: BaseAlgorithm, success: SuccessRule, metrics: MetricRule) -> None:
        env = model.get_env()
        assert env is not None
        self.metrics = metrics
        self.has_flag = False
        self._model, self._env = model, env
        self._first_timestep = model.num_timesteps
        self._accumulator = EpisodeAccumulator.following(env, success, metrics)
        self._wins: deque[bool] = deque(maxlen=_WINDOW)
        self._values: dict[str, deque[float]] = {name: deque(maxlen=_WINDOW) for name in metrics.sources}
        self._unlogged = False
        self._dumps_mid_rollout = isinstance(model, OffPolicyAlgorithm)

    def continued_by(self, model: BaseAlgorithm) -> bool:
        """Whether ``model`` trains on from the last step seen here, within episodes that are being counted."""
        same = model is self._model and model.get_env() is self._env
        return same and model.num_timesteps > 0 and self.missed_steps() in (0, 1)

    @property
    def timesteps(self) -> int:
        """The model's count at the last step that was counted."""
        return self._first_timestep + self._accumulator.n_steps * self._env.num_envs

    def missed_steps(self) -> float:
        """How far the model is ahead of the counted steps. It is 1 if Ctrl-C fell between a step and its callbacks."""
        return (self._model.num_timesteps - self.timesteps) / self._env.num_envs

    def step(self, locals_: dict[str, Any]) -> dict[int, Episode]:
        """Count a step from a callback's ``locals``, and return the episodes that it ended."""
        ended = self._accumulator.step(locals_["rewards"], locals_["dones"], locals_["infos"])
        if ended:
            for episode in ended.values():
                self._wins.append(bool(episode.success))
                self.has_flag |= episode.success is not None
                for name, value in episode.metrics.items():
                    self._values[name].append(value)
            self._unlogged = True
            if self._dumps_mid_rollout:
                self.log()
        return ended

    def log(self) -> None:
        """Record the means over the latest episodes, for the model's next dump."""
        if self._dumps_mid_rollout and not self._unlogged:  # its rollouts are a step long, and it dumps after episodes
            return
        self._unlogged = False
        # SB3 writes rollout/success_rate itself, after us, and leaves out the episodes that have no flag.
        if self.has_flag and self._wins:
            self._model.logger.record("rollout/recent_success_rate", self._wins.count(True) / len(self._wins))
        for name, values in self._values.items():
            if values:
                record(self._model.logger, f"rollout/{metric_key(name)}", sum(values) / len(values))
