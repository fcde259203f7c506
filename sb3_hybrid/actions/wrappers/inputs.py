"""From the arguments of ``predict`` to the observation that a model was trained on."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import QUESTIONS, Constraints, Entries
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.wrappers.adapters import as_batch, take_row
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY, ObservationAdapter


class ModelInputs:
    """
    Does for ``predict`` what the wrapper did in training: converts observations, and adds their constraints.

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

    def __call__(self, observation: Any, **answers: Any) -> Any:
        """
        Return one observation or a batch in the model's own space. One that is there already is kept.

        :param answers: ``predict``'s ``action_masks`` and the like.
        """
        constraints = self.constraints
        # One with the model's keys, unless those are also the env's, has been through the wrapper already
        keys = observation.keys() if isinstance(observation, Mapping) else set()
        is_converted = bool(keys) and keys == _keys(self._space) != self._native_keys
        converted = dict(observation) if is_converted else self._convert(observation)
        if not constraints:
            read_answers(constraints, answers, None, None)
            return converted

        key = next((key for key in self._space if key not in constraints.spaces), MASK_KEY)
        values = converted[key] if key in converted else observation[key]
        size = len(values) if np.ndim(values) > len(self._space[key].shape) else None
        carried = observation[MASK_KEY] if not is_converted and MASK_KEY in keys & self._native_keys else None
        entries = read_answers(constraints, answers, converted if size else as_batch(converted), size, carried)
        return converted | (take_row(entries, 0) if size is None else entries)

    def _convert(self, observation: Any) -> Any:
        if self._adapter is not None:
            batched = self._adapter.is_batch(observation)
            return (self._adapter.convert_batch if batched else self._adapter.convert)(observation)
        if isinstance(observation, Mapping):
            return dict(observation)
        return {OBSERVATION_KEY: observation} if self.constraints else observation


def _keys(space: spaces.Space | None) -> set[Any]:
    return set(space.keys()) if isinstance(space, spaces.Dict) else set()


def read_answers(
    constraints: Constraints, answers: Mapping[str, Any], observations: Any, size: int | None, carried: Any = None
) -> Entries:
    """
    Return the batch of entries for the keywords of ``predict``. Models and shared agents both come here.

    :param observations: A batch of converted observations. An entry that they have already needs no answer.
    :param size: That of the batch, or None if ``predict`` was given one observation.
    :param carried: The masks in the env's own observation, if any.
    """
    check_answers(constraints.questions, answers)
    rows = {name: rows_of(name, given, size) for name, given in answers.items() if given is not None}
    if carried is not None:
        rows["action_masks"] = [carried] if size is None else [take_row(carried, row) for row in range(size)]
    for name in constraints.questions:
        if name not in rows and QUESTIONS[name] not in observations:
            raise missing_answer(name)
    return constraints.read(rows, observations, in_layout_order=carried is not None)


def check_answers(questions: Collection[str], answers: Mapping[str, Any]) -> None:
    for name in (name for name, given in answers.items() if given is not None and name not in questions):
        raise ValueError(f"This model was trained without {name}(), and cannot honour it. Omit {name}.")


def missing_answer(name: str) -> ValueError:
    return ValueError(
        f"This model was trained with {name}(), so predict needs it too: "
        f'predict(observation, {name}=env.get_wrapper_attr("{name}")()). For a batch, give a list of those.'
    )


def rows_of(name: str, given: Any, size: int | None) -> list[Any]:
    """What each env gave. ``size`` is None for an observation with no batch axis."""
    if size is None or (size == 1 and (isinstance(given, Mapping) or len(given) != 1)):
        return [given]
    if isinstance(given, Mapping) or len(given) != size:
        raise ValueError(f"A batch of {size} observations needs a list of {size} {name}: venv.env_method({name!r}).")
    return list(given)
