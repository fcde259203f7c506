"""The monitor files of a run, with the column that the zoo's ``plot_train -y success`` reads."""

import csv
import io
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import ResultsWriter

from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.files import run_files
from sb3_hybrid.files.writing import atomic_write

_SUCCESS = "is_success"


class MonitorFiles(BaseCallback):
    """
    Writes what each env's ``Monitor`` reports, in its format, and goes on with the files of a resumed run.

    ``Monitor`` cannot log success itself: it fails on an episode without the flag, and sits inside the wrappers that
    may set it.

    :param folder: The run's folder.
    :param env_id: For the files' headers.
    :param keywords: What the monitors report besides return, length and time.
    """

    reads_policy_outputs = False

    def __init__(self, folder: Path, env_id: str, keywords: Sequence[str] = ()) -> None:
        super().__init__()
        self.folder = folder
        self.env_id = env_id
        self.keywords = tuple(keywords)
        self._rule = SuccessRule()
        self._files: list[_File] = []

    def _on_training_start(self) -> None:
        header: dict[str, float | str] = {"t_start": time.time(), "env_id": self.env_id}
        for index in range(self.training_env.num_envs):
            if not (path := self.folder / run_files.MONITOR.format(index)).exists():
                ResultsWriter(str(path), header, self.keywords).close()
            self._files.append(_File(path))

    def _on_step(self) -> bool:
        for index in self.locals["dones"].nonzero()[0]:
            info = self.locals["infos"][index]
            if "episode" not in info:  # a lost life in an Atari game
                continue
            flag = self._rule.flag(info)
            if flag is not None and _SUCCESS not in self._files[index].rows.fieldnames:
                for file in self._files:
                    file.add_success_column()
            self._files[index].write(info["episode"] | {_SUCCESS: bool(flag)})
        return True

    def close(self) -> None:
        for file in self._files:
            file.handle.close()


class _File:
    """One monitor file, open for appending."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open()

    def write(self, episode: dict[str, Any]) -> None:
        self.rows.writerow(episode | {"t": round(time.time() - self.start, 6)})
        self.handle.flush()

    def add_success_column(self) -> None:
        """The env has shown that it flags its wins, so the episodes before had none."""
        self.handle.close()
        text = io.StringIO(newline="")
        with self.path.open(newline="") as file:
            text.write(file.readline())
            columns, *rows = csv.reader(file)
        if _SUCCESS not in columns:
            csv.writer(text).writerows([[*columns, _SUCCESS], *([*row, False] for row in rows)])
            with atomic_write(self.path) as file:
                file.write(text.getvalue().encode(self.handle.encoding))
        self._open()

    def _open(self) -> None:
        with self.path.open(newline="") as file:
            self.start = json.loads(file.readline().removeprefix("#"))["t_start"]
            columns = next(csv.reader(file))
        self.handle = self.path.open("a", newline="")
        self.rows = csv.DictWriter(self.handle, columns, extrasaction="ignore")
