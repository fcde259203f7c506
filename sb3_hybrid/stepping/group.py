"""
The one loop that steps envs in turn and resets those that end.

Workers are sent this module's code, so it imports neither sb3_hybrid nor SB3, which would load torch.
"""

import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

#: In the last info of an episode that was ended early on purpose. Its totals are not those of a whole episode.
CUT_SHORT = "cut_short"

_IMMUTABLE = {bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64}
_UNPACKERS = {"reset", "step", "_reset", "_step", "env_reset_passive_checker", "env_step_passive_checker"}

#: Observations, rewards in float64, dones and infos
Outcome = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]


class EnvGroup:
    """
    Steps envs as ``DummyVecEnv`` does, with a choice of seed for each reset.

    :param space: What to collect observations as.
    """

    def __init__(self, envs: Sequence[gym.Env], space: gym.Space):
        self.envs, self._batch = envs, empty_batch(space, len(envs))
        self.reset_infos: list[dict[str, Any]] = [{} for _ in envs]
        #: What each env last returned, before it joined the batch.
        self.observations: list[Any] = [None] * len(envs)
        #: The index of the env that raised the last error, and whether it was being reset.
        self.failure: tuple[int, bool] | None = None

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any]]) -> Any:
        for index, env in enumerate(self.envs):
            self.failure = index, True
            given = {"options": options[index]} if options[index] else {}
            try:
                self.observations[index], info = env.reset(seed=seeds[index], **given)
                self.reset_infos[index] = info if isinstance(info, dict | None) else dict(info)
            except Exception as error:
                check_api(env, error, resetting=True)
                raise
            _put(self._batch, index, _fitted(self._batch, self.observations[index]))
        self.failure = None
        return _copy_batch(self._batch)

    def step(self, actions: Any, seeds: Sequence[int | None], copy_infos: bool = True) -> Outcome:
        """
        :param seeds: For each env, the seed of its next episode, should this step end the current one.
        :param copy_infos: An env may reuse what it returns. False copies only the last info of an episode.
        """
        batch, latest, is_array = self._batch, self.observations, type(self._batch) is np.ndarray
        rewards, dones, infos = np.empty(len(latest)), np.zeros(len(latest), bool), []
        self.failure = None
        try:
            for index, env in enumerate(self.envs):
                observation, rewards[index], terminated, truncated, info = env.step(actions[index])
                done = terminated or truncated
                shallow = not (copy_infos or done) or _IMMUTABLE.issuperset(map(type, info.values()))
                info = dict(info) if shallow else _copy(info)
                info["TimeLimit.truncated"] = truncated and not terminated
                if done:
                    info["terminal_observation"], seed = _copy(_fitted(batch, observation)), seeds[index]
                    dones[index] = True
                    observation, self.reset_infos[index] = env.reset() if seed is None else env.reset(seed=seed)
                try:
                    if is_array:
                        batch[index] = observation
                    else:
                        _put(batch, index, observation)
                except ValueError:
                    _put(batch, index, _fitted(batch, observation))
                latest[index] = observation
                infos.append(info)
        except Exception as error:
            self.failure = index, bool(dones[index])
            check_api(env, error, resetting=bool(dones[index]))
            raise
        return batch.copy() if is_array else _copy_batch(batch), rewards, dones, infos

    def apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int]) -> list[Any]:
        """Call ``function(env, its latest observation)`` for each of these envs."""
        return [function(self.envs[index], self.observations[index]) for index in indices]


def check_api(env: gym.Env, error: Exception, resetting: bool) -> None:
    """If the error came of calling the env or of unpacking its result, and not from its own code, raise the fix."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    package, function = frames[-1].f_globals.get("__name__", "").partition(".")[0], frames[-1].f_code.co_name
    in_library = package in ("gymnasium", "stable_baselines3", "sb3_hybrid") and function in _UNPACKERS
    if not in_library or not isinstance(error, TypeError | ValueError | AttributeError | AssertionError):
        return
    if any(frame.f_locals.get("self") is env.unwrapped for frame in frames):
        return
    if resetting:
        fix = (
            "reset must take a seed, and return an observation and a dict. Write: "
            "def reset(self, *, seed=None, options=None): super().reset(seed=seed); ...; return obs, {}"
        )
    else:
        fix = (
            "step must return (obs, reward, terminated, truncated, info), with one number as the reward and a dict as "
            "the info. In place of the old gym's four values: return obs, reward, done, False, info. With a reward "
            "for each agent, make it a PettingZoo ParallelEnv"
        )
    raise TypeError(f"{type(env.unwrapped).__name__} does not follow Gymnasium's API ({error}). Its {fix}") from error


def empty_batch(space: spaces.Space, size: int) -> Any:
    """Arrays with a row for each env, nested as the space is. A leaf of no fixed shape gets an array of objects."""
    if isinstance(space, spaces.Dict):
        return {key: empty_batch(part, size) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(empty_batch(part, size) for part in space)
    return np.empty(size, object) if space.shape is None else np.zeros((size, *space.shape), space.dtype)


def _put(batch: Any, index: int, value: Any) -> None:
    if type(batch) is np.ndarray:
        batch[index] = value
    else:
        for key, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
            _put(part, index, value[key])


def _fitted(batch: Any, value: Any, name: str = "observation") -> Any:
    """An observation in the shapes of its space, if it has as many numbers."""
    if isinstance(batch, dict):
        return {**value, **{key: _fitted(part, value[key], f"{name}[{key!r}]") for key, part in batch.items()}}
    if isinstance(batch, tuple):
        return tuple(_fitted(part, value[key], f"{name}[{key}]") for key, part in enumerate(batch))
    if batch.dtype == object or (shape := np.shape(value)) == batch.shape[1:]:
        return value
    if np.size(value) != batch[0].size:
        raise ValueError(f"The env's {name} has shape {shape}, and its space has {batch.shape[1:]}. Correct either.")
    return np.reshape(value, batch.shape[1:])


def _copy_batch(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _copy_batch(part) for key, part in batch.items()}
    return tuple(map(_copy_batch, batch)) if isinstance(batch, tuple) else batch.copy()


def _copy(value: Any) -> Any:
    """``deepcopy``, several times as fast on what an info usually holds."""
    if type(value) is dict:
        return {key: part if type(part) in _IMMUTABLE else _copy(part) for key, part in value.items()}
    return value.copy() if type(value) is np.ndarray and not value.dtype.hasobject else deepcopy(value)
