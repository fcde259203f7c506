import errno
import multiprocessing
import os
import pickle
import signal
import tempfile
from unittest.mock import Mock

import numpy as np
import pytest
from stable_baselines3 import A2C

from sb3_hybrid.evaluation import SuccessEvalCallback, TrainingRecorder
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from sb3_hybrid.files.writing import atomic_write, write_together
from tests.evaluation.toys import Guess, evaluations, tiny


def callbacks(folder, *results):
    options = {"log_path": folder, "best_model_save_path": folder, "verbose": 0}
    evaluator = SuccessEvalCallback(evaluations(*results), n_eval_episodes=4, eval_freq=4, **options)
    return [evaluator, TrainingRecorder(folder, plot=False)]


def train_until_killed(model, folder, name):
    replace = os.replace

    def die(draft, path):
        if path.name == name and model.num_timesteps > 5:
            os.truncate(draft, 100)
            os.kill(os.getpid(), signal.SIGKILL)
        replace(draft, path)

    os.replace = die
    A2C.train = lambda self: None  # autograd does not survive a fork
    model.learn(5, callbacks(folder, (3, 0)), reset_num_timesteps=False)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "best_step", "timesteps"),
    [
        ("best_model.zip", 4, [4, 5]),
        ("best_vecnormalize.pkl", 4, [4, 5]),
        ("evaluations.npz", 8, [4, 5]),
        ("training.json", 8, [4, 5, 8, 10]),
    ],
)
def test_killed_in_the_middle_of_a_save(tmp_path, name, best_step, timesteps):
    model = tiny(normalize=True).learn(5, callbacks(tmp_path, (2, 0)))
    child = multiprocessing.get_context("fork").Process(target=train_until_killed, args=(model, tmp_path, name))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL

    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == timesteps
    assert list(TrainingRecord.load(tmp_path / "training.json").timesteps) == [2, 4]
    pickle.loads((tmp_path / "best_vecnormalize.pkl").read_bytes())
    resumed = A2C.load(tmp_path / "best_model.zip", tiny(normalize=True).get_env())
    resumed.learn(5, callbacks(tmp_path, (1, 0)), reset_num_timesteps=False)

    assert A2C.load(tmp_path / "best_model.zip").num_timesteps == best_step
    statistics = pickle.loads((tmp_path / "best_vecnormalize.pkl").read_bytes())
    assert statistics.obs_rms.count == pytest.approx(best_step + 1, abs=0.01)
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [*timesteps, best_step + 4, best_step + 5]
    assert not list(tmp_path.glob(".*"))


def fill_disk(monkeypatch, after=0):
    calls = iter(range(after))

    def fsync(descriptor):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, monkeypatch):
    model = tiny().learn(5, callbacks(tmp_path, (2, 0)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    fill_disk(monkeypatch)
    with pytest.raises(OSError, match=r"best_model\.zip: the disk is full") as caught:
        model.learn(5, callbacks(tmp_path, (4, 0)), reset_num_timesteps=False)
    assert caught.value.errno == errno.ENOSPC
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_files_written_together_are_replaced_together(tmp_path, monkeypatch):
    write_together({tmp_path / "a": b"old", tmp_path / "b": b"old"})
    fill_disk(monkeypatch, after=1)
    with pytest.raises(OSError, match="disk is full"):
        write_together({tmp_path / "a": b"new", tmp_path / "b": b"new"})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old", b"old"]


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "new" / "file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert not list((tmp_path / "new").iterdir())


@pytest.mark.parametrize("make", [TrainingRecorder, lambda folder: SuccessEvalCallback(Guess(), log_path=folder)])
@pytest.mark.parametrize("obstacle", ["file", "permissions"])
def test_an_unwritable_folder_is_refused_before_training(tmp_path, monkeypatch, make, obstacle):
    folder = tmp_path / "run"
    if obstacle == "file":
        folder.touch()
    else:
        folder.mkdir(0o500)
        if os.access(folder, os.W_OK):  # root writes anywhere
            monkeypatch.setattr(tempfile, "TemporaryFile", Mock(side_effect=PermissionError(errno.EACCES, "denied")))
    model = tiny()
    with pytest.raises(OSError, match=r"Cannot write to .*run: .*another folder"):
        model.learn(5, make(folder))
    assert model.num_timesteps == 0
