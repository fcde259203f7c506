"""Whoever chooses the actions in an evaluation."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import singledispatch
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_hybrid.evaluation.episodes.checks import adapted, as_vec_env, check_actions, check_observations
from sb3_hybrid.evaluation.episodes.normalization import (
    check_statistics_fit,
    frozen_normalization,
    resolve_vec_normalize,
    shows_normalization,
)
from sb3_hybrid.evaluation.episodes.randomness import Seed, private_randomness
from sb3_hybrid.evaluation.episodes.ranges import RangeWatch
from sb3_hybrid.files.writing import PathLike

Infos = list[dict[str, Any]]
#: Gets the answer of each env, given which episodes start and the last step's infos
Question = Callable[[np.ndarray, Infos], Any]


class Player(ABC):
    """Chooses an action for each env of ``env``."""

    env: VecEnv

    def playing(self, seed: Seed) -> AbstractContextManager[Any]:
        """
        The context in which ``act`` is called. Leaving it puts back whatever playing changed.

        :param seed: For whatever the player draws at random.
        """
        return private_randomness(None, seed)

    @abstractmethod
    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> Any:
        """Return a batch of actions that ``env`` takes, given what its last step or reset returned."""


class ModelPlayer(Player):
    """
    Plays with a model's ``predict``, to which it passes the env's masks and bounds if it takes them.

    :param statistics: What to normalise observations with.
    :param warn: Whether to warn of observations far outside the model's ``observation_range``.
    """

    def __init__(
        self, model: Any, env: VecEnv, statistics: VecNormalize | None, *, deterministic: bool, warn: bool = False
    ) -> None:
        check_observations(model, env)
        check_statistics_fit(statistics, env)
        self.env = env
        self._model = model
        self._statistics = statistics
        self._deterministic = deterministic
        known_range = getattr(model, "observation_range", None) if warn else None
        self._watch = RangeWatch(known_range) if known_range else None

    @contextmanager
    def playing(self, seed: Seed) -> Iterator[None]:
        self._state = None
        self._questions: dict[str, Question] | None = None
        with private_randomness(self._model, seed), frozen_normalization(self._statistics, self.env) as self._prepare:
            yield

    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> Any:
        if first := self._questions is None:
            self._questions = _questions(self._model, self.env)  # only now, since an env may need a reset to answer
        observations = self._prepare(observations)
        if self._watch is not None:
            self._watch.check(observations)
        answers = {name: ask(episode_starts, infos) for name, ask in self._questions.items()} if self._questions else {}
        actions, self._state = self._model.predict(
            observations, state=self._state, episode_start=episode_starts, deterministic=self._deterministic, **answers
        )
        if first:
            check_actions(self._model, self.env, actions)
        return actions


def make_player(
    model: Any, env: gym.Env | VecEnv, *, deterministic: bool, vec_normalize: VecNormalize | PathLike | None, warn: bool
) -> Player:
    """The player for whatever :func:`evaluate` takes as a model, with that function's arguments."""
    if isinstance(model, type):
        raise TypeError(f"model is the class {model.__name__}. Pass a model, or a rule (env, obs) -> action.")
    if not hasattr(model, "predict"):
        return player_without_model(model, adapted(env))
    vec_env = as_vec_env(env)
    statistics = resolve_vec_normalize(model, vec_normalize, vec_env)
    if warn and statistics is None and shows_normalization(model):
        warnings.warn(
            "This model seems to have been trained with VecNormalize, but its statistics are not here. If they "
            "normalised observations, the results will be wrong: pass vec_normalize='path/to/vecnormalize.pkl'.",
            stacklevel=3,
        )
    return ModelPlayer(model, vec_env, statistics, deterministic=deterministic, warn=warn)


@singledispatch
def player_without_model(agent: Any, env: gym.Env | VecEnv) -> Player:
    """The player for an agent that has no ``predict``. ``tools.rules`` registers rules and ``"random"``."""
    raise TypeError(
        f"model must have a predict method, or be a rule (env, obs) -> action, or 'random', but is {agent!r}. "
        "Load a file first: PPO.load(path)."
    )


def _questions(model: Any, env: VecEnv) -> dict[str, Question]:
    """How to ask the env for each keyword of ``predict`` that the model was trained with."""
    if hasattr(env.action_space, "native_space"):  # its wrapper has put the answers in the observation
        return {}
    base = env.unwrapped
    questions: dict[str, Question] = {}

    def masks_from_infos(starts: np.ndarray, infos: Infos) -> Any:
        latest = [base.reset_infos[index] if start else infos[index] for index, start in enumerate(starts)]
        return _stacked([info["action_mask"] for info in latest])

    if _takes(model, "action_masks", "action_mask"):
        if "action_mask" in base.reset_infos[0] and not env.has_attr("action_masks"):
            questions["action_masks"] = masks_from_infos
        elif env.has_attr("action_masks"):
            # Some envs keep them as an attribute. Only look in this process, since a method pickles its whole env.
            is_attribute = isinstance(base, DummyVecEnv) and not callable(env.get_attr("action_masks", 0)[0])
            read = env.get_attr if is_attribute else env.env_method
            questions["action_masks"] = lambda *_: _stacked(read("action_masks"))
    if _takes(model, "action_bounds", "action_bounds") and env.has_attr("action_bounds"):
        questions["action_bounds"] = lambda *_: env.env_method("action_bounds")
    return questions


def _takes(model: Any, keyword: str, observation_key: str) -> bool:
    """Whether ``predict`` has a keyword, and its policy, if it has one, takes that too or observes it."""
    if keyword not in inspect.signature(model.predict).parameters:
        return False
    policy = getattr(model, "policy", None)
    return (
        not isinstance(policy, BasePolicy)
        or keyword in inspect.signature(policy.predict).parameters
        or observation_key in getattr(policy.observation_space, "spaces", ())
    )


def _stacked(masks: list[Any]) -> Any:
    """One array if they are arrays, as MaskablePPO expects."""
    return np.array(masks) if isinstance(masks[0], np.ndarray) else masks
