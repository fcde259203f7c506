"""
Hand-written rules and random play, as agents that :func:`evaluate` and :func:`trace` take.

``evaluation`` knows nothing of ``actions``. Importing this module registers with it what needs both.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper

from sb3_hybrid.actions import HybridActionSpace, HybridActionWrapper, VecHybridActionWrapper
from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY, Masks
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY, has_bounds
from sb3_hybrid.actions.wrappers.adapters import adapt_env, take_row
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter
from sb3_hybrid.evaluation.episodes.checks import adapted, as_vec_env
from sb3_hybrid.evaluation.episodes.players import Infos, Player, player_without_model
from sb3_hybrid.evaluation.episodes.randomness import Seed

RANDOM = "random"


class RulePlayer(Player):
    """
    Plays with a function ``(env, obs) -> native action``.

    The rule gets the unwrapped env, and the observation as it is before ``HybridActionWrapper`` and any ``VecEnv``.
    """

    def __init__(self, rule: Callable[[Any, Any], Any], env: gym.Env | VecEnv) -> None:
        self.env = as_vec_env(_Unobserved(env) if isinstance(env, gym.Env) else env).unwrapped
        self._rule = rule
        self._has_wrapper = self.env.has_attr("native_observation_space")

    @contextmanager
    def playing(self, seed: Seed) -> Iterator[None]:
        with super().playing(seed), native_view(self.env) as self._view:
            yield

    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> Any:
        actions = []
        for index, env in enumerate(self.env.get_attr("unwrapped")):
            action = self._rule(env, self._view.observation(observations, index))
            if action is None:
                raise TypeError(f"The rule returned None. Return an action in {env.action_space}.")
            actions.append(action)
        space = self.env.action_space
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
        self._layout = self.env.action_space.layout  # type: ignore[attr-defined]
        self._masks = Masks.carried_by(self.env.observation_space, self._layout)

    @contextmanager
    def playing(self, seed: Seed) -> Iterator[None]:
        # A stream of its own: one seeded like the env's would draw the very numbers that the env draws
        self._generator = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
        with super().playing(seed):
            yield

    def act(self, observations: Any, episode_starts: np.ndarray, infos: Infos) -> np.ndarray:
        layout, n_envs = self._layout, self.env.num_envs
        scores = self._generator.random((n_envs, layout.routing.n_options))
        if self._masks is None:
            choices = layout.best_options(scores)
        else:
            choices = self._masks.best_legal(scores, observations[MASK_KEY], observations.get(TABLES_KEY))
        flat = layout.encode_arrays(choices, np.tile(layout.middle, (n_envs, 1)))
        # Decoding holds these to the current bounds, and to any total
        flat[:, layout.parameter_slot] = self._generator.uniform(-1, 1, (n_envs, len(layout.parameter_slot)))
        return flat


adapted.register(object, adapt_env)
player_without_model.register(Callable, RulePlayer)  # type: ignore[call-overload]


@player_without_model.register
def _named_player(name: str, env: gym.Env | VecEnv) -> Player:
    return RandomPlayer(env) if name.lower() == RANDOM else player_without_model.dispatch(object)(name, env)


def _taking_flat_actions(env: gym.Env | VecEnv) -> VecEnv:
    """The innermost ``VecEnv`` that takes flat actions, with a wrapper added if there is none."""

    def wrapped(raw: gym.Env) -> gym.Env:
        # Which parameters count makes no difference to random play, so it need not be asked for
        undeclared = not isinstance(raw.action_space, HybridActionSpace) and not raw.has_wrapper_attr("active_when")
        return HybridActionWrapper(raw, {} if undeclared else None)

    if not isinstance(env, VecEnv):
        return as_vec_env(wrapped(env) if isinstance(env, gym.Env) else env)
    while isinstance(env, VecEnvWrapper) and env.venv.action_space == env.action_space:
        env = env.venv
    if isinstance(env.action_space, HybridActionSpace):
        return env
    if isinstance(env, DummyVecEnv):
        return DummyVecEnv([lambda raw=raw: wrapped(raw) for raw in env.envs])  # type: ignore[misc]
    return VecHybridActionWrapper(env)


class NativeView:
    """What the user's own envs return and are given, whatever wraps them."""

    def __init__(self, env: VecEnv, taps: list["_Tap"]) -> None:
        self._env = env
        self._taps = taps
        native = env.unwrapped.observation_space
        if not taps and env.has_attr("native_observation_space"):
            native = env.get_attr("native_observation_space", 0)[0]
        converted = not taps and isinstance(env.observation_space, spaces.Dict) and env.observation_space != native
        self._adapter = ObservationAdapter(native) if converted else None

    def observation(self, observations: Any, index: int) -> Any:
        """One env's current observation. ``observations`` are those of the ``VecEnv``."""
        if self._taps:
            return self._taps[index].latest_observation
        row = take_row(observations, index)
        return row if self._adapter is None else _restored(self._adapter, row)

    def last_step(self, observations: Any, actions: Any) -> tuple[Any, Any]:
        """The observation that the first env last acted on, and its action. The arguments are the ``VecEnv``'s."""
        if self._taps:
            return self._taps[0].latest_step
        space, action = self._env.action_space, actions[0]
        if isinstance(space, HybridActionSpace) and isinstance(action, np.ndarray):
            bounded = has_bounds(self._env.observation_space, space.layout)
            action = space.decode(action, observations[BOUNDS_KEY][0] if bounded else None)
        return self.observation(observations, 0), action


@contextmanager
def native_view(env: VecEnv, keep_steps: bool = False) -> Iterator[NativeView]:
    """
    Watch envs that are in this process from beneath their ``HybridActionWrapper``. For others, undo what it did.

    :param keep_steps: Whether ``last_step`` will be asked for, which takes a copy at each step.
    """
    base: Any = env.unwrapped
    taps = []
    with ExitStack() as restore:
        for index, outermost in enumerate(base.envs if isinstance(base, DummyVecEnv) else ()):
            converter = _innermost_converter(outermost)
            if converter is None:
                tap = base.envs[index] = _Tap(outermost, keep_steps)
                restore.callback(base.envs.__setitem__, index, tap.env)
            else:
                tap = converter.env = _Tap(converter.env, keep_steps)
                restore.callback(setattr, converter, "env", tap.env)
            taps.append(tap)
        yield NativeView(env, taps)


def _innermost_converter(env: gym.Env) -> gym.Wrapper | None:
    if not isinstance(env, gym.Wrapper):
        return None
    return _innermost_converter(env.env) or (env if isinstance(env, HybridActionWrapper | _Unobserved) else None)


def _restored(adapter: ObservationAdapter, converted: dict[str, Any]) -> Any:
    keys = {address: key for key, address in adapter.addresses.items()}

    def build(space: Any, address: tuple[Any, ...]) -> Any:
        if address in keys:
            value = converted[keys[address]]
            is_array = isinstance(space, spaces.Box) and space.shape
            return value if is_array else np.reshape(value, space.shape) + getattr(space, "start", 0)
        if address == (MASK_KEY,):
            return converted[MASK_KEY]
        if isinstance(space, spaces.Dict):
            return {key: build(child, (*address, key)) for key, child in space.items()}
        return tuple(build(child, (*address, index)) for index, child in enumerate(space))

    return build(adapter.native_space, ())


class _Tap(gym.Wrapper):
    """Remembers what passes through it."""

    def __init__(self, env: gym.Env, keep_steps: bool) -> None:
        super().__init__(env)
        self._keep_steps = keep_steps

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.latest_observation, info = self.env.reset(**kwargs)
        return self.latest_observation, info

    def step(self, action: Any) -> Any:
        if self._keep_steps:
            self.latest_step = deepcopy((self.latest_observation, action))  # the env may change both in place
        self.latest_observation, *outcome = self.env.step(action)
        return self.latest_observation, *outcome


class _Unobserved(gym.ObservationWrapper):
    """Hides observations from a ``VecEnv``, which cannot hold every kind that a rule can read."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = spaces.Discrete(1)

    def observation(self, observation: Any) -> int:
        return 0
