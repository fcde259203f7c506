"""The action side of an agent: what restricts its policy at each step, and what the env is sent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy

from sb3_hybrid.actions import HybridActionSpace
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.agent.inputs import Arrays


class HybridActions:
    """For a policy that gives flat actions of a ``HybridActionSpace``."""

    def __init__(self, space: HybridActionSpace, observation_space: spaces.Space):
        self.layout, self.space, self._build_actions = space.layout, space.native_space, space.build_actions
        self.constraints = Constraints.carried_by(observation_space, space.layout)
        #: The masks and moving bounds that the policy takes, by key.
        self.constraint_spaces = self.constraints.spaces

    def read_constraints(self, observation: Any, masks: Any, bounds: Any, batch_size: int | None) -> Arrays:
        """Return a batch of the constraints that were passed to ``predict``."""
        has_masks = self.constraints.masks is not None
        if carried := has_masks and masks is None:
            masks = _carried_masks(observation, batch_size)
        return self.constraints.read_batch(
            _rows("masks", masks, has_masks, batch_size),
            _rows("bounds", bounds, self.constraints.moving_bounds, batch_size),
            in_layout_order=carried,
        )

    def decode(self, flat: np.ndarray, constraints: Arrays) -> Any:
        return self._build_actions(*self.constraints.decode(flat, constraints))


class PlainActions:
    """For a policy that acts in the env's own space, as SB3's do. MaskablePPO's takes masks."""

    def __init__(self, policy: BasePolicy):
        self.space: Any = policy.action_space
        self.constraint_spaces: dict[str, spaces.Space] = {}
        if isinstance(policy, MaskableActorCriticPolicy):
            self.constraint_spaces[MASK_KEY] = spaces.MultiBinary(sum(self.option_counts))

    @property
    def option_counts(self) -> list[int]:
        """How many options each choice has. A Box has no choice."""
        if isinstance(self.space, spaces.Box):
            return []
        if isinstance(self.space, spaces.MultiBinary):
            return [2] * int(np.prod(self.space.n))
        return np.ravel(self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec).tolist()

    def read_constraints(self, observation: Any, masks: Any, bounds: Any, batch_size: int | None) -> Arrays:
        """Return a batch of the masks that were passed to ``predict``."""
        has_masks = bool(self.constraint_spaces)
        if has_masks and masks is None:
            masks = _carried_masks(observation, batch_size)
        _rows("bounds", bounds, False, batch_size)
        if (rows := _rows("masks", masks, has_masks, batch_size)) is None:
            return {}
        flags = np.array([np.concatenate([np.ravel(part) for part in row]) for row in rows], bool)
        if flags.shape[1] != sum(self.option_counts):
            raise ValueError(f"The action mask has length {flags.shape[1]}, and should have {sum(self.option_counts)}.")
        if not np.logical_or.reduceat(flags, np.cumsum([0, *self.option_counts[:-1]]), 1).all():
            raise ValueError("The action mask leaves a choice no legal option. Allow at least one.")
        return {MASK_KEY: flags}

    def decode(self, actions: np.ndarray, constraints: Arrays) -> Any:
        return actions.astype(self.space.dtype)  # SB3 gives bits as floats


def _carried_masks(observation: Any, batch_size: int | None) -> Any:
    if not isinstance(observation, Mapping) or MASK_KEY not in observation:
        return None
    masks = observation[MASK_KEY]
    return masks if batch_size is None else [take_row(masks, row) for row in range(batch_size)]


def _rows(kind: str, given: Any, needed: bool, batch_size: int | None) -> Any:
    """The masks or the bounds of each observation."""
    name = f"action_{kind}"
    if given is None:
        if needed:
            raise ValueError(f'This agent was trained with {kind}. Pass {name}=env.get_wrapper_attr("{name}")().')
        return None
    if not needed:
        raise ValueError(f"This agent was trained without {kind}, and cannot honour them. Omit {name}.")
    if batch_size is not None and (isinstance(given, Mapping) or len(given) != batch_size):
        raise ValueError(f"A batch of {batch_size} observations needs a list of {batch_size} {name}.")
    return [given] if batch_size is None else list(given)
