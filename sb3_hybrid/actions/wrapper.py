"""The wrapper for one Gymnasium env."""

from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.bounds import Bounds
from sb3_hybrid.actions.masks import MASK_KEY, Masks, has_mask
from sb3_hybrid.actions.native import encode
from sb3_hybrid.actions.observations import ObservationAdapter
from sb3_hybrid.actions.rules import ActiveWhen
from sb3_hybrid.actions.space import HybridActionSpace


def is_native(action: Any) -> bool:
    """Tuples, dicts and lone integers are native actions; arrays are flat."""
    return not isinstance(action, np.ndarray) and isinstance(action, tuple | Mapping | int | np.integer)


def check_rewrapping(space: HybridActionSpace, active_when: ActiveWhen, bounds: Bounds) -> None:
    """A second wrapper does nothing, so options that differ from the first one's would be lost."""
    if active_when is None and bounds is None:
        return
    rules = space.layout.description["active_when"] if active_when is None else active_when
    if HybridActionSpace(space.native_space, rules, bounds) != space:
        raise ValueError(
            "This env is wrapped already, with other active_when or bounds. Give these options to the first wrapper."
        )


class HybridActionWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Make an env with hybrid actions acceptable to SB3.

    Its action space becomes a :class:`HybridActionSpace`, and Tuple or nested observations become one Dict. If the env
    has ``action_masks()``, they travel in the observation under ``"action_mask"``, and a masked option is refused.
    ``step`` takes an array as a flat action, and a tuple or dict as a native one. Wrapping twice is harmless.

    :param env: The env to wrap.
    :param active_when: Which leaves matter for which choices: ``{"power": {"verb": [1, 2]}}``, or ``"by_position"``.
        By default, the env's own ``active_when`` attribute.
    :param bounds: One ``(low, high)`` pair for all elements without limits, or a pair per path, which may also narrow
        a finite range.
    """

    action_space: HybridActionSpace  # type: ignore[override]

    def __init__(self, env: gym.Env, active_when: ActiveWhen = None, bounds: Bounds = None):
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"HybridActionWrapper takes one Gymnasium env, not a {type(env).__name__}. "
                "Build one with gym.make(), or use VecHybridActionWrapper for an SB3 VecEnv."
            )
        gym.utils.RecordConstructorArgs.__init__(self, active_when=active_when, bounds=bounds)
        gym.Wrapper.__init__(self, env)
        self._adapter: ObservationAdapter | None = None
        self._masks: Masks | None = None
        self._flags: np.ndarray | None = None
        if isinstance(env.action_space, HybridActionSpace):
            check_rewrapping(env.action_space, active_when, bounds)
            return

        if active_when is None and env.has_wrapper_attr("active_when"):
            active_when = env.get_wrapper_attr("active_when")
        self.action_space = HybridActionSpace(env.action_space, active_when, bounds)
        self._mask_in_observation = has_mask(env.observation_space)
        if self._mask_in_observation or env.has_wrapper_attr("action_masks"):
            self._masks = Masks(self.action_space.layout)
        self._adapter = ObservationAdapter(env.observation_space, self._masks.size if self._masks else 0)
        self.observation_space = self._adapter.space

    @property
    def native_observation_space(self) -> spaces.Space:
        """The observation space before conversion."""
        if self._adapter is None:
            return self.env.get_wrapper_attr("native_observation_space")
        return self._adapter.native_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._observe(observation, done=False), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._adapter is None:
            return self.env.step(action)
        space = self.action_space
        if is_native(action):
            flat = encode(space.layout, action, check_ranges=False)
        else:
            try:
                flat = np.asarray(action)
            except ValueError:
                raise ValueError(f"{action!r} is not a flat action. Pass a native one as a tuple or dict.") from None
            action = space.decode(flat)
        if self._masks is not None and self._flags is not None:
            self._masks.check_legal(self._flags, space.layout.choices(flat[None]))
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(observation, terminated or truncated), reward, terminated, truncated, info

    def _observe(self, observation: Any, done: bool) -> Any:
        if self._adapter is None:
            return observation
        if self._masks is None:
            return self._adapter.convert(observation)
        if self._mask_in_observation:
            flags = self._masks.read(observation[MASK_KEY], in_layout_order=True)
        else:
            masks = self.env.get_wrapper_attr("action_masks")  # some envs keep them as an attribute or property
            flags = self._masks.read(masks() if callable(masks) else masks)
        self._flags = flags[None].copy()
        if not done:  # a final state often has no legal move
            self._masks.check_playable(self._flags)
        return self._adapter.convert(observation, flags)
