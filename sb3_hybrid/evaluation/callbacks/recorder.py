"""Recording a training run."""

import atexit
import heapq
import math
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter

from sb3_hybrid.evaluation.callbacks.training_episodes import TrainingEpisodes
from sb3_hybrid.evaluation.episodes.checks import check_count
from sb3_hybrid.evaluation.episodes.metrics import MetricRule, Metrics, check_metrics
from sb3_hybrid.evaluation.episodes.normalization import note_normalization
from sb3_hybrid.evaluation.episodes.success import Success, SuccessRule
from sb3_hybrid.evaluation.plots.figures import save_figure
from sb3_hybrid.evaluation.plots.training_figure import draw
from sb3_hybrid.evaluation.records.storage import set_aside, unless_in_use
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import PathLike, check_writable, discard_partial_files

_TRAINING_KEYS = ("loss", "learning_rate", "policy_objective")  # endings of the keys to keep
_MAX_CHOICES = 8
_MAX_OPTIONS = 8
_SAMPLE_GAP = 1 / 200  # of the run so far, so that the number of samples grows as its logarithm
_SAVE_BUDGET = 1 / 20  # of the wall time, so that rewriting a growing file never costs more than a fixed share
_EPISODES_TO_SHOW_A_KEY = 20  # after which a metric's key that has not appeared is taken for a mistake

# No callback hears of an exception, so these may hold episodes that are not on disk. By the record's full path.
_unfinished: dict[Path, "TrainingRecorder"] = {}


class TrainingRecorder(BaseCallback):
    """
    Record every training episode, the losses, the learning rates, the use of each choice and any evaluations,
    in ``training.json``, and draw them in ``training.png``.

    A continued run adds to the record; a new one moves it to ``previous_run_<n>``. After Ctrl-C or an exception,
    the latest episodes are written when training starts again in that folder, or when Python exits.

    :param folder: Where the two files go.
    :param window: The number of episodes in a moving average.
    :param save_interval: The least number of seconds between two saves during training. Slow saves are spaced
        further, to take at most a twentieth of the time.
    :param plot: Whether to draw the figure, which needs the ``plot`` extra. A failure to draw is only a warning.
    :param success: What success is; see :func:`evaluate`.
    :param success_at_any_step: Whether a flag raised on any step counts, rather than only on the last.
    :param metrics: The info keys to record for each episode; see :func:`evaluate`.
    """

    reads_policy_outputs = False

    def __init__(
        self,
        folder: PathLike,
        *,
        window: int = 100,
        save_interval: float = 30.0,
        plot: bool = True,
        success: Success = None,
        success_at_any_step: bool = False,
        metrics: Metrics = None,
    ) -> None:
        super().__init__()
        check_count("window", window)
        if not isinstance(save_interval, (int, float)) or not save_interval >= 0:
            raise ValueError(f"save_interval must be a number of seconds, 0 or more, not {save_interval!r}.")
        self.folder = Path(folder)
        self.window = window
        self.save_interval = save_interval
        self.plot = plot
        self.metrics = check_metrics(metrics)
        self._rule = SuccessRule(success, success_at_any_step)
        self._record = TrainingRecord(window)
        self._episodes: TrainingEpisodes | None = None
        self._ended = False
        self._plot_failed = False

    def summary(self) -> dict[str, float | None]:
        """
        Return ``n_episodes``, the latest moving averages ``return``, ``length`` and ``success_rate``, and the best
        so far, ``best_return`` and ``best_success_rate``. Each metric's moving average is under ``metrics/<key>``.
        What is not known yet is None.
        """
        averages = self._record.averages()
        summary: dict[str, float | None] = {"n_episodes": len(self._record.timesteps)}
        for name in ("return", "length", "success_rate", "best_return", "best_success_rate", *averages):
            values = averages.get(name, np.empty(0))
            summary[name] = float(values[-1]) if len(values) and not math.isnan(values[-1]) else None
        return summary

    def save(self) -> None:
        """Write both files now. This is done for you during and after training."""
        self._save_record(self.folder / run_files.TRAINING_LOG)
        if not self.plot:
            return
        try:
            save_figure(draw([self._record], [self._record.algorithm]), self.folder / run_files.TRAINING_PLOT)
        except Exception as error:  # a failed plot must not stop training
            if not self._plot_failed:
                self._plot_failed = True
                warnings.warn(
                    f"Could not draw {run_files.TRAINING_PLOT}: {error}. Training goes on, and "
                    f"plot_training({str(self.folder)!r}) can draw it later.",
                    stacklevel=2,
                )

    def _save_record(self, path: Path) -> None:
        with unless_in_use():
            self._record.save(path)
        self._file_time = _modified(path)

    def _save_after_exception(self, path: Path) -> None:
        # A callback that comes before this one may have raised, on a step that is in the locals already
        assert self._episodes is not None
        if self._episodes.missed_steps() == 1 and self._live_locals.get("infos", self._infos) is not self._infos:
            for episode in self._episodes.step(self._live_locals).values():
                self._record.add_episode(self._episodes.timesteps, episode)
        # Unless the folder was deleted, or another process has gone on with the run
        if path.parent.is_dir() and _modified(path) == self._file_time:
            self._save_record(path)

    def _init_callback(self) -> None:
        check_writable(self.folder)
        note_normalization(self.model)

    def _on_training_start(self) -> None:
        path = self._path = (self.folder / run_files.TRAINING_LOG).resolve()
        discard_partial_files(self.folder, "training.*")
        for stale in [each for each, recorder in _unfinished.items() if each == path or recorder is self]:
            _unfinished.pop(stale)._save_after_exception(stale)
        if self._episodes is None or not self._episodes.continued_by(self.model):
            if self.num_timesteps == 0:
                set_aside([path, path.with_name(run_files.TRAINING_PLOT)])
            self._record = TrainingRecord.load(path) if path.exists() else TrainingRecord(self.window)
            self._episodes = TrainingEpisodes(self.model, self._rule, MetricRule(self.metrics, self.model))
        _unfinished[path], self._file_time = self, _modified(path)
        self._live_locals, self._infos = self.locals, None  # ``locals`` is replaced when training starts again
        self._check_keys_at = len(self._record.timesteps) + _EPISODES_TO_SHOW_A_KEY
        self._record.window = self.window
        self._record.algorithm = type(self.model).__name__
        self._ended = False
        self._next_sample = self.num_timesteps + 1
        self._next_save = monotonic() + self.save_interval
        others = [each for each in self.logger.output_formats if getattr(each, "recorder", None) is not self]
        self.logger.output_formats = [*others, _RecorderOutput(self)]

    def _on_rollout_start(self) -> None:
        # An update has just ended, and its values wait in the logger whether or not they will ever be dumped.
        if self.num_timesteps >= self._next_sample:
            self._next_sample = self.num_timesteps + max(1, int(self.num_timesteps * _SAMPLE_GAP))
            self._sample(self.logger.name_to_value)

    def _on_step(self) -> bool:
        assert self._episodes is not None
        self._infos = self.locals["infos"]
        for episode in self._episodes.step(self.locals).values():
            self._record.add_episode(self.num_timesteps, episode)
            if len(self._record.timesteps) == self._check_keys_at:
                self._episodes.metrics.check_seen()
        if (now := monotonic()) >= self._next_save:
            self.save()
            finished = monotonic()
            self._next_save = finished + max(self.save_interval, (finished - now) / _SAVE_BUDGET)
        return True

    def _on_rollout_end(self) -> None:
        assert self._episodes is not None
        self._episodes.log()

    def _on_training_end(self) -> None:
        assert self._episodes is not None
        self._sample(self.logger.name_to_value)
        self._ended = True
        self.save()
        _unfinished.pop(self._path, None)
        if len(self._record.timesteps) > self._check_keys_at - _EPISODES_TO_SHOW_A_KEY:
            self._episodes.metrics.check_seen()

    def _on_dump(self, values: Mapping[str, Any], step: int) -> None:
        """Catch evaluations, which are logged and dumped in one go."""
        if "eval/mean_reward" not in values or (self._ended and step != self.num_timesteps):
            return
        for key in values:
            if key.startswith("eval/"):
                self._add(step, key, values[key])
        if self._ended:
            self.save()  # the last evaluation, by a callback that comes after this one
        elif step >= self.model._total_timesteps:
            self._sample(values)  # by one that comes before: its dump clears the values of the last update

    def _sample(self, values: Mapping[str, Any]) -> None:
        choices: dict[str, list[str]] = {}
        for key, value in values.items():
            if key.startswith("train/") and key.endswith(_TRAINING_KEYS):
                self._add(self.num_timesteps, key, value)
            elif key.startswith("choices/"):
                choices.setdefault(key.rpartition("/")[0], []).append(key)
        for keys in list(choices.values())[:_MAX_CHOICES]:
            for key in heapq.nlargest(_MAX_OPTIONS, keys, key=values.__getitem__):
                self._add(self.num_timesteps, key, values[key])

    def _add(self, timesteps: int, key: str, value: Any) -> None:
        with suppress(TypeError, ValueError):  # a logger also takes text, images and videos
            self._record.add_metric(int(timesteps), key, float(value))


@atexit.register
def _save_unfinished() -> None:
    while _unfinished:
        path, recorder = _unfinished.popitem()
        try:
            recorder._save_after_exception(path)
        except OSError as error:
            print(f"The last episodes were not recorded. {error}", file=sys.stderr)


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


class _RecorderOutput(KVWriter):
    """An output format that shows a recorder what the logger dumps."""

    def __init__(self, recorder: TrainingRecorder) -> None:
        self.recorder = recorder

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        self.recorder._on_dump(key_values, step)

    def close(self) -> None:
        pass
