"""What a check reports."""

import contextlib
import traceback
from pathlib import Path

import gymnasium
import numpy
import stable_baselines3

PACKAGE = Path(__file__).parents[2]
LIBRARIES = [PACKAGE, *(Path(module.__path__[0]) for module in (gymnasium, numpy, stable_baselines3))]
CONTRACT = (
    "reset() must return (observation, info), and step() (observation, reward, terminated, truncated, info). The "
    "observation must have the keys and shapes of observation_space, the reward must be one number, and info a dict."
)


class Finding(str):
    """
    One problem with an env, and its fix.

    :param message: The text.
    :param fatal: Whether the problem would stop training.
    """

    fatal: bool

    def __new__(cls, message: str, fatal: bool = False) -> "Finding":
        finding = super().__new__(cls, message)
        finding.fatal = fatal
        return finding


def failure(error: Exception, when: str) -> Finding:
    """
    Report an exception.

    :param when: What was being done, as the start of a sentence.
    """
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != contextlib.__file__]
    users = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, LIBRARIES))]
    if users:
        text = f"{type(error).__name__}: {error} ({users[-1].filename}, line {users[-1].lineno}, in {users[-1].name})"
    elif (frames[-1].line or "").startswith("raise"):
        text = str(error)  # a deliberate refusal, which names its own fix
    else:
        text = f"{type(error).__name__}: {error}. {CONTRACT}"
    return Finding(f"{when} failed: {text}", fatal=True)
