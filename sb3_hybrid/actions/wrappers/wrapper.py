"""The wrapper for one Gymnasium env."""

from typing import Any, Literal, SupportsFloat

import gymnasium as gym
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.layout.active_when import ActiveWhen
from sb3_hybrid.actions.layout.bounds import Bounds
from sb3_hybrid.actions.layout.entities import Declaration
from sb3_hybrid.actions.layout.order import AllDifferent, DrawnAfter
from sb3_hybrid.actions.layout.sums import SumsTo
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.adapters import adapt_env, not_an_env
from sb3_hybrid.actions.wrappers.codec import Codec
from sb3_hybrid.actions.wrappers.discovery import EnvReader, check_rewrapping


class HybridActionWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Make an env with hybrid actions acceptable to SB3.

    Its action space becomes a :class:`HybridActionSpace`, and Tuple or nested observations become one Dict. If the env
    has ``action_masks()``, ``action_bounds()`` or ``action_totals()``, they travel in the observation, and an illegal
    action is refused. So is a NaN or infinite observation or reward. ``step`` takes an array as a flat action, and a
    tuple, list or dict as a native one. Wrapping twice is harmless.

    Each option but ``bounds`` and ``masks`` defaults to the env's own attribute of that name.

    :param env: The env to wrap. One for the old ``gym`` package needs ``shimmy``.
    :param active_when: Which leaves matter for which choices: ``{"power": {"verb": [1, 2]}}``, or ``"by_position"``.
    :param bounds: One ``(low, high)`` pair for all elements without limits, or a pair per path, which may also narrow
        a finite range.
    :param drawn_after: Choices that are drawn knowing others: ``{"target": "unit"}``, or a list of leaders.
    :param sums_to: Boxes or bits whose active elements add up to a total, or to within a range: ``{"shares": 1.0}``.
    :param entities: The parts of the spaces that have a row for each of many similar things:
        ``{"user": {"observation": ["queue"], "action": ["watts"]}}``.
    :param all_different: The MultiDiscretes whose entries all differ: ``["order"]``.
    :param masks: ``"info"`` reads masks from ``info["action_mask"]``.
    """

    action_space: HybridActionSpace  # type: ignore[override]
    #: What the env last returned, which is what a rule is given.
    native_observation: Any

    def __init__(
        self,
        env: gym.Env,
        active_when: ActiveWhen = None,
        bounds: Bounds = None,
        *,
        drawn_after: DrawnAfter = None,
        sums_to: SumsTo = None,
        entities: Declaration = None,
        all_different: AllDifferent = None,
        masks: Literal["info"] | None = None,
    ):
        given, env = env, adapt_env(env)
        if not isinstance(env, gym.Env | VecEnv) and hasattr(env, "step"):
            raise not_an_env(env)
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"HybridActionWrapper takes one Gymnasium env, not a {type(given).__name__}. "
                "Build one with gym.make(), or use VecHybridActionWrapper for a vector env."
            )
        options: dict[str, Any] = {"active_when": active_when, "bounds": bounds, "drawn_after": drawn_after}
        options |= {"sums_to": sums_to, "entities": entities, "all_different": all_different}
        gym.utils.RecordConstructorArgs.__init__(self, masks=masks, **options)
        gym.Wrapper.__init__(self, env)
        reader = EnvReader(env)
        self._converts = not isinstance(env.action_space, HybridActionSpace)
        if not self._converts:
            check_rewrapping(reader, masks, options)
            return
        self._codec, self.native_observation = Codec(reader, masks, options), None
        self.action_space, self.observation_space = self._codec.action_space, self._codec.adapter.space

    @property
    def native_observation_space(self) -> spaces.Space:
        """The observation space before conversion."""
        if self._converts:
            return self._codec.adapter.native_space
        return self.env.get_wrapper_attr("native_observation_space")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # As a VecEnv does, so that an env need not take options
        observation, info = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        info = info if isinstance(info, dict | None) else dict(info)
        return self._observe(observation, 0.0, False, info) if self._converts else observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._converts:
            return self.env.step(action)
        observation, reward, terminated, truncated, info = self.env.step(self._codec.to_native([action])[0])
        return self._observe(observation, reward, terminated or truncated, info), reward, terminated, truncated, info

    def _observe(self, native: Any, reward: SupportsFloat, done: bool, info: dict[str, Any]) -> Any:
        codec, self.native_observation = self._codec, native
        observation = codec.adapter.convert(native)
        codec.finite.check(observation, reward)
        codec.ignored.check(info)
        if codec.constraints.spaces:
            observation.update(codec.read_constraints(native, observation, [info], is_batch=False, final=done))
        return observation
