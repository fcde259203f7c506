"""Saving a run as it trains, so that it can be resumed even after it is killed."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_hybrid.evaluation import TrainingRecorder
from sb3_hybrid.evaluation.records.snapshot import Snapshot
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import atomic_write, discard_partial_files, write_together

_INTERVAL = 30.0  # seconds
_TIME_SHARE = 1 / 20  # the most that saving the replay buffer, or the record, may take
_LARGE_BUFFER = 2**30  # bytes


class Autosave(BaseCallback):
    """
    Writes a run's models, statistics, replay buffer and record: at each evaluation, at each checkpoint, and in between.

    :param folder: The run's folder.
    :param recorder: Saved from here, so that the record never runs ahead of the model that training resumes from.
    :param eval_freq: The timesteps between evaluations, or 0 or less for none.
    :param checkpoints: The step counts at which to keep a numbered copy of the model.
    :param keep_buffer: Whether the user asked for the replay buffer. If not, a finished run's is deleted, and a large
        one is saved only when training stops early.
    """

    reads_policy_outputs = False

    def __init__(
        self, folder: Path, recorder: TrainingRecorder, eval_freq: int, checkpoints: range, keep_buffer: bool
    ) -> None:
        super().__init__()
        self.folder = folder
        self.recorder = recorder
        self.eval_freq = eval_freq
        self.checkpoints = checkpoints
        self.keep_buffer = keep_buffer
        self._not_before: dict[str, float] = {}

    def save_last(self, name: str, finished: bool) -> None:
        """Save the model that training ended with. It comes first, so that a full disk costs only the buffer."""
        write_together(Snapshot.of(self.model).files(self.folder / name))
        autosave = self.folder / run_files.AUTOSAVE
        for path in (autosave, run_files.statistics_of(autosave)):
            path.unlink(missing_ok=True)
        if finished and not self.keep_buffer:
            (self.folder / run_files.REPLAY_BUFFER).unlink(missing_ok=True)
        else:
            self._save_buffer()

    def save_after_error(self) -> None:
        with _warn_on_failure():
            self._save_model(run_files.AUTOSAVE)
            self.recorder.save()
            self._save_buffer()

    def _on_training_start(self) -> None:
        discard_partial_files(self.folder, "*")
        self._schedule()

    def _schedule(self) -> None:
        steps, marks = self.num_timesteps, self.checkpoints
        self._next_evaluation = (steps // self.eval_freq + 1) * self.eval_freq if self.eval_freq > 0 else math.inf
        self._next_checkpoint = next(iter(marks[len(range(marks.start, steps + 1, marks.step)) :]), math.inf)
        self._next_time = monotonic() + _INTERVAL

    def _on_step(self) -> bool:
        is_checkpoint = self.num_timesteps >= self._next_checkpoint
        if is_checkpoint or self.num_timesteps >= self._next_evaluation or monotonic() >= self._next_time:
            with _warn_on_failure():
                self._save_model(run_files.AUTOSAVE)
            if self.keep_buffer or self._buffer_bytes() < _LARGE_BUFFER:
                self._paced(self._save_buffer, force=is_checkpoint and self.keep_buffer)
            if is_checkpoint:
                with _warn_on_failure():
                    self._save_model(run_files.CHECKPOINT.format(self.num_timesteps))
            self._paced(self.recorder.save)
            self._schedule()
        return True

    def _paced(self, save: Callable[[], None], force: bool = False) -> None:
        if (start := monotonic()) >= self._not_before.get(save.__name__, start) or force:
            with _warn_on_failure():
                save()
            self._not_before[save.__name__] = start + (monotonic() - start) / _TIME_SHARE

    def _save_model(self, name: str) -> None:
        # A model that has diverged must not replace one that training could go on from
        if all(weight.isfinite().all() for weight in self.model.policy.parameters()):
            write_together(Snapshot.of(self.model).files(self.folder / name))

    def _save_buffer(self) -> None:
        if isinstance(self.model, OffPolicyAlgorithm):
            with atomic_write(self.folder / run_files.REPLAY_BUFFER) as file:
                self.model.save_replay_buffer(file)  # type: ignore[arg-type]

    def _buffer_bytes(self) -> int:
        observations = getattr(getattr(self.model, "replay_buffer", None), "observations", {})
        arrays = observations.values() if isinstance(observations, dict) else [observations]
        return 2 * sum(np.asarray(array).nbytes for array in arrays)  # doubled for the next observations


@contextmanager
def _warn_on_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        warnings.warn(f"Could not save: {error}", stacklevel=3)
