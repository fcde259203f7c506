"""What ``SuccessEvalCallback`` keeps of a run: its evaluations, its best model and its successful episodes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_hybrid.evaluation.episodes.statistics import EpisodeStats, outranks
from sb3_hybrid.evaluation.records.best_model import BestModel
from sb3_hybrid.evaluation.records.history import Evaluation, load_history, save_history
from sb3_hybrid.evaluation.records.storage import set_aside, unless_in_use
from sb3_hybrid.evaluation.records.trajectories import saved_episodes
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import PathLike, check_writable, discard_partial_files


class EvaluationStore:
    """
    The history of evaluations, and the files that go with it. A folder that is None is not written.

    :param keep_every_best: Whether to keep a copy of each best model under its step count.
    """

    def __init__(
        self,
        history_folder: PathLike | None,
        model_folder: PathLike | None,
        episode_folder: PathLike | None,
        keep_every_best: bool,
    ) -> None:
        for folder in (history_folder, model_folder, episode_folder):
            if folder is not None:
                check_writable(folder)
        self.history: list[Evaluation] = []
        self.episode_folder = None if episode_folder is None else Path(episode_folder)
        self._history_path = None if history_folder is None else Path(history_folder, run_files.EVALUATIONS)
        self._best_model = None if model_folder is None else BestModel(Path(model_folder), keep_every_best)

    def start_new_run(self, advice: str | None = None) -> None:
        """Forget the history, and move an earlier run's files out of the way."""
        leftovers = [] if self._best_model is None else self._best_model.files()
        if self._history_path is not None:
            leftovers.append(self._history_path)
        if self.episode_folder is not None:
            leftovers += saved_episodes(self.episode_folder)
        set_aside(leftovers, advice)
        self.history = []
        if self._best_model is not None:
            self._best_model.evaluation = None

    def continue_run(self, history: list[Evaluation], setting: str) -> None:
        """
        Take up what is on disk, unless its scores come from another setting.

        :param history: The evaluations in memory, for a run that has no file of them.
        :param setting: From :func:`describe_setting`.
        """
        self.history = history
        if self._history_path is not None and self._history_path.exists():
            discard_partial_files(self._history_path.parent, self._history_path.name)
            stored = load_history(self._history_path)
            # The latest evaluations are missing from a file that could not be replaced
            if not history or len(stored) > len(history) or _timesteps(stored) != _timesteps(history)[: len(stored)]:
                self.history = stored
        if self._best_model is not None:
            self._best_model.resume(self.history)
        earlier = {each.setting for each in self._evaluations()} - {"", setting}
        if setting and earlier:
            self.start_new_run(f"They were scored on {min(earlier)}, and evaluation is now on {setting}.")

    def best_stats(self, limits: Mapping[str, float]) -> EpisodeStats | None:
        """The best evaluation so far, whether or not its model was saved."""
        best = None
        for stats in map(Evaluation.stats, self._evaluations()):
            if outranks(stats, best, limits):
                best = stats
        return best

    def add(self, evaluation: Evaluation, candidate: BaseAlgorithm | None, limits: Mapping[str, float]) -> None:
        """
        Add an evaluation.

        :param candidate: Its model, to be saved if it beats the saved one. None if it is not worth saving.
        """
        self.history.append(evaluation)
        # The model goes first, so that the history never tells of a best that was lost in a crash.
        if self._best_model is not None and candidate is not None:
            self._best_model.offer(candidate, evaluation, limits)
        self.save()

    def save(self) -> None:
        """Write the history, and a best model that could not be written before."""
        if self._best_model is not None:
            self._best_model.write_pending()
        if self._history_path is not None:
            with unless_in_use():
                save_history(self._history_path, self.history)

    def _evaluations(self) -> list[Evaluation]:
        saved = None if self._best_model is None else self._best_model.evaluation
        return self.history if saved is None else [saved, *self.history]


def describe_setting(setting: Any, env: VecEnv) -> str:
    """The conditions that scores are valid for, as text: ``setting``, else the env's id and arguments, else nothing."""
    # Only in this process: a spec that does not pickle would crash the worker that it is fetched from
    if setting is None and isinstance(base := env.unwrapped, DummyVecEnv):
        spec = base.envs[0].unwrapped.spec
        if spec is not None:
            setting = {"env": spec.id, "kwargs": {key: v for key, v in spec.kwargs.items() if key != "render_mode"}}
    return "" if setting is None else json.dumps(_comparable(setting), sort_keys=True)


def _comparable(value: Any) -> Any:
    """JSON values that are the same in another process, and for 20 and 20.0. An object stands for its class."""
    if isinstance(value, Mapping):
        return {str(key): _comparable(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _comparable(value.tolist())
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, Path):
        return str(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def _timesteps(history: list[Evaluation]) -> list[int]:
    return [each.timesteps for each in history]
