"""Whoever chooses the actions in an evaluation: a model, a hand-written rule, or chance."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from sb3_hybrid.actions import HybridActionSpace, VecHybridActionWrapper
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader, declared_entities
from sb3_hybrid.actions.wrappers.observed_rows import resolve_entities
from sb3_hybrid.evaluation.episodes.checks import check_actions, check_observations
from sb3_hybrid.evaluation.episodes.normalization import check_statistics_fit, frozen_normalization
from sb3_hybrid.evaluation.episodes.randomness import Seed, private_randomness
from sb3_hybrid.evaluation.episodes.ranges import RangeWatch
from sb3_hybrid.policies.resizing import counts, declared_counts
from sb3_hybrid.stepping.making import as_vec_env
from sb3_hybrid.stepping.native_view import ask_rule
from sb3_hybrid.stepping.stepper import Stepper

Infos = list[dict[str, Any]]
#: Gets the answer of each env, given which episodes start and the last step's infos
Question = Callable[[np.ndarray, Infos], Any]
RANDOM = "random"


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


class RulePlayer(Player):
    """
    Plays with a function ``(env, obs) -> native action``.

    The rule gets the unwrapped env, and the observation as it is before ``HybridActionWrapper`` and any ``VecEnv``.
    """

    def __init__(self, rule: Callable[[Any, Any], Any], env: gym.Env | VecEnv) -> None:
        # A rule can read any observation, even one that does not fit its space
        self.env = as_vec_env(env, observation_space=gym.Space()).unwrapped
        self._rule = rule
        self._has_wrapper = self.env.has_attr("native_observation_space")

    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> Any:
        actions, space = ask_rule(self.stepper, self._rule, observations), self.env.action_space
        if any(action is None for action in actions):
            raise TypeError(f"The rule returned None. Return an action in {getattr(space, 'native_space', space)}.")
        if not isinstance(space, HybridActionSpace):
            return actions
        if not self._has_wrapper:  # a batched task, which takes flat actions only
            return np.array([space.encode(action) for action in actions])
        # The wrapper would take an array for a flat action
        return actions if space.native_space.shape is None else [tuple(np.ravel(action)) for action in actions]


class RandomPlayer(Player):
    """Draws each choice evenly from its legal options, and each parameter evenly from its current range."""

    def __init__(self, env: gym.Env | VecEnv) -> None:
        self.env = _taking_flat_actions(env)
        self._constraints = Constraints.carried_by(self.env.observation_space, self.env.action_space.layout)  # type: ignore[attr-defined]

    @contextmanager
    def playing(self, seed: Seed) -> Iterator[None]:
        # A stream of its own: one seeded like the env's would draw the very numbers that the env draws
        self._generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        with super().playing(seed):
            yield

    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> np.ndarray:
        return self._constraints.sample(self._generator, self.env.num_envs, observations)


def _taking_flat_actions(env: gym.Env | VecEnv) -> VecEnv:
    """The innermost ``VecEnv`` that takes flat actions, with a wrapper added if there is none."""
    env = as_vec_env(env)
    while isinstance(env, VecEnvWrapper) and env.venv.action_space == env.action_space:
        env = env.venv
    if isinstance(env.action_space, HybridActionSpace):
        return env
    # Which parameters count makes no difference to random play, so it need not be asked for
    return VecHybridActionWrapper(env, None if VecEnvReader(env).has("active_when") else {})


def at_size_of(model: Any, env: VecEnv) -> tuple[Any, VecEnv]:
    """Return the model and the env. If their counts differ, return a resized policy and the env wrapped to fit it."""
    policy = getattr(model, "policy", model)
    if not (trained := counts(getattr(policy, "action_space", None))):
        return model, env
    if isinstance(env.action_space, HybridActionSpace):
        found = counts(env.action_space)
    else:
        kinds = resolve_entities(declared_entities(VecEnvReader(env).get("entities")), env.observation_space)[0]
        found = declared_counts(kinds)
    if found in ({}, trained):
        return model, env
    if getattr(model, "trained_with_vec_normalize", False) or getattr(getattr(model, "inputs", None), "steps", None):
        raise ValueError(f"VecNormalize's statistics are for {trained}, and this env has {found}. Use normalize=True.")
    wrapped = VecHybridActionWrapper(env)
    return policy.resized(wrapped.observation_space, wrapped.action_space), wrapped
