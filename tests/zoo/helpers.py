"""Running the command in this process, without letting the zoo change Gymnasium for other tests."""

import importlib
import pickle
import signal
import sys

import gymnasium as gym
import pytest
import yaml
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hybrid import HybridPPO
from sb3_hybrid.evaluation.callbacks import recorder
from sb3_hybrid.zoo.config import pick_config, read_configs
from sb3_hybrid.zoo.config_checks import check_config
from sb3_hybrid_cli import main

PLATFORM = "sb3_hybrid/Platform-v0"
TINY_PPO = {"n_timesteps": 128, "policy": "HybridPolicy", "n_envs": 2, "n_steps": 32, "batch_size": 32, "n_epochs": 1}
TINY_OFF_POLICY = {
    **{"n_timesteps": 40, "policy": "HybridPolicy", "learning_starts": 32, "batch_size": 8, "buffer_size": 100},
    "policy_kwargs": {"net_arch": [8]},
}
ENVS = "tests.zoo.user_envs"
CUE = ("--env", "Cue-v0", "--gym-packages", ENVS)
QUIET = ("--verbose", 0, "--eval-episodes", 4, "--seed", 0)
TEXT = "Env-v0:  # é\n  n_timesteps: 1e5\n  policy: HybridPolicy\n  n_steps: !!float 2e2\n  gamma: 99e-2\n"

_TIME_LIMIT_OWNERS = (gym.wrappers, gym.wrappers.common, gym.envs.registration)
_time_limit = gym.wrappers.TimeLimit
_patched_time_limit = importlib.import_module("rl_zoo3.gym_patches").PatchedTimeLimit
for _owner in _TIME_LIMIT_OWNERS:
    _owner.TimeLimit = _time_limit


@pytest.fixture(autouse=True, scope="module")
def zoo_process():
    """Gymnasium as the command sees it."""
    with pytest.MonkeyPatch.context() as patch:
        for owner in _TIME_LIMIT_OWNERS:
            patch.setattr(owner, "TimeLimit", _patched_time_limit)
        patch.setattr(sys, "path", list(sys.path))
        yield


def run(*arguments):
    assert main([*map(str, arguments), "--traceback"]) == 0


def refusal(capsys, *arguments):
    """The error line of a command that must fail."""
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 1
    (line,) = [line for line in capsys.readouterr().err.splitlines() if not line.startswith("Using ")]
    assert line.startswith("sb3-hybrid: error: ")
    return line


def write_config(path, env_id, config):
    path.write_text(yaml.safe_dump({env_id: config}))
    return path


def load_config(tmp_path, content, algorithm=HybridPPO):
    path = tmp_path / "config.yml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return check_config(pick_config(read_configs(path), "Env-v0", path), algorithm, "here")


def train(tmp_path, config, *flags):
    """Train on Cue, or on the --env among the flags, and return the run's folder."""
    before = set(tmp_path.glob("*/*"))
    path = write_config(tmp_path / "config.yml", "default", config)
    run("train", *CUE, "-conf", path, "-f", tmp_path, *QUIET, *flags)
    new = set(tmp_path.glob("*/*")) - before
    return next((each for each in new if each.is_dir() and each.name != "__pycache__"), None)


def count(path):
    """The observations that a VecNormalize has seen."""
    return round(pickle.loads(path.read_bytes()).obs_rms.count)


class Killed(BaseException):
    """As with SIGKILL, nothing is saved on the way out."""


class End(BaseCallback):
    def __init__(self, step, how):
        super().__init__()
        self.step, self.how = step, how

    def _on_step(self):
        if self.num_timesteps == self.step and not End.has_ended:
            End.has_ended = True
            if self.how.startswith("SIG"):
                signal.raise_signal(signal.Signals[self.how])
            elif self.how == "kill":
                recorder._unfinished.clear()
                raise Killed
            else:
                raise RuntimeError("the simulator broke")
        return True


def end_at(step, how):
    """The config that ends a run once, at that step: by a signal, a "kill" or an "error"."""
    End.has_ended = False
    return {"callback": [{f"{__name__}.End": {"step": step, "how": how}}]}
