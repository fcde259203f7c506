"""From the arguments of ``predict`` to the observation that a model was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.wrappers.adapters import take_row
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY, ObservationAdapter


class ModelInputs:
    """
    Does for ``predict`` what the wrapper did in training: converts observations, and adds masks and moving bounds.

    :param observation_space: The model's own.
    :param native_space: The env's, if the model was given a raw env whose observations it had to change.
    """

    def __init__(self, layout: Layout, observation_space: spaces.Space, native_space: spaces.Space | None = None):
        self.constraints = Constraints.carried_by(observation_space, layout)
        self._space: Any = observation_space
        self._native_keys = _keys(native_space)
        self._adapter: ObservationAdapter | None = None
        if native_space is not None:
            adapter = ObservationAdapter(native_space, extra=self.constraints.spaces)
            self._adapter = adapter if adapter.changes_space else None
        #: Whether the model takes observations just as they are.
        self.is_plain = not self.constraints and self._adapter is None

    def __call__(self, observation: Any, action_masks: Any = None, action_bounds: Any = None) -> Any:
        """Return one observation or a batch in the model's own space. One that is there already is kept."""
        constraints = self.constraints
        for name, given, used in (
            ("action_masks", action_masks, constraints.masks is not None),
            ("action_bounds", action_bounds, constraints.moving_bounds),
        ):
            if given is not None and not used:
                raise ValueError(f"This model was trained without {name}(), and cannot honour it. Omit {name}.")
        # One with the model's keys, unless those are also the env's, has been through the wrapper already
        keys = observation.keys() if isinstance(observation, Mapping) else set()
        is_converted = bool(keys) and keys == _keys(self._space) != self._native_keys
        carried = not is_converted and MASK_KEY in keys & self._native_keys
        converted = dict(observation) if is_converted else self._convert(observation)
        if not constraints:
            return converted

        key = next((key for key in self._space if key not in constraints.spaces), MASK_KEY)
        values = converted[key] if key in converted else observation[key]
        size = len(values) if np.ndim(values) > len(self._space[key].shape) else None
        if carried:
            action_masks = observation[MASK_KEY]
            action_masks = action_masks if size is None else [take_row(action_masks, i) for i in range(size)]
        masks, bounds = _rows("action_masks", action_masks, size), _rows("action_bounds", action_bounds, size)
        entries = constraints.read_batch(masks, bounds, in_layout_order=carried)
        converted.update(take_row(entries, 0) if size is None else entries)
        for missing in [key for key in constraints.spaces if key not in converted]:
            name = "action_bounds" if missing == BOUNDS_KEY else "action_masks"
            raise ValueError(
                f"This model was trained with {name}(), so predict needs it too: "
                f'predict(observation, {name}=env.get_wrapper_attr("{name}")()). For a batch, give a list of those.'
            )
        return converted

    def _convert(self, observation: Any) -> Any:
        if self._adapter is not None:
            batched = self._adapter.is_batch(observation)
            return (self._adapter.convert_batch if batched else self._adapter.convert)(observation)
        if isinstance(observation, Mapping):
            return dict(observation)
        return {OBSERVATION_KEY: observation} if self.constraints else observation


def _keys(space: spaces.Space | None) -> set[Any]:
    return set(space.keys()) if isinstance(space, spaces.Dict) else set()


def _rows(name: str, given: Any, size: int | None) -> list[Any] | None:
    """What each env gave. ``size`` is None for an observation with no batch axis."""
    if given is None:
        return None
    if size is None or (size == 1 and (isinstance(given, Mapping) or len(given) != 1)):
        return [given]
    if isinstance(given, Mapping) or len(given) != size:
        raise ValueError(f"A batch of {size} observations needs a list of {size} {name}: venv.env_method({name!r}).")
    return list(given)
