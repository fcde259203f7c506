"""What the two wrappers share: an env's flat spaces, and the constraints that its next actions must meet."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_hybrid.actions.constraints.constraints import Entries
from sb3_hybrid.actions.layout.forms import as_env_takes_it, check_flat, is_native
from sb3_hybrid.actions.wrappers.discovery import EnvReader, declared_spaces, find_constraints
from sb3_hybrid.actions.wrappers.guards import FiniteGuard, IgnoredConstraintGuard
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter


class Codec:
    """
    Translates between envs and a policy, a batch at a time. One env is a batch of one.

    :param masks: The wrapper's argument, as are ``options``.
    """

    def __init__(self, reader: EnvReader, masks: str | None, options: dict[str, Any]):
        self._reader = reader
        self.action_space, observed = declared_spaces(reader, options)
        self.constraints, self.mask_source = find_constraints(reader, self.action_space.layout, masks)
        self.adapter = ObservationAdapter(observed, extra=self.constraints.spaces)
        self.finite = FiniteGuard(self.adapter.space, reader.name, skip=self.constraints.spaces)
        self.ignored = IgnoredConstraintGuard(reader, self.constraints)
        #: The constraints on the next actions.
        self.entries: Entries | None = None

    def to_native(self, actions: Any) -> list[Any]:
        """A native action for each flat or native one. An illegal action is refused."""
        layout = self.action_space.layout
        if type(actions[0]) is not np.ndarray and is_native(layout, actions[0]):
            self.constraints.encode(actions, self._current_entries(), check_ranges=False)
            return [as_env_takes_it(layout, action) for action in actions]
        flat = np.asarray(actions)
        check_flat(layout, flat)
        return self.decode(flat)

    def decode(self, flat: np.ndarray) -> list[Any]:
        return self.action_space.build_actions(*self.constraints.decode(flat, self._current_entries()))

    def read_constraints(self, masks: Sequence[Any] | None, observations: Any, final: bool = False) -> Entries:
        """
        Ask the envs for the constraints on their next actions, and return a copy.

        :param masks: Each env's, if they came with its observation or its info.
        :param final: Whether these observations end their episodes, and so need have no mask.
        """
        answers = {
            name: masks if name == "action_masks" and masks is not None else self._reader.ask(name)
            for name in self.constraints.questions
        }
        if final and "action_masks" in answers:
            answers["action_masks"] = [{} if mask is None else mask for mask in answers["action_masks"]]
        self.entries = self.constraints.read(answers, observations, self.mask_source == "observation", final)
        return {key: value.copy() for key, value in self.entries.items()}

    def _current_entries(self) -> Entries:
        # There are none if the envs were reset before they were wrapped
        return self.constraints.read_limits(self._reader.ask) if self.entries is None else self.entries
