"""The wrapper for one Gymnasium env."""

from typing import Any, Literal, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import Entries, mask_in_info
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.active_when import ActiveWhen
from sb3_hybrid.actions.layout.bounds import Bounds
from sb3_hybrid.actions.layout.entities import Declaration
from sb3_hybrid.actions.layout.forms import as_env_takes_it, check_flat, is_native
from sb3_hybrid.actions.layout.order import DrawnAfter
from sb3_hybrid.actions.layout.sums import SumsTo
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.adapters import adapt_env, as_batch
from sb3_hybrid.actions.wrappers.discovery import EnvReader, check_rewrapping, declared_spaces, find_constraints
from sb3_hybrid.actions.wrappers.guards import FailedStepInfo, FiniteGuard, IgnoredConstraintGuard, in_vec_env_worker
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter


class HybridActionWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Make an env with hybrid actions acceptable to SB3.

    Its action space becomes a :class:`HybridActionSpace`, and Tuple or nested observations become one Dict. If the env
    has ``action_masks()``, ``action_bounds()`` or ``action_totals()``, they travel in the observation, and an illegal
    action is refused. So is a NaN or infinite observation or reward. ``step`` takes an array as a flat action, and a
    tuple, list or dict as a native one. Wrapping twice is harmless.

    ``active_when``, ``drawn_after``, ``sums_to`` and ``entities`` default to the env's own attributes of those names.

    :param env: The env to wrap. One for the old ``gym`` package needs ``shimmy``.
    :param active_when: Which leaves matter for which choices: ``{"power": {"verb": [1, 2]}}``, or ``"by_position"``.
    :param bounds: One ``(low, high)`` pair for all elements without limits, or a pair per path, which may also narrow
        a finite range.
    :param drawn_after: Choices that are drawn knowing others: ``{"target": "unit"}``, or a list of leaders.
    :param sums_to: Boxes or bits whose active elements add up to a total, or to within a range: ``{"shares": 1.0}``.
    :param entities: The parts of the spaces that have a row for each of many similar things:
        ``{"user": {"observation": ["queue"], "action": ["watts"]}}``.
    :param masks: ``"info"`` reads masks from ``info["action_mask"]``.
    """

    action_space: HybridActionSpace  # type: ignore[override]
    _place = ""

    def __init__(
        self,
        env: gym.Env,
        active_when: ActiveWhen = None,
        bounds: Bounds = None,
        *,
        drawn_after: DrawnAfter = None,
        sums_to: SumsTo = None,
        entities: Declaration = None,
        masks: Literal["info"] | None = None,
    ):
        given, env = env, adapt_env(env)
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"HybridActionWrapper takes one Gymnasium env, not a {type(given).__name__}. "
                "Build one with gym.make(), or use VecHybridActionWrapper for a vector env."
            )
        options: dict[str, Any] = {"active_when": active_when, "drawn_after": drawn_after}
        options |= {"sums_to": sums_to, "entities": entities}
        gym.utils.RecordConstructorArgs.__init__(self, bounds=bounds, masks=masks, **options)
        gym.Wrapper.__init__(self, env)
        self._reader = EnvReader(env)
        self._converts = not isinstance(env.action_space, HybridActionSpace)
        if not self._converts:
            check_rewrapping(self._reader, bounds, masks, **options)
            return

        self.action_space, observed = declared_spaces(self._reader, bounds, **options)
        self._layout = self.action_space.layout
        self._constraints, self._mask_source = find_constraints(self._reader, self._layout, masks)
        self._entries: Entries | None = None  # the constraints on the next action, as a batch of one
        self._adapter = ObservationAdapter(observed, extra=self._constraints.spaces)
        self.observation_space = self._adapter.space
        self._finite = FiniteGuard(self._adapter.space, self._name, skip=self._constraints.spaces)
        #: What the env last returned, which is what a rule is given.
        self.native_observation: Any = None
        self._failure: ValueError | None = None  # what a worker has yet to report
        self._ignored = IgnoredConstraintGuard(self._reader, self._constraints)

    @property
    def native_observation_space(self) -> spaces.Space:
        """The observation space before conversion."""
        return self._adapter.native_space if self._converts else self.env.get_wrapper_attr("native_observation_space")

    def set_index_in_vec_env(self, index: int) -> None:
        """Let error messages say which env of a VecEnv this is. sb3_hybrid's algorithms call it."""
        self._place = f" (env {index} of the VecEnv)"

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # As a VecEnv does, so that an env need not take options
        observation, info = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        return self._observe(observation, 0.0, False, info) if self._converts else observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._converts:
            return self.env.step(action)
        observation, reward, terminated, truncated, info = self.env.step(self._to_native(action))
        observation = self._observe(observation, reward, terminated or truncated, info)
        if self._failure is not None:
            info, self._failure = FailedStepInfo(error=self._failure), None
            return observation, 0.0, False, False, info
        return observation, reward, terminated, truncated, info

    def _to_native(self, action: Any) -> Any:
        if self._entries is None:  # the env was reset before it was wrapped
            self._entries = self._constraints.read_limits(self._reader.ask)
        if type(action) is not np.ndarray and is_native(self._layout, action):
            self._constraints.encode([action], self._entries, check_ranges=False)
            return as_env_takes_it(self._layout, action)
        flat = np.asarray(action)[None]
        check_flat(self._layout, flat)
        return self.action_space.build_actions(*self._constraints.decode(flat, self._entries))[0]

    def _observe(self, native: Any, reward: SupportsFloat, done: bool, info: dict[str, Any]) -> Any:
        self.native_observation = native
        observation = self._adapter.convert(native)
        try:
            self._finite.check(observation, reward)
        except ValueError as error:
            if not in_vec_env_worker():
                raise
            self._failure, observation = self._failure or error, self._finite.cleaned(observation)
        self._ignored.check(info)
        if self._constraints.spaces:
            self._entries = self._read_constraints(native, observation, done, info)
            observation.update({key: value[0].copy() for key, value in self._entries.items()})
        return observation

    def _read_constraints(self, native: Any, observation: Any, done: bool, info: dict[str, Any]) -> Entries:
        source = self._mask_source
        answers = {
            name: self._reader.ask(name)
            for name in self._constraints.questions
            if name != "action_masks" or source == "method"
        }
        if source == "observation":
            answers["action_masks"] = [native[MASK_KEY]]
        elif source == "info":
            answers["action_masks"] = [info.get(MASK_KEY) if done else mask_in_info(info)]
        if done and source is not None and answers["action_masks"][0] is None:
            answers["action_masks"] = [{}]
        batch = as_batch(observation) if self._layout.tree.hidden else None
        return self._constraints.read(answers, batch, in_layout_order=source == "observation", final=done)

    def _name(self, _: int) -> str:
        return self._reader.name() + self._place
