import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sb3_hybrid import HybridPPO
from sb3_hybrid.zoo.training.stopping import StopOnSignal
from tests.zoo.helpers import CUE, PLATFORM, QUIET, TINY_PPO, count, write_config


def test_a_signal_waits_for_the_next_step_and_the_handlers_come_back():
    stop, before = StopOnSignal(patience=60), signal.getsignal(signal.SIGINT)
    model = HybridPPO("HybridPolicy", PLATFORM, n_steps=64, seed=0)
    with stop.listening(), pytest.raises(KeyboardInterrupt), stop.interruptible():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        model.learn(128, stop)
    assert model.num_timesteps == 1 and signal.getsignal(signal.SIGINT) is before


def test_a_step_that_never_comes_is_not_waited_for():
    stop, saved = StopOnSignal(patience=0.01), []
    with pytest.raises(SystemExit, match="143"), stop.listening():
        with pytest.raises(KeyboardInterrupt), stop.interruptible():
            signal.raise_signal(signal.SIGTERM)
            time.sleep(60)
        signal.raise_signal(signal.SIGTERM)  # saving is not interrupted
        saved.append(True)
    assert saved


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 143)])
def test_a_signal_to_all_processes_of_a_run_loses_nothing(tmp_path, number, status):
    config = write_config(tmp_path / "config.yml", "Cue-v0", TINY_PPO | {"normalize": True, "n_timesteps": 10**8})
    flags = [*CUE, *QUIET, "-conf", config, "-f", tmp_path, "--vec-env", "subproc", "--eval-freq", 256]
    folder = tmp_path / "hybrid_ppo" / "Cue-v0_1"
    command = [sys.executable, "-m", "sb3_hybrid", "train", *map(str, flags)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], start_new_session=True) as job:
        while job.poll() is None and not (folder / "evaluations.npz").exists():
            time.sleep(0.05)
        os.killpg(job.pid, number)
    assert job.returncode == status
    steps = HybridPPO.load(folder / "Cue-v0.zip").num_timesteps
    assert steps >= 256 and count(folder / "Cue-v0" / "vecnormalize.pkl") == steps + 2
