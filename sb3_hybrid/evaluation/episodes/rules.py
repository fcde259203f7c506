"""Hand-written rules and random play, as agents that :func:`evaluate` and :func:`trace` take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_hybrid.actions import HybridActionSpace, VecHybridActionWrapper
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.evaluation.episodes.players import Infos, Player
from sb3_hybrid.evaluation.episodes.randomness import Seed
from sb3_hybrid.stepping.making import as_vec_env
from sb3_hybrid.stepping.native_view import ask_rule

RANDOM = "random"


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
        self.env = taking_flat_actions(env)
        self._constraints = Constraints.carried_by(self.env.observation_space, self.env.action_space.layout)  # type: ignore[attr-defined]

    @contextmanager
    def playing(self, seed: Seed) -> Iterator[None]:
        # A stream of its own: one seeded like the env's would draw the very numbers that the env draws
        self._generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        with super().playing(seed):
            yield

    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> np.ndarray:
        return self._constraints.sample(self._generator, self.env.num_envs, observations)


def taking_flat_actions(env: gym.Env | VecEnv) -> VecEnv:
    """The innermost ``VecEnv`` that takes flat actions, with a wrapper added if there is none."""

    env = as_vec_env(env)
    while isinstance(env, VecEnvWrapper) and env.venv.action_space == env.action_space:
        env = env.venv
    if isinstance(env.action_space, HybridActionSpace):
        return env
    # Which parameters count makes no difference to random play, so it need not be asked for
    return VecHybridActionWrapper(env, None if VecEnvReader(env).has("active_when") else {})
