"""Turning the steps of a vector env into episodes."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, unwrap_vec_normalize, unwrap_vec_wrapper

from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics, MetricTotals
from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats, without_large_values
from sb3_hybrid.evaluation.episodes.success import Success, SuccessRule


class EpisodeAccumulator:
    """
    Collects episodes from the steps of a vector env.

    Where a ``Monitor`` reports an episode, its return and length are used, as SB3 does.

    :param env: The ``VecEnv``, or just its number of envs. Given the env, rewards are read from before its
        ``VecNormalize``, and a lost life in an Atari game does not end an episode.
    :param success: What success is; see :func:`evaluate`.
    :param success_at_any_step: Whether a flag raised on any step counts, rather than only on the last.
    :param metrics: The info keys to measure; see :func:`evaluate`.
    :param on_done: Called with each :class:`Episode` as it ends.
    :param window: How many of the latest episodes to keep in ``episodes``. None keeps all.
    """

    def __init__(
        self,
        env: VecEnv | int,
        *,
        success: Success = None,
        success_at_any_step: bool = False,
        metrics: Metrics = None,
        on_done: Callable[[Episode], object] | None = None,
        window: int | None = None,
    ) -> None:
        self.on_done = on_done
        self.episodes: deque[Episode] = deque(maxlen=window)
        self._rule = SuccessRule(success, success_at_any_step)
        self._env = env if isinstance(env, VecEnv) else None
        self._normalizer = None if self._env is None else unwrap_vec_normalize(self._env)
        vec_monitor = None if self._env is None else unwrap_vec_wrapper(self._env, VecMonitor)
        # A VecMonitor outside a VecNormalize adds up normalised rewards.
        self._trust_monitor = vec_monitor is None or unwrap_vec_normalize(vec_monitor) is None
        self._monitored: bool | None = None

        n_envs = env.num_envs if isinstance(env, VecEnv) else env
        self.n_steps = 0
        self._returns = np.zeros(n_envs)
        self._starts = [0] * n_envs
        self._flags: list[bool | None] = [None] * n_envs
        self._measure(MetricRule(metrics))

    @classmethod
    def following(cls, env: VecEnv, success: SuccessRule, metrics: MetricRule) -> "EpisodeAccumulator":
        """An accumulator that keeps no episodes, and shares its rules with others."""
        accumulator = cls(env, success=success.success, success_at_any_step=success.any_step, window=0)
        accumulator._measure(metrics)
        return accumulator

    def _measure(self, metrics: MetricRule) -> None:
        self._metrics = metrics
        self._totals = MetricTotals(metrics, len(self._starts)) if metrics.sources else None

    def step(self, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict[str, Any]]) -> dict[int, Episode]:
        """
        Add what ``VecEnv.step`` returned.

        :param rewards: The reward of each env.
        :param dones: Whether each env's episode ended.
        :param infos: The info of each env.
        :return: The episodes that ended on this step, by the index of their env.
        """
        if len(dones) != len(self._starts):
            raise ValueError(f"This accumulator follows {len(self._starts)} envs, but got a step of {len(dones)}.")
        self.n_steps += 1
        self._returns += rewards if self._normalizer is None else self._normalizer.old_reward
        if self._rule.any_step:
            for index, info in enumerate(infos):
                if not self._flags[index] and (flag := self._rule.flag(info)) is not None:
                    self._flags[index] = flag
        if self._totals is not None:
            self._totals.add(infos)
        ended = {}
        for index in np.asarray(dones).nonzero()[0].tolist():
            if "episode" in infos[index] or not self._only_lost_a_life(index, infos[index]):
                ended[index] = self._finish(index, infos[index])
        return ended

    def stats(self) -> EpisodeStats | None:
        """Summarise the episodes kept so far, or return None if there are none."""
        if not self.episodes:
            return None
        self._metrics.check_seen()
        return EpisodeStats(self.episodes)

    def _finish(self, index: int, info: dict[str, Any]) -> Episode:
        report = info.get("episode")
        if self._trust_monitor and isinstance(report, dict) and "r" in report and "l" in report:
            total_reward, length = report["r"], report["l"]
        else:
            total_reward, length = self._returns[index], self.n_steps - self._starts[index]
        metrics = {} if self._totals is None else self._totals.finish(index)
        episode = Episode(float(total_reward), int(length), self._flags[index], info, metrics)
        episode = replace(episode, success=self._rule.judge(episode))
        self._returns[index], self._starts[index], self._flags[index] = 0.0, self.n_steps, None
        if self.episodes.maxlen != 0:
            self.episodes.append(without_large_values(episode))
        if self.on_done is not None:
            self.on_done(episode)
        return episode

    def _only_lost_a_life(self, index: int, info: dict[str, Any]) -> bool:
        """Whether a wrapper outside the Monitor said "done" and then let the same episode go on."""
        if self._env is None or info.get("TimeLimit.truncated"):
            return False
        if self._monitored is None:
            self._monitored = any(self._env.env_is_wrapped(Monitor))
        # A real reset empties the Monitor's list of rewards.
        return self._monitored and len(self._env.get_attr("rewards", index)[0]) > 0
