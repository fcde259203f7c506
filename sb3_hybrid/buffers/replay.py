"""The off-policy buffer. Saved models and buffers refer to it by this module's path."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY, has_bounds
from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.actions.space import HybridActionSpace, require_hybrid
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.buffers.costs import read_costs
from sb3_hybrid.buffers.rollout import merge_steps
from sb3_hybrid.files import formats

COLUMNS = ("choices", "parameters", "rewards", "dones", "timeouts", "places", "partners")
# How many of the latest groups a new episode can still join
OPEN_GROUPS = 4096


class HybridReplaySamples(NamedTuple):
    """SB3's replay samples, with compact actions. ``dones`` leaves out time-outs."""

    observations: Any
    actions: CompactActions
    next_observations: Any
    dones: th.Tensor
    rewards: th.Tensor
    discounts: th.Tensor | None = None

    def take(self, rows: slice) -> "HybridReplaySamples":
        """Some of them, as views."""
        parts: list[Any] = [None if part is None else take_row(part, rows) for part in self]
        return HybridReplaySamples(parts[0], CompactActions(*parts[1]), *parts[2:])


class HybridReplayBuffer(ReplayBuffer):
    """
    A replay buffer that holds a choice as one integer, and only the active parameters, for Box and Dict observations.

    It takes the arguments of SB3's ``ReplayBuffer``, apart from ``optimize_memory_usage``. Its arrays are
    ``(rows, n_envs, ...)``, and grow to ``buffer_size`` rows as needed. ``choices`` and ``parameters`` take the place
    of ``actions``. Stock algorithms accept it as ``replay_buffer_class``, with ``"HybridPolicy"`` only: other critics
    need the scores that it drops.
    """

    action_space: HybridActionSpace
    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
    ):
        self._layout = require_hybrid(action_space, type(self).__name__).layout
        if optimize_memory_usage:
            raise ValueError(
                "HybridReplayBuffer keeps each next observation, so that time-outs can bootstrap. Leave "
                "optimize_memory_usage off, or pass replay_buffer_class=ReplayBuffer."
            )
        # ReplayBuffer's own constructor would allocate the flat actions
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        steps = 0, n_envs
        self.observations = self._blank_observations()
        self.next_observations = self._blank_observations()
        self.rewards = np.zeros(steps, np.float32)
        self._blank_actions()
        self.dones = np.zeros(steps, np.float32)
        #: Without ``dones``, it marks an episode that training cut short.
        self.timeouts = np.zeros(steps, np.float32)
        self.costs: dict[str, np.ndarray] = {}
        #: Each step's place in its episode, if that has a group.
        self.places = np.zeros(steps, np.int32)
        #: The episodes of a group form a ring. At an episode's first step: how far on the next one's is stored.
        self.partners = np.zeros(steps, np.int32)
        self._group_starts: dict[int, int] = {}

    def adopt(self, action_space: HybridActionSpace) -> None:
        """Encode the stored actions for an equal space, whose layout may be of another format."""
        source, layout = self._layout, action_space.layout
        if source == layout:
            return
        rows = np.arange(self.size() * self.n_envs)
        bounds = _read(self.observations[BOUNDS_KEY], rows) if has_bounds(self.observation_space, source) else None
        flat = source.expand(self._actions(rows))
        self.action_space, self._layout = action_space, layout
        self._blank_actions()
        if len(rows):
            actions = layout.compact(layout.recode(flat, source, bounds))
            merge_steps(self.choices)[rows], merge_steps(self.parameters)[rows] = actions

    def _blank_actions(self) -> None:
        routing, steps = self._layout.routing, self.rewards.shape
        self.choices = np.zeros((*steps, routing.n_choices), np.min_scalar_type(routing.choice_size.max() - 1))
        self.parameters = np.zeros((*steps, routing.n_columns), np.float32)

    def reserve(self, n_transitions: int) -> None:
        """Make room for this many more, up to ``buffer_size``."""
        allocated, needed = len(self.rewards), self.size() + math.ceil(n_transitions / self.n_envs)
        if allocated < min(needed, self.buffer_size):
            # The margin is for a last rollout that overshoots. Doubling keeps the copies few.
            rows = min(max(needed + needed // 8, 2 * allocated), self.buffer_size)
            for name in ("observations", "next_observations", "costs", *COLUMNS):
                setattr(self, name, _grown(getattr(self, name), self.size(), rows))

    @property
    def step_bytes(self) -> int:
        """What one transition takes to store."""
        return sum(array.itemsize * math.prod(array.shape[2:]) for array in self._arrays().values())

    def keep_costs(self, keys: Iterable[str]) -> None:
        """From now on, store these ``info`` keys with each step. Steps that were stored without one cost 0."""
        for key in keys:
            if key not in self.costs:
                self.costs[key] = np.zeros_like(self.rewards)

    def end_episodes(self) -> None:
        """Mark the latest steps as cut short, so that none is joined to a step that comes after a reset."""
        self._group_starts.clear()
        if self.size():
            self.timeouts[self.pos - 1, self.dones[self.pos - 1] == 0] = 1

    def _blank_observations(self) -> Any:
        space: Any = self.observation_space
        steps = (0, self.n_envs)
        if isinstance(self.obs_shape, dict):
            return {key: np.zeros(steps + shape, space[key].dtype) for key, shape in self.obs_shape.items()}
        return np.zeros(steps + self.obs_shape, space.dtype)

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Add one transition of each env, with flat actions."""
        pos = self.pos
        if pos == len(self.rewards):
            self.reserve(1)
        _write(self.observations, pos, obs)
        _write(self.next_observations, pos, next_obs)
        self.choices[pos], self.parameters[pos] = self._layout.compact(np.reshape(action, (self.n_envs, -1)))
        self.rewards[pos] = reward
        self.dones[pos] = done
        self.timeouts[pos] = self.places[pos] = self.partners[pos] = 0
        for key, costs in self.costs.items():
            costs[pos] = read_costs(infos, [key])[:, 0]
        if self.handle_timeout_termination:
            self.timeouts[pos] = [info.get("TimeLimit.truncated", False) for info in infos]
        self.pos = (pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def set_groups(self, groups: np.ndarray, places: np.ndarray) -> None:
        """
        Say which episodes the steps that were added last are from.

        :param groups: A number for each env. Episodes with equal numbers share their luck.
        :param places: How many steps each episode had had before.
        """
        pos, partners = (self.pos - 1) % self.buffer_size, self.partners.ravel()
        self.places[pos] = places
        for env in np.flatnonzero(places == 0).tolist():
            start = pos * self.n_envs + env
            first = self._group_starts.setdefault(int(groups[env]), start)
            partners[start], partners[first] = first + partners[first] - start, start - first
            if len(self._group_starts) > OPEN_GROUPS:
                del self._group_starts[next(iter(self._group_starts))]

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw transitions in SB3's form, with flat actions."""
        rows = self._draw_rows(batch_size)
        samples = DictReplayBufferSamples if isinstance(self.observations, dict) else ReplayBufferSamples
        actions = self._tensor(self._layout.expand(self._actions(rows)))
        return samples(*self._transitions(rows, actions, rows, env), self._tensor(self._rewards(rows, env)))

    def sample_compact(
        self,
        batch_size: int,
        env: VecNormalize | None = None,
        prices: Mapping[str, float] | None = None,
        n_steps: int = 1,
        gamma: float = 1.0,
        group_size: int = 1,
        bootstraps: bool = True,
    ) -> HybridReplaySamples:
        """
        Draw transitions, with their actions as they are stored.

        :param prices: What a unit of each kept cost takes off the reward.
        :param n_steps: Join up to this many steps of an episode into one transition.
        :param gamma: The discount for joined steps.
        :param group_size: Each run of this many transitions is the same step of a group's episodes. Unrelated steps
            stand in for episodes that ended sooner or are not stored.
        :param bootstraps: If false, a time-out is a true end.
        """
        rows = last = self._draw_rows(batch_size, group_size)
        rewards, discounts = self._rewards(rows, env, prices), None
        if n_steps > 1:
            discounts, newest = np.full_like(rewards, gamma), (self.pos - 1) % self.buffer_size
            for _ in range(n_steps - 1):
                goes_on = (_read(self.dones, last) + _read(self.timeouts, last) == 0) & (last // self.n_envs != newest)
                last = np.where(goes_on, (last + self.n_envs) % self.dones.size, last)
                rewards += goes_on[:, None] * discounts * self._rewards(last, env, prices)
                discounts[goes_on] *= gamma
        actions = CompactActions(*map(self._tensor, self._actions(rows)))
        return HybridReplaySamples(
            *self._transitions(rows, actions, last, env, bootstraps),
            self._tensor(rewards),
            None if discounts is None else self._tensor(discounts),
        )

    def _draw_rows(self, batch_size: int, group_size: int = 1) -> np.ndarray:
        if self.size() == 0:
            raise ValueError("The replay buffer is empty. Collect steps with learn(), or call load_replay_buffer().")
        n_stored = self.size() * self.n_envs
        rows = np.random.randint(n_stored, size=batch_size)
        if group_size > 1:
            groups = rows[: batch_size - batch_size % group_size].reshape(-1, group_size)
            places = _read(self.places, groups[:, 0])
            first = start = (groups[:, 0] - places * self.n_envs) % n_stored
            goes_on = np.ones(len(groups), bool)
            for member in range(1, group_size):
                start = (start + _read(self.partners, start)) % n_stored
                same_step = (start + places * self.n_envs) % n_stored
                goes_on &= start != first
                np.copyto(groups[:, member], same_step, where=goes_on & (_read(self.places, same_step) == places))
        return rows

    def _actions(self, rows: np.ndarray) -> CompactActions:
        return CompactActions(_read(self.choices, rows).astype(np.int64), _read(self.parameters, rows))

    def _rewards(self, rows: np.ndarray, env: VecNormalize | None, prices: Mapping[str, float] | None = None) -> Any:
        rewards = self._normalize_reward(_read(self.rewards, rows)[:, None], env)
        for key, price in (prices or {}).items():
            rewards -= price * _read(self.costs[key], rows)[:, None]
        return rewards

    def _transitions(
        self, rows: np.ndarray, actions: Any, last: np.ndarray, env: VecNormalize | None, bootstraps: bool = True
    ) -> tuple[Any, Any, Any, Any]:
        """The fields of a sample that come before its rewards, for steps from ``rows`` to ``last``."""
        terminated = _read(self.dones, last) * (1 - bootstraps * _read(self.timeouts, last))
        return (
            self._tensor(self._normalize_obs(_read(self.observations, rows), env)),
            actions,
            self._tensor(self._normalize_obs(_read(self.next_observations, last), env)),
            self._tensor(terminated[:, None]),
        )

    def _tensor(self, array: Any) -> Any:
        if isinstance(array, dict):
            return {key: self._tensor(part) for key, part in array.items()}
        return self.to_torch(array, copy=False)

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self, name) for name in COLUMNS}
        for name in ("observations", "next_observations"):
            stored = getattr(self, name)
            arrays |= {f"{name}/{key}": stored[key] for key in stored} if isinstance(stored, dict) else {name: stored}
        return arrays | {f"costs/{key}": costs for key, costs in self.costs.items()}

    def __getstate__(self) -> dict[str, Any]:
        # Only the rows in use, under names that do not depend on this class's insides
        return {
            "format_version": formats.REPLAY_BUFFER.version,
            "arguments": {
                "buffer_size": self.buffer_size * self.n_envs,
                "observation_space": self.observation_space,
                "action_space": self.action_space,
                "device": str(self.device),
                "n_envs": self.n_envs,
                "handle_timeout_termination": self.handle_timeout_termination,
            },
            "pos": self.pos,
            "full": self.full,
            "arrays": {name: array[: self.size()] for name, array in self._arrays().items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        formats.REPLAY_BUFFER.check(state["format_version"])
        HybridReplayBuffer.__init__(self, **state["arguments"])
        self.reserve(state["arrays"]["rewards"].size)
        self.pos, self.full = state["pos"], state["full"]
        self.keep_costs(name.removeprefix("costs/") for name in state["arrays"] if name.startswith("costs/"))
        for name, array in self._arrays().items():
            array[: self.size()] = state["arrays"].get(name, 0)  # versions 1 and 2 have no groups


def _grown(stored: Any, n_used: int, rows: int) -> Any:
    if isinstance(stored, dict):
        return {key: _grown(array, n_used, rows) for key, array in stored.items()}
    grown = np.zeros((rows, *stored.shape[1:]), stored.dtype)
    grown[:n_used] = stored[:n_used]
    return grown


def _write(stored: Any, pos: int, observations: Any) -> None:
    if isinstance(stored, dict):
        for key, array in stored.items():
            _write(array, pos, observations[key])
    else:
        stored[pos] = np.reshape(observations, stored.shape[1:])


def _read(stored: Any, rows: np.ndarray) -> Any:
    if isinstance(stored, dict):
        return {key: _read(array, rows) for key, array in stored.items()}
    return merge_steps(stored).take(rows, 0)
