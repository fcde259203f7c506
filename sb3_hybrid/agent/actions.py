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
from sb3_hybrid.actions.wrappers.inputs import check_answers, missing_answer, read_answers, rows_of
from sb3_hybrid.agent.inputs import Arrays


class HybridActions:
    """For a policy that gives flat actions of a ``HybridActionSpace``."""

    def __init__(self, space: HybridActionSpace, observation_space: spaces.Space):
        self.layout, self.space = space.layout, space.native_space
        self._build_actions = space.build_actions
        self.constraints = Constraints.carried_by(observation_space, space.layout)
        #: The masks and moving bounds that the policy takes, by key.
        self.constraint_spaces = self.constraints.spaces

    def read_constraints(self, answers: Mapping[str, Any], converted: Arrays, size: int | None, carried: Any) -> Arrays:
        """Return a batch of the constraints that were passed to ``predict``: see :func:`read_answers`."""
        return read_answers(self.constraints, answers, converted, size, carried if self.constraints.masks else None)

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

    def read_constraints(self, answers: Mapping[str, Any], converted: Arrays, size: int | None, carried: Any) -> Arrays:
        """Return a batch of the masks that were passed to ``predict``."""
        check_answers(["action_masks"] * bool(self.constraint_spaces), answers)
        if not self.constraint_spaces:
            return {}
        if (masks := answers.get("action_masks") if carried is None else carried) is None:
            raise missing_answer("action_masks")
        rows = rows_of("action_masks", masks, size)
        flags = np.array([np.concatenate([np.ravel(part) for part in row]) for row in rows], bool)
        if flags.shape[1] != sum(self.option_counts):
            raise ValueError(f"The action mask has length {flags.shape[1]}, and should have {sum(self.option_counts)}.")
        if not np.logical_or.reduceat(flags, np.cumsum([0, *self.option_counts[:-1]]), 1).all():
            raise ValueError("The action mask leaves a choice no legal option. Allow at least one.")
        return {MASK_KEY: flags}

    def decode(self, actions: np.ndarray, constraints: Arrays) -> Any:
        return actions.astype(self.space.dtype)  # SB3 gives bits as floats
