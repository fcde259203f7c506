"""Evaluating during training."""

import math
import warnings
from dataclasses import replace
from numbers import Real
from typing import Any

from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    EventCallback,
    StopTrainingOnNoModelImprovement,
)

from sb3_hybrid.evaluation.callbacks.store import EvaluationStore, describe_setting
from sb3_hybrid.evaluation.callbacks.training_episodes import TrainingEpisodes
from sb3_hybrid.evaluation.episodes.checks import check_count, check_eval_env, check_rate
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics, check_metrics
from sb3_hybrid.evaluation.episodes.normalization import check_statistics_fit, note_normalization
from sb3_hybrid.evaluation.episodes.players import ModelPlayer, at_size_of
from sb3_hybrid.evaluation.episodes.playing import make_eval_envs, play
from sb3_hybrid.evaluation.episodes.statistics import Episode, EpisodeStats, excess_cost, outranks
from sb3_hybrid.evaluation.episodes.success import Success, SuccessRule
from sb3_hybrid.evaluation.records.history import Evaluation
from sb3_hybrid.evaluation.records.trajectories import TrajectoryCollector
from sb3_hybrid.files.writing import PathLike
from sb3_hybrid.stepping.making import EnvSource, Workers, as_vec_env


class SuccessEvalCallback(EventCallback):
    """
    Evaluate during training and once at its end, keep the most successful model, and stop at a target.

    The best model has the highest success rate, then the highest mean − std of return. If the env has no success flag,
    it has the highest mean return. For a model with ``cost_limits``, meeting them comes first. Evaluating never changes
    training. A continued run keeps the history and the best model; a new one, or one with another ``setting``, moves
    them to ``previous_run_<n>``.

    ``last_stats`` and ``best_stats`` are the :class:`EpisodeStats` of the latest and the best evaluation, or None,
    and ``last_mean_reward`` and ``best_mean_reward`` are their mean returns.

    :param eval_env: An env of its own, an id or a callable, with the same wrappers as the training env.
        ``VecNormalize`` may be left out.
    :param callback_on_new_best: Called after each evaluation that beats all before it.
    :param callback_after_eval: Called after each evaluation.
    :param n_eval_episodes: The number of episodes in an evaluation.
    :param eval_freq: The *timesteps* between evaluations, whatever the number of envs, or a number of training
        episodes such as ``(200, "episode")``. With 0, the only evaluation is at the end.
    :param log_path: The folder for ``evaluations.npz``.
    :param best_model_save_path: The folder for ``best_model.zip`` and ``best_vecnormalize.pkl``.
    :param deterministic: Whether to take the policy's best action, rather than sample one.
    :param render: Whether to render ``eval_env`` after each step.
    :param verbose: 1 prints a line for each evaluation, 0 nothing.
    :param warn: Whether to warn, once, when an argument relies on a success flag and no episode has one.
    :param success: What success is; see :func:`evaluate`.
    :param success_at_any_step: Whether a flag raised on any step counts, rather than only on the last.
    :param metrics: The info keys to measure; see :func:`evaluate`.
    :param seed: With a seed, every evaluation plays the same episodes. Without, each plays new ones.
    :param min_success_to_save: Save no model until its success rate is at least this.
    :param keep_every_best: Also keep each saved model as ``best_model_<timesteps>_steps.zip``.
    :param stop_at_success: Stop training once the success rate is at least this, and any limits on cost are met.
    :param stop_min_episodes: Do not stop before this many training episodes.
    :param stop_consecutive: Do not stop until this many evaluations in a row have reached the target.
    :param episodes_save_path: The folder for successful episodes, which :func:`load_episodes` reads.
    :param max_saved_episodes: How many of them to keep. The latest are kept.
    :param setting: Plain values that describe the conditions of evaluation. Scores from other conditions are not
        compared with new ones. By default the env's id and arguments, if ``gym.make`` made it in this process.
    :param n_envs: As for :func:`evaluate`, and so is ``n_workers``.
    """

    reads_policy_outputs = False

    def __init__(
        self,
        eval_env: EnvSource,
        callback_on_new_best: BaseCallback | None = None,
        callback_after_eval: BaseCallback | None = None,
        n_eval_episodes: int = 50,
        eval_freq: int | tuple[int, str] = 10_000,
        log_path: PathLike | None = None,
        best_model_save_path: PathLike | None = None,
        deterministic: bool = True,
        render: bool = False,
        verbose: int = 1,
        warn: bool = True,
        *,
        success: Success = None,
        success_at_any_step: bool = False,
        metrics: Metrics = None,
        seed: int | None = None,
        min_success_to_save: float | None = None,
        keep_every_best: bool = False,
        stop_at_success: float | None = None,
        stop_min_episodes: int = 0,
        stop_consecutive: int = 1,
        episodes_save_path: PathLike | None = None,
        max_saved_episodes: int = 100,
        setting: Any = None,
        n_envs: int | None = None,
        n_workers: Workers = 1,
    ) -> None:
        super().__init__(callback_after_eval, verbose=verbose)
        check_count("n_eval_episodes", n_eval_episodes)
        check_count("stop_min_episodes", stop_min_episodes, least=0)
        check_count("stop_consecutive", stop_consecutive)
        check_count("max_saved_episodes", max_saved_episodes)
        check_rate("min_success_to_save", min_success_to_save)
        check_rate("stop_at_success", stop_at_success)
        if best_model_save_path is None and (keep_every_best or min_success_to_save is not None):
            raise ValueError("keep_every_best and min_success_to_save need a folder: pass best_model_save_path.")
        if stop_at_success is None and (stop_min_episodes > 0 or stop_consecutive > 1):
            raise ValueError("stop_min_episodes and stop_consecutive need a target: pass stop_at_success.")

        self.eval_env = as_vec_env(make_eval_envs(eval_env, n_eval_episodes, n_envs, n_workers, seed))
        self.callback_on_new_best = callback_on_new_best
        if callback_on_new_best is not None:
            callback_on_new_best.parent = self
        self.n_eval_episodes = n_eval_episodes
        self.eval_freq, self._by_episode = _parse_frequency(eval_freq)
        self.log_path = log_path
        self.best_model_save_path = best_model_save_path
        self.deterministic = deterministic
        self.render = render
        self.warn = warn
        self.metrics = check_metrics(metrics)
        self.seed = seed
        self.min_success_to_save = min_success_to_save
        self.keep_every_best = keep_every_best
        self.stop_at_success = stop_at_success
        self.stop_min_episodes = stop_min_episodes
        self.stop_consecutive = stop_consecutive
        self.episodes_save_path = episodes_save_path
        self.max_saved_episodes = max_saved_episodes
        self.setting = setting

        self.last_stats: EpisodeStats | None = None
        self.best_stats: EpisodeStats | None = None
        self.n_training_episodes = 0
        self._rule = SuccessRule(success, success_at_any_step)
        self._history: list[Evaluation] = []
        self._episodes: TrainingEpisodes | None = None
        self._evaluated_at: int | None = None  # the timestep of the last evaluation, until the weights change

    @property
    def last_mean_reward(self) -> float:
        return -math.inf if self.last_stats is None else self.last_stats.returns.mean

    @property
    def best_mean_reward(self) -> float:
        return -math.inf if self.best_stats is None else self.best_stats.returns.mean

    def _init_callback(self) -> None:
        if at_size_of(self.model, self.eval_env)[0] is self.model:
            check_eval_env(self.model, self.training_env, self.eval_env)
        check_statistics_fit(self.model.get_vec_normalize_env(), self.eval_env)
        note_normalization(self.model)
        folders = self.log_path, self.best_model_save_path, self.episodes_save_path
        self._store = EvaluationStore(*folders, self.keep_every_best)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.init_callback(self.model)

    def _on_training_start(self) -> None:
        super()._on_training_start()
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.on_training_start(self.locals, self.globals)
        self._setting = describe_setting(self.setting, self.eval_env)
        if self.num_timesteps == 0:
            self._store.start_new_run()
        else:
            self._store.continue_run(self._history, self._setting)
        self._history = self._store.history
        if self._episodes is None or not self._episodes.continued_by(self.model):
            self._metrics = MetricRule(self.metrics, self.model)
            self._episodes = TrainingEpisodes(self.model, self._rule, self._metrics)
            earlier = [each for each in self._history if each.timesteps <= self.num_timesteps]
            self.n_training_episodes = earlier[-1].training_episodes if earlier else 0
        self.last_stats = self._history[-1].stats() if self._history else None
        self.best_stats = self._store.best_stats(self._metrics.limits)
        self._episodes.has_flag |= self.best_stats is not None and self.best_stats.success_rate is not None
        self._evaluated_at = None
        self._schedule()

    @property
    def _progress(self) -> int:
        return self.n_training_episodes if self._by_episode else self.num_timesteps

    def _schedule(self) -> None:
        # Multiples of the frequency, so that neither a resume nor a step of many envs shifts the schedule.
        self._due = (self._progress // self.eval_freq + 1) * self.eval_freq if self.eval_freq > 0 else math.inf

    def _on_step(self) -> bool:
        assert self._episodes is not None
        self.n_training_episodes += len(self._episodes.step(self.locals))
        if self._progress < self._due:
            return True
        self._schedule()
        return self._evaluate()

    def _on_rollout_end(self) -> None:
        assert self._episodes is not None
        self._evaluated_at = None  # an update follows
        self._episodes.log()

    def _on_training_end(self) -> None:
        if self._evaluated_at != self.num_timesteps:
            self._evaluate()
        else:
            self._store.save()  # in case a file was in use

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        super().update_child_locals(locals_)
        if self.callback_on_new_best is not None:
            self.callback_on_new_best.update_locals(locals_)

    def _evaluate(self) -> bool:
        """Evaluate, save and tell the children. Return whether training should go on."""
        collector = None
        if self.episodes_save_path is not None:
            collector = TrajectoryCollector(self.eval_env.num_envs, self.max_saved_episodes)
        stats = self.last_stats = self._play(collector)
        self._evaluated_at = self.num_timesteps
        is_best = outranks(stats, self.best_stats, self._metrics.limits)
        if is_best:
            self.best_stats = stats
        evaluation = Evaluation.of(stats, self.num_timesteps, self.n_training_episodes, self._setting)
        worth_saving = not self.min_success_to_save or evaluation.reaches(self.min_success_to_save)
        self._store.add(evaluation, self.model if worth_saving else None, self._metrics.limits)
        if collector is not None and self._store.episode_folder is not None:
            collector.save(self._store.episode_folder, self.num_timesteps)

        if self.verbose >= 1:
            print(f"Evaluation at {self.num_timesteps} timesteps: {stats}{', a new best' if is_best else ''}")
        stats.log(self.logger)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)

        keep_going = not self._target_reached()
        if not keep_going and self.verbose >= 1:
            print(f"Reached the target success rate after {self.n_training_episodes} training episodes")
        if is_best:
            _count_as_improvement(self.callback)
            if self.callback_on_new_best is not None:
                keep_going = self.callback_on_new_best.on_step() and keep_going
        return self._on_event() and keep_going

    def _play(self, collector: TrajectoryCollector | None) -> EpisodeStats:
        assert self._episodes is not None
        statistics = self.model.get_vec_normalize_env()
        episodes = play(
            ModelPlayer(*at_size_of(self.model, self.eval_env), statistics, deterministic=self.deterministic),
            self.n_eval_episodes,
            self._rule,
            self._metrics,
            seed=self.seed,
            action_seed=None if self.model.seed is None else (self.model.seed, self.num_timesteps),
            render=self.render,
            on_step=collector,
        )
        self._episodes.has_flag |= any(episode.success is not None for episode in episodes)
        if self._episodes.has_flag:
            # The env is known to report wins, so an evaluation without any flag is 0%, not unknown.
            episodes = [replace(each, success=False) if each.success is None else each for each in episodes]
        elif self.warn:
            self.warn = False
            self._report_missing_flag(episodes)
        return EpisodeStats(episodes)

    def _report_missing_flag(self, episodes: list[Episode]) -> None:
        uses = self.min_success_to_save, self.stop_at_success, self.episodes_save_path
        if self._rule.expects_flag or any(use is not None for use in uses):
            message = self._rule.missing_flag_message(episodes)
            if self.min_success_to_save is not None:
                message += " No model is saved until min_success_to_save is reached."
            warnings.warn(message, stacklevel=2)
        elif self.verbose >= 1:
            print("No episode had a success flag, so models are ranked by mean return.")

    def _target_reached(self) -> bool:
        latest = self._history[-self.stop_consecutive :]
        return (
            self.stop_at_success is not None
            and self.n_training_episodes >= self.stop_min_episodes
            and len(latest) == self.stop_consecutive
            and all(each.reaches(self.stop_at_success) for each in latest)
            and not any(excess_cost(each.stats(), self._metrics.limits) for each in latest)
        )


def _parse_frequency(eval_freq: int | tuple[int, str]) -> tuple[int, bool]:
    """Split a frequency, written like SB3's ``train_freq``, into its number and whether it counts episodes."""
    pair: Any = eval_freq if isinstance(eval_freq, (tuple, list)) else (eval_freq, "step")
    match pair:
        case (Real() as count, "step" | "episode" as unit) if float(count).is_integer():
            return int(float(count)), unit == "episode"
    raise ValueError(f"eval_freq must be a number of timesteps, or a pair such as (200, 'episode'), not {eval_freq!r}.")


def _count_as_improvement(child: BaseCallback | None) -> None:
    """SB3's patience watches the best return only, and would run out while success climbs and return falls."""
    if isinstance(child, StopTrainingOnNoModelImprovement):
        child.last_best_mean_reward = -math.inf
    elif isinstance(child, CallbackList):
        for each in child.callbacks:
            _count_as_improvement(each)
