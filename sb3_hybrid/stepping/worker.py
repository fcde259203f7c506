"""
What runs in a worker process: a group of envs, which answers the calls that come down a pipe.

Workers are sent this module's code, so it imports only what :mod:`~sb3_hybrid.stepping.group` may.
"""

import os
import pickle
import random
import signal
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from sb3_hybrid.stepping.group import EnvGroup

PARENT_CHECK_SECONDS = 0.5


class EpisodeTotals(gym.Wrapper):
    """Reports episodes as SB3's ``Monitor`` does, without loading torch into every worker."""

    def __init__(self, env: gym.Env):
        super().__init__(env)
        self._start = time.time()

    def reset(self, **kwargs: Any) -> Any:
        self._rewards: list[float] = []
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._rewards.append(float(reward))
        if terminated or truncated:
            total, elapsed = round(sum(self._rewards), 6), round(time.time() - self._start, 6)
            info = {**info, "episode": {"r": total, "l": len(self._rewards), "t": elapsed}}
        return observation, reward, terminated, truncated, info


class Host(EnvGroup):
    """A group whose answers hold all that another process needs to know."""

    def __init__(self) -> None:
        self.envs, self.failure = [], None

    def build(self, makers: Sequence[Callable[[], gym.Env]]) -> tuple[Any, ...]:
        envs = [make() for make in makers]
        super().__init__(envs, envs[0].observation_space)
        return envs[0].observation_space, envs[0].action_space, envs[0].metadata

    def reset_all(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any]]) -> tuple[Any, ...]:
        return self.reset(seeds, options), self.reset_infos

    def step_all(self, *arguments: Any) -> tuple[Any, ...]:
        outcome = self.step(*arguments)
        return *outcome, {index: self.reset_infos[index] for index in outcome[2].nonzero()[0].tolist()}

    def close(self) -> None:
        for env in self.envs:
            env.close()


def serve(pipe: Any, parent: int) -> None:
    """Answer each ``(method, arguments)`` with ``(result, None)``, or with ``(None, what went wrong)``."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()
    host = Host()
    with suppress(EOFError, OSError):  # the parent has closed the pipe
        while True:
            message = pipe.recv_bytes()
            try:
                method, arguments = pickle.loads(message)
                if method == "reset_all" and (seed := arguments[0][0]) is not None:
                    random.seed(seed)  # for envs that draw from the global generators
                    np.random.seed(seed % 2**32)
                host.failure = None
                reply = cloudpickle.dumps((getattr(host, method)(*arguments), None))
            except Exception as error:
                reply = cloudpickle.dumps((None, (_portable(error), traceback.format_exc(), host.failure)))
            pipe.send_bytes(reply)
    host.close()


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _exit_without(parent: int) -> None:
    """A parent that is killed cannot stop a worker that is busy in an env."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)
