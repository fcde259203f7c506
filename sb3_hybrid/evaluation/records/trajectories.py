"""Saving and loading successful episodes, step by step."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.evaluation.episodes.playing import Step
from sb3_hybrid.evaluation.records.nested_arrays import pack, unpack
from sb3_hybrid.evaluation.records.storage import reading
from sb3_hybrid.files import run_files
from sb3_hybrid.files.formats import EPISODE
from sb3_hybrid.files.writing import PathLike, atomic_write, discard_partial_files


@dataclass(frozen=True, eq=False)
class Trajectory:
    """
    The steps of one episode: on ``observations[t]`` the agent took ``actions[t]`` and got ``rewards[t]``.

    :param observations: Not normalised. One array, or a list with a dict or tuple per step.
    :param actions: As the evaluation env took them. One array, or a list with a dict or tuple per step.
    :param rewards: Not normalised.
    :param timesteps: How long the model had trained.
    """

    observations: np.ndarray | list[Any]
    actions: np.ndarray | list[Any]
    rewards: np.ndarray
    timesteps: int


def load_episodes(path: PathLike) -> list[Trajectory]:
    """
    Load the episodes that :class:`SuccessEvalCallback` saved, oldest first. Nothing is unpickled.

    :param path: Its ``episodes_save_path``, or one file in that folder.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. Pass the episodes_save_path of a SuccessEvalCallback.")
    return [_load(file) for file in (saved_episodes(path) if path.is_dir() else [path])]


def saved_episodes(folder: Path) -> list[Path]:
    """The episode files in a folder, oldest first."""
    paths = (path for path in folder.glob(run_files.EPISODE.format("*")) if _number(path).isdigit())
    return sorted(paths, key=lambda path: int(_number(path)))


class TrajectoryCollector:
    """
    Follows one evaluation, as the ``on_step`` of ``play``, and holds its latest successful episodes.

    :param n_envs: The number of envs.
    :param limit: The most episodes to hold, and to leave in the folder.
    """

    def __init__(self, n_envs: int, limit: int) -> None:
        self.limit = limit
        self._running: list[list[tuple[Any, Any, float]]] = [[] for _ in range(n_envs)]
        self._successful: deque[list[tuple[Any, Any, float]]] = deque(maxlen=limit)

    def __call__(self, step: Step) -> None:
        for index, steps in enumerate(self._running):
            steps.append((take_row(step.observations, index), step.actions[index], float(step.rewards[index])))
        for index, episode in step.ended.items():
            if episode.success:
                self._successful.append(self._running[index][-episode.length :])  # without any that was abandoned
            self._running[index] = []

    def save(self, folder: Path, timesteps: int) -> None:
        """Add a file for each episode held, then delete the oldest files beyond the limit."""
        discard_partial_files(folder, run_files.EPISODE.format("*"))
        files = saved_episodes(folder)
        first = int(_number(files[-1])) + 1 if files else 1
        for number, steps in enumerate(self._successful, start=first):
            observations, actions, rewards = zip(*steps, strict=True)
            arrays: dict[str, Any] = {**pack("observations", observations), **pack("actions", actions)}
            files.append(folder / run_files.EPISODE.format(f"{number:06d}"))
            with atomic_write(files[-1]) as file:
                np.savez_compressed(file, version=EPISODE.version, timesteps=timesteps, rewards=rewards, **arrays)
        for path in files[: -self.limit]:
            with suppress(PermissionError):  # it is in use, so the next save deletes it
                path.unlink()


def _number(path: Path) -> str:
    return path.stem.removeprefix("episode_")


def _load(path: Path) -> Trajectory:
    with reading(path, "a saved episode"), open(path, "rb") as file, np.load(file) as archive:
        arrays = dict(archive)
        EPISODE.check(arrays["version"], path)
        observations, actions = unpack("observations", arrays), unpack("actions", arrays)
        return Trajectory(observations, actions, arrays["rewards"], int(arrays["timesteps"]))
