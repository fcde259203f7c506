"""Whoever chooses the actions in an evaluation."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.evaluation.episodes.checks import check_actions, check_observations
from sb3_hybrid.evaluation.episodes.normalization import (
    check_statistics_fit,
    frozen_normalization,
)
from sb3_hybrid.evaluation.episodes.randomness import Seed, private_randomness
from sb3_hybrid.evaluation.episodes.ranges import RangeWatch
from sb3_hybrid.stepping.stepper import Stepper

Infos = list[dict[str, Any]]
#: Gets the answer of each env, given which episodes start and the last step's infos
Question = Callable[[np.ndarray, Infos], Any]


class Player(ABC):
    """Chooses an action for each env of ``env``."""

    env: VecEnv

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.env, evaluating=True)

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
        self._watch = RangeWatch(known_range, stacklevel=6) if known_range else None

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


def _questions(model: Any, env: VecEnv) -> dict[str, Question]:
    """How to ask the env for each keyword of ``predict`` that the model was trained with."""
    if hasattr(env.action_space, "native_space"):  # its wrapper has put the answers in the observation
        return {}
    base, reader = env.unwrapped, VecEnvReader(env)
    questions: dict[str, Question] = {}

    def masks_from_infos(starts: np.ndarray, infos: Infos) -> Any:
        latest = [base.reset_infos[index] if start else infos[index] for index, start in enumerate(starts)]
        return _stacked([info["action_mask"] for info in latest])

    if _takes(model, "action_masks", "action_mask"):
        if "action_mask" in base.reset_infos[0] and not env.has_attr("action_masks"):
            questions["action_masks"] = masks_from_infos
        elif env.has_attr("action_masks"):
            questions["action_masks"] = lambda *_: _stacked(reader.ask("action_masks"))
    for name in "action_bounds", "action_totals":
        if _takes(model, name, name) and env.has_attr(name):
            questions[name] = lambda *_, name=name: reader.ask(name)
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
