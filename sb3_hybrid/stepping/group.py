"""
The one loop that steps envs in turn and resets those that end.

Workers are sent this module's code, so it imports neither sb3_hybrid nor SB3, which would load torch.
"""

import inspect
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

#: In the last info of an episode that was ended early on purpose. Its totals are not those of a whole episode.
CUT_SHORT = "cut_short"

_IMMUTABLE = {bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64}

#: Observations, rewards in float64, dones and infos
Outcome = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]


class EnvGroup:
    """
    Steps envs as ``DummyVecEnv`` does, with a choice of seed for each reset.

    :param batch: Where observations are collected: see :func:`empty_batch`.
    :param reset_infos: Where each env's latest info from a reset is kept.
    """

    def __init__(self, envs: Sequence[gym.Env], batch: Any, reset_infos: list[dict[str, Any]]):
        self.envs, self.reset_infos, self._batch = envs, reset_infos, batch
        #: What each env last returned, before it joined the batch.
        self.observations: list[Any] = [None] * len(envs)
        #: The index of the env that raised the last error, and whether it was being reset.
        self.failure: tuple[int, bool] | None = None

    def reset(self, seeds: Sequence[int | None], options: Sequence[dict[str, Any]]) -> Any:
        for index, env in enumerate(self.envs):
            self.failure = index, True
            given = {"options": options[index]} if options[index] else {}
            with naming_old_api(env, resetting=True):
                self.observations[index], info = env.reset(seed=seeds[index], **given)
                self.reset_infos[index] = info if isinstance(info, dict | None) else dict(info)
                _put(self._batch, index, _fitted(self._batch, self.observations[index]))
        self.failure = None
        return _copy_batch(self._batch)

    def step(self, actions: Any, seeds: Sequence[int | None], cuts: Container[int], copy_infos: bool = True) -> Outcome:
        """
        :param seeds: For each env, the seed of its next episode, should this step end the current one.
        :param cuts: The envs whose episodes end after this step, as by a time limit.
        :param copy_infos: An env may reuse what it returns. False copies only the last info of an episode.
        """
        batch, latest, is_array = self._batch, self.observations, type(self._batch) is np.ndarray
        rewards, dones, infos = np.empty(len(latest)), np.zeros(len(latest), bool), []
        try:
            for index, env in enumerate(self.envs):
                observation, rewards[index], terminated, truncated, info = env.step(actions[index])
                if index in cuts and not (terminated or truncated):
                    info, truncated = {**info, CUT_SHORT: True}, True
                    info.pop("is_success", None)  # or SB3 would count it in its success rate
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
        except Exception:
            self.failure = index, bool(dones[index])
            with naming_old_api(env, resetting=bool(dones[index])):
                raise
        return batch.copy() if is_array else _copy_batch(batch), rewards, dones, infos

    def apply(self, function: Callable[[Any, Any], Any], indices: Sequence[int]) -> list[Any]:
        """Call ``function(env, its latest observation)`` for each of these envs."""
        return [function(self.envs[index], self.observations[index]) for index in indices]


@contextmanager
def naming_old_api(env: Any, resetting: bool) -> Iterator[None]:
    """If an env raises because it is half ported from the old ``gym``, raise the line that mends it."""
    try:
        yield
    except (TypeError, ValueError, AssertionError, LookupError, gym.error.Error) as error:
        if fix := _old_api_fix(env, error, resetting):
            raise TypeError(fix) from error
        raise


def _old_api_fix(env: Any, error: BaseException, resetting: bool) -> str | None:
    core, start = env.unwrapped, f"{type(env.unwrapped).__name__} is half ported from the old gym:"
    if not resetting:
        if "(expected 5, got 4)" in str(error) or "four element tuple" in str(error):
            return f"{start} its step needs terminated, truncated. End it with: return obs, reward, done, False, info"
        return None
    try:
        inspect.signature(core.reset).bind(seed=0)
    except TypeError:
        return (
            f"{start} its reset takes no seed. Write: def reset(self, *, seed=None, options=None): "
            "super().reset(seed=seed); ...; return obs, {}"
        )
    try:
        result = core.reset(seed=0)
    except Exception:
        return None
    if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict):
        return None
    return f"{start} its reset returns no info. End it with: return obs, {{}}"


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
