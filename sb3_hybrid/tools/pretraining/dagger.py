"""Playing a model's envs while a rule says what it would have done."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecTransposeImage

from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.algorithms.native_env import AddedWrapper
from sb3_hybrid.stepping.native_view import ask_rule
from sb3_hybrid.stepping.stepper import Stepper
from sb3_hybrid.stepping.vec_env import LocalVecEnv, SeededVecEnv
from sb3_hybrid.tools.pretraining.steps import Step, costs_in

Rule = Callable[[Any, Any], Any]


class LivePlay:
    """
    Plays the model's own envs, and asks the rule at each step.

    Many envs that shared a small budget would show only the starts of episodes. So one env plays until the length of
    an episode is known, and then as many as can each finish one.
    """

    def __init__(self, model: Any, rule: Rule):
        self._model, self._rule = model, rule
        self._base = _resizable(model.env)
        self._env: Any = None
        self._observations: Any = None
        self.n_steps = self.n_episodes = 0

    def play(self, n_steps: int, act: Callable[[Any, np.ndarray], np.ndarray]) -> list[Step]:
        """
        Go on from where the last call stopped.

        :param act: Returns the flat actions to play, given the observations and the rule's flat actions.
        """
        model = self._model
        env = self._env_of_size(max(1, n_steps * self.n_episodes // max(self.n_steps, 1)))
        constraints = model.policy.spaces.constraints
        by_env: list[list[Step]] = [[] for _ in range(env.num_envs)]
        for _ in range(-(-n_steps // env.num_envs)):
            observations = self._observations
            taught = _encode(constraints, ask_rule(env, self._rule, observations), observations)
            played = act(observations, taught)
            self._observations, rewards, dones, infos = env.step(played)
            for i, (steps, info) in enumerate(zip(by_env, infos, strict=True)):
                before, after = take_row(observations, i), take_row(self._observations, i)
                after = info.get("terminal_observation", after) if dones[i] else after
                done, costs = dones[i], costs_in(info, model)
                terminated = done and not info.get("TimeLimit.truncated", False)
                steps.append(Step(before, taught[i], played[i], rewards[i], after, terminated, done, done, costs))
            self.n_steps, self.n_episodes = self.n_steps + env.num_envs, self.n_episodes + int(dones.sum())
        return [step for steps in by_env for step in (*steps[:-1], steps[-1]._replace(last=True))]

    def close(self) -> None:
        if self._base is not None:
            self._base.resize(self._model.n_envs)
            self._model.env.seed(_new_seed())
        self._model._last_obs = None  # so that learn() resets the envs

    def envs(self, size: int) -> VecEnv:
        """The model's envs, and no more than this many of them if that can be."""
        if self._base is None:
            return self._model.env
        self._base.resize(min(size, self._model.n_envs))
        self._base.seed(_new_seed())  # resizing drops the seeds of the envs that are set aside
        return self._model._wrap_env(self._base)

    def _env_of_size(self, size: int) -> Stepper:
        if self._env is None or (self._base is not None and self._env.num_envs != min(size, self._model.n_envs)):
            self._env = Stepper(self.envs(size))
            self._observations = self._env.reset()
        return self._env


def _resizable(env: VecEnv) -> SeededVecEnv | None:
    """The envs, if they are separate, and inside no VecEnv wrapper but those that a model adds by itself."""
    while isinstance(env, AddedWrapper | VecTransposeImage | VecMonitor):
        env = env.venv
    return LocalVecEnv(env.envs) if type(env) is DummyVecEnv else env if isinstance(env, SeededVecEnv) else None


def _new_seed() -> int:
    return int(np.random.randint(2**30))


def _encode(constraints: Any, natives: list[Any], observations: Any) -> np.ndarray:
    try:
        return constraints.encode(natives, {key: observations[key] for key in constraints.spaces})
    except ValueError as error:
        raise ValueError(f"The teacher gave an illegal action. {error}") from error
