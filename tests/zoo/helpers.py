"""Running the command in this process, without letting the zoo change Gymnasium for other tests."""

import importlib
import sys

import gymnasium as gym
import pytest
import yaml

from sb3_hybrid_cli import main

PLATFORM = "sb3_hybrid/Platform-v0"
TINY_PPO = {"n_timesteps": 128, "policy": "HybridPolicy", "n_envs": 2, "n_steps": 32, "batch_size": 32, "n_epochs": 1}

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
