"""
The one loop that steps envs in turn and resets those that end.

Workers are sent the code of this module and of those that it imports. The rest of sb3_hybrid would load torch.
"""

import pickle
import re
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_hybrid.stepping.streams import GlobalStreams, attributes, own_generators, reset_with_entropy, reset_with_luck

_IMMUTABLE = {bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64}
# The functions that call an env's reset or step and unpack the result: ours, the wrappers', and Gymnasium's checks
_CALLERS = re.compile(r"_?(reset|step)|run|reset_with_\w+|env_\w+_passive_checker")
# Enough seeds that a random flag, drawn at each reset, is not mistaken for a position in data
REWINDING_SEEDS = 12

Maker = Callable[[], gym.Env]
#: Takes an env and its latest observation
Function = Callable[[Any, Any], Any]
#: Observations, rewards in float64, dones, infos, and the place and the reset's info of each env that has ended
Outcome = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]], list[tuple[int, Any]]]


class EnvTraits(NamedTuple):
    """What is known of how an env behaves."""

    #: Whether resets, or steps, move it on through its data or other state that outlives an episode.
    moved_by_resets: bool = False
    moved_by_steps: bool = False
    #: Whether a seed sends it back to the start of that.
    rewinds: bool = False
    uses_random: bool = False
    #: Whether random play failed, so that nothing else is known. A rule may still be able to play it.
    is_unknown: bool = False


class EnvGroup:
    """
    Steps envs as ``DummyVecEnv`` does, each with its own random numbers, and with a choice of luck for each episode.

    :param makers: Builds each env.
    :param seeds: For what each draws from the global generators while it is built.
    :param space: What to collect observations as, if not the envs' own space.
    """

    def __init__(self, makers: Sequence[Maker], seeds: Sequence[int], traits: EnvTraits, space: Any = None):
        self.traits, self._seeds = traits, list(seeds)
        self.streams = GlobalStreams(seeds, traits.uses_random)
        self._rule_streams: GlobalStreams | None = None
        self._built = [self.streams.call(index, make) for index, make in enumerate(makers)]
        first = self._built[0]
        self._space = first.observation_space if space is None else space
        #: The observation space, the action space and the metadata.
        self.description = self._space, first.action_space, first.metadata
        self._generators: list[list[Any]] = [[] for _ in makers]
        self._n_resets = [0] * len(makers)
        #: For each env that has been seeded, a number that follows its last seed, and is new at each reset.
        self._entropy: dict[int, int] = {}
        #: The index of the env that raised the last error, and whether it was being reset.
        self.failure: tuple[int, bool] | None = None
        self.resize(range(len(makers)), len(makers))

    def resize(self, places: Sequence[int], n_places: int, for_good: bool = False) -> None:
        """
        Step only the first envs from now on: one for each of these places in a VecEnv.

        :param for_good: Close the others. Until then they can be taken back.
        """
        self._places, self._n_places = places, n_places
        self.envs, self._batch = self._built[: len(places)], _empty_batch(self._space, len(places))
        #: What each env last returned, before it joined the batch.
        self.observations: list[Any] = [None] * len(places)
        if for_good:
            self.close(first=len(places))
            del self._built[len(places) :]

    def close(self, first: int = 0) -> None:
        for index, env in enumerate(self._built[first:], first):
            self.streams.call(index, env.close)

    def reset(
        self,
        seeds: Sequence[int | None],
        options: Sequence[dict[str, Any]],
        passes_seeds: bool,
        stream_seed: int | None,
    ) -> tuple[Any, list[Any]]:
        """
        Return the observations and the infos.

        :param passes_seeds: Whether an env's ``reset`` gets its seed, or only the luck that the seed stands for.
        :param stream_seed: For the global generators of envs that have no seed.
        """
        self.streams.count(0)
        infos: list[Any] = [None] * len(seeds)
        for index, (env, seed) in enumerate(zip(self.envs, seeds, strict=True)):
            self.failure, is_seeded = (index, True), passes_seeds and seed is not None
            before = own_generators(env) if is_seeded else []
            if stream_seed is not None:
                self._seed_streams(index, stream_seed + self._places[index])
            try:
                self.observations[index], infos[index] = self._reset(index, seed, passes_seeds, options[index])
            except Exception as error:
                check_api(env, error, resetting=True)
                raise
            if is_seeded:
                self._generators[index] = [each for each in own_generators(env) if each not in before]
            _put(self._batch, index, _reshaped(self._batch, self.observations[index]))
        self.failure = None
        return _copy_batch(self._batch), infos

    def step(self, actions: Any, seeds: Sequence[int | None], passes_seeds: bool, copy_infos: bool) -> Outcome:
        """
        :param seeds: For each env, the seed of its next episode, should this step end the current one.
        :param copy_infos: An env may reuse what it returns. False copies only the last info of an episode.
        """
        batch, latest, is_array = self._batch, self.observations, type(self._batch) is np.ndarray
        rewards, dones, infos = np.empty(len(latest)), np.zeros(len(latest), bool), []
        streams, self.failure, reset_infos = self.streams, None, []
        callers, swap = streams.save(), np.random.mtrand.set_bit_generator
        try:
            for index, env in enumerate(self.envs):
                swap(streams.bit_generators[index])
                observation, rewards[index], terminated, truncated, info = (
                    streams.run(index, env.step, actions[index]) if streams.swaps_random else env.step(actions[index])
                )
                done = terminated or truncated
                shallow = not (copy_infos or done) or _IMMUTABLE.issuperset(map(type, info.values()))
                info = dict(info) if shallow else _copy(info)
                info["TimeLimit.truncated"] = truncated and not terminated
                if done:
                    info["terminal_observation"], dones[index] = _copy(_reshaped(batch, observation)), True
                    observation, reset_info = self._reset(index, seeds[index], passes_seeds)
                    reset_infos.append((self._places[index], reset_info))
                try:
                    if is_array:
                        batch[index] = observation
                    else:
                        _put(batch, index, observation)
                except ValueError:
                    _put(batch, index, _reshaped(batch, observation))
                latest[index] = observation
                infos.append(info)
        except Exception as error:
            self.failure = index, bool(dones[index])
            check_api(env, error, resetting=bool(dones[index]))
            raise
        finally:
            streams.restore(callers)
        streams.count(len(infos))
        return batch.copy() if is_array else _copy_batch(batch), rewards, dones, infos, reset_infos

    def apply(self, calls: Sequence[tuple[int, Function]], as_rule: bool) -> list[Any]:
        """
        For each index and function, call ``function(env, its latest observation)``.

        :param as_rule: Give it random numbers of its own, so that it takes nothing from the env's luck.
        """
        streams = self.streams
        if as_rule:
            streams = self._rule_streams = self._rule_streams or GlobalStreams([~seed for seed in self._seeds])
            streams.count(len(calls))
        callers = streams.save()
        try:
            return [streams.run(i, function, self.envs[i], self.observations[i]) for i, function in calls]
        finally:
            streams.restore(callers)

    def find_rewinding(self, after_episode: bool) -> bool:
        """
        Whether the first env has an attribute that every seed puts back, and that moves on without one. This resets it.

        :param after_episode: It has just played an episode, and has been reset with no seed.
        """
        env = self.envs[0]

        def restart(seed: int | None) -> set[tuple[Any, bytes]]:
            if seed is not None:
                self.streams.call(0, env.reset, seed=seed)
            self.streams.seed(0, 0)
            self.streams.call(0, reset_with_luck, env, 0, ())
            return _state(env)

        # A float that outlives an episode is a level, such as a battery's, and no place in data
        left = _state(env, skip=(float, np.floating, np.ndarray)) & restart(None) if after_episode else set()
        suspects = restart(0)
        moved_by_steps = {path for path, _ in left - suspects}
        for seed in range(1, REWINDING_SEEDS):
            following = restart(None)  # which moves a place in data, unless steps do
            suspects = {each for each in suspects if (each in following) == (each[0] in moved_by_steps)}
            if not (suspects := suspects and suspects & restart(seed)):
                return False
        return True

    def _seed_streams(self, index: int, seed: int) -> None:
        self._seeds[index] = seed
        self.streams.seed(index, seed)
        if self._rule_streams is not None:
            self._rule_streams.seed(index, ~seed)

    def _reset(self, index: int, seed: int | None, passes_seed: bool, options: dict[str, Any] | None = None) -> Any:
        env, call = self.envs[index], self.streams.call
        given: dict[str, Any] = {"options": options} if options else {}
        if self.traits.moved_by_resets:  # the copies take the data's episodes in turn
            if passes_seed and seed is not None and (self.traits.rewinds or not self._n_resets[index]):
                self._n_resets[index] = 0
                if self._places[index]:
                    call(index, env.reset, seed=seed, **given)
                    self._n_resets[index], passes_seed = 1, False
            skips = (self._places[index] - self._n_resets[index]) % self._n_places
            for _ in range(skips):
                call(index, env.reset)
            self._n_resets[index] += skips + 1
        if seed is not None:
            self._seed_streams(index, seed)
            self._entropy[index] = int(seed)
        if passes_seed:
            given["seed"] = seed
        if seed is None and index in self._entropy:
            self._entropy[index] += 2**64
            observation, info = call(index, reset_with_entropy, env, self._entropy[index], **given)
        elif seed is None or passes_seed:
            observation, info = call(index, env.reset, **given)
        else:
            observation, info = call(index, reset_with_luck, env, seed, self._generators[index], **given)
        return observation, info if isinstance(info, dict | None) else dict(info)


def _state(env: gym.Env, skip: tuple[type, ...] = ()) -> set[tuple[Any, bytes]]:
    """An env's attributes with their paths, in a form that can be compared. Large arrays are left out."""
    state = set()
    for path, value in attributes(env):
        if not isinstance(value, skip) and not callable(value):
            with suppress(Exception):
                state.add((path, pickle.dumps(value, 5, buffer_callback=lambda buffer: buffer.raw().nbytes < 100_000)))
    return state


def check_api(env: gym.Env, error: Exception, resetting: bool) -> None:
    """If the error came of calling the env or of unpacking its result, and not from its own code, raise the fix."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    package, function = frames[-1].f_globals.get("__name__", "").partition(".")[0], frames[-1].f_code.co_name
    in_library = package in ("gymnasium", "stable_baselines3", "sb3_hybrid") and _CALLERS.fullmatch(function)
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
    core = env.unwrapped
    name = str(core) if hasattr(type(core), "ask_rule") else type(core).__name__  # an adapter gives the user's own
    raise TypeError(f"{name} does not follow Gymnasium's API ({error}). Its {fix}") from error


def _empty_batch(space: spaces.Space, size: int) -> Any:
    """Arrays with a row for each env, nested as the space is. A leaf of no fixed shape gets an array of objects."""
    if isinstance(space, spaces.Dict):
        return {key: _empty_batch(part, size) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_empty_batch(part, size) for part in space)
    return np.empty(size, object) if space.shape is None else np.zeros((size, *space.shape), space.dtype)


def _put(batch: Any, index: int, value: Any) -> None:
    if type(batch) is np.ndarray:
        batch[index] = value
    else:
        for key, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
            _put(part, index, value[key])


def _reshaped(batch: Any, value: Any, name: str = "observation") -> Any:
    """An observation in the shapes of its space, if it has as many numbers."""
    if isinstance(batch, dict):
        return {**value, **{key: _reshaped(part, value[key], f"{name}[{key!r}]") for key, part in batch.items()}}
    if isinstance(batch, tuple):
        return tuple(_reshaped(part, value[key], f"{name}[{key}]") for key, part in enumerate(batch))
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
