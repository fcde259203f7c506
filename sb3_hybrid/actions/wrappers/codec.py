"""What the two wrappers share: an env's flat spaces, and the constraints that its next actions must meet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_hybrid.actions.constraints.constraints import Entries
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.forms import as_env_takes_it, check_flat, is_native
from sb3_hybrid.actions.wrappers.adapters.base import as_batch, take_row, unstack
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
        self._entries: Entries | None = None if self.constraints else {}

    @property
    def entries(self) -> Entries:
        """The constraints on the next actions. Of envs that were reset before they were wrapped, only the limits."""
        if self._entries is not None:
            return self._entries
        limits = (name for name in self.constraints.questions if name != "action_masks")
        return self.constraints.read({name: self._reader.ask(name) for name in limits})

    def to_native(self, actions: Any) -> list[Any]:
        """A native action for each flat or native one. An illegal action is refused."""
        layout = self.action_space.layout
        if type(actions[0]) is not np.ndarray and is_native(layout, actions[0]):
            self.constraints.encode(actions, self.entries, check_ranges=False)
            return [as_env_takes_it(layout, action) for action in actions]
        flat = np.asarray(actions)
        check_flat(layout, flat)
        return self.action_space.build_actions(*self.constraints.decode(flat, self.entries))

    def read_constraints(
        self, native: Any, converted: Any, infos: Sequence[Mapping[str, Any]], is_batch: bool, final: bool = False
    ) -> Entries:
        """
        Ask the envs for the constraints on their next actions, and return a copy to add to their observations.

        :param native: Their observations, which may hold masks, as ``infos`` may.
        :param final: Whether these observations end their episodes, and so need have no mask.
        """
        source, answers = self.mask_source, dict[str, Any]()
        if source == "observation":
            answers["action_masks"] = unstack(native[MASK_KEY], len(infos)) if is_batch else [native[MASK_KEY]]
        elif source == "info":
            answers["action_masks"] = [info.get(MASK_KEY) if final else _mask_in(info) for info in infos]
        answers |= {name: self._reader.ask(name) for name in self.constraints.questions if name not in answers}
        if final and source:
            answers["action_masks"] = [{} if mask is None else mask for mask in answers["action_masks"]]
        batch = as_batch(converted) if self.action_space.layout.tree.hidden and not is_batch else converted
        self._entries = self.constraints.read(answers, batch, source == "observation", final)
        return {key: (value if is_batch else value[0]).copy() for key, value in self._entries.items()}

    def convert_last(self, native: Any, info: Mapping[str, Any], before: Entries) -> Any:
        """
        The last observation of an env that its VecEnv has reset since, and that can no longer be asked.

        :param before: Its constraints a step earlier, which stand in for those that do not come with it.
        """
        converted, source = self.adapter.convert(native), self.mask_source
        holder = {"observation": native, "info": info}.get(source or "", {})
        if MASK_KEY in holder or self.action_space.layout.tree.hidden:
            answers = {"action_masks": [holder.get(MASK_KEY, {})]} if source else {}
            entries = self.constraints.read(answers, as_batch(converted), source == "observation", final=True)
            before = before | take_row(entries, 0)
        return converted | before if before else converted


def _mask_in(info: Mapping[str, Any]) -> Any:
    if MASK_KEY not in info:
        raise ValueError(f'masks="info" needs info["{MASK_KEY}"] from every reset and step, but info has {list(info)}.')
    return info[MASK_KEY]
