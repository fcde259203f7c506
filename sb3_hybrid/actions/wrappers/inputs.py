"""From the arguments of ``predict`` to the observation that a model was trained on."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.constraints import QUESTIONS, Constraints, Entries
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.wrappers.adapters.base import as_batch, take_row, unstack
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY, ObservationAdapter


class ModelInputs:
    """
    Does for ``predict`` what the wrapper did in training: converts observations, and adds their constraints.

    :param observation_space: The model's own.
    :param native_space: The env's, if the model was given a raw env whose observations it had to change.
    """

    def __init__(self, layout: Layout, observation_space: spaces.Space, native_space: spaces.Space | None = None):
        self.constraints = Constraints.carried_by(observation_space, layout)
        self._adapter: ObservationAdapter | None = None
        if native_space is not None:
            adapter = ObservationAdapter(native_space, extra=self.constraints.spaces)
            self._adapter = adapter if adapter.changes_space else None
        keys, native_keys = _keys(observation_space), _keys(native_space)
        # An observation with the model's keys, unless those are also the env's, has been through the wrapper already
        self._converted_keys = set(keys) if keys and set(keys) != set(native_keys) else None
        self._observes_masks = MASK_KEY in native_keys
        self._takes_tuples = isinstance(native_space, spaces.Tuple | spaces.Sequence)
        # Any part shows whether there is a batch axis
        self._key = next((key for key in keys if key not in self.constraints.spaces), MASK_KEY)
        self._n_axes = len(observation_space[self._key].shape) if self.constraints else 0  # type: ignore[index]
        #: Whether the model takes observations just as they are.
        self.is_plain = not self.constraints and self._adapter is None

    def __call__(self, observation: Any, **answers: Any) -> Any:
        """
        Return one observation or a batch in the model's own space. One that is there already is kept.

        :param answers: ``predict``'s ``action_masks`` and the like.
        """
        if type(observation) is tuple and not self._takes_tuples and any(type(part) is dict for part in observation):
            raise ValueError("This is what reset() returns. Pass the observation alone: obs, info = env.reset().")
        constraints, is_dict = self.constraints, isinstance(observation, Mapping)
        is_native = not is_dict or observation.keys() != self._converted_keys
        if is_native and self._adapter is not None:
            converted = self._adapter.convert(observation, is_batch=None)
        else:
            converted = dict(observation) if is_dict else {OBSERVATION_KEY: observation} if constraints else observation
        if not constraints.spaces:
            check_answers((), answers)
            return converted
        part = np.asarray(converted[self._key] if self._key in converted else observation[self._key])
        size = len(part) if part.ndim > self._n_axes else None
        observed = observation.get(MASK_KEY) if is_native and self._observes_masks else None
        entries = read_answers(constraints, answers, converted if size else as_batch(converted), size, observed)
        return converted | (entries if size else take_row(entries, 0))


def _keys(space: spaces.Space | None) -> list[Any]:
    return list(space.keys()) if isinstance(space, spaces.Dict) else []


def read_answers(
    constraints: Constraints, answers: Mapping[str, Any], observations: Any, size: int | None, observed: Any = None
) -> Entries:
    """
    Return the batch of entries for the keywords of ``predict``. Models and shared agents both come here.

    :param observations: A batch of converted observations. An entry that they have already needs no answer.
    :param size: That of the batch, or None if ``predict`` was given one observation.
    :param observed: The masks in the env's own observation, if any.
    """
    check_answers(constraints.questions, answers)
    rows: dict[str, Any] = {name: rows_of(name, given, size) for name, given in answers.items() if given is not None}
    if observed is not None:
        rows["action_masks"] = [observed] if size is None else unstack(observed, size)
    for name in constraints.questions:
        if name not in rows and QUESTIONS[name] not in observations:
            raise missing_answer(name)
    return constraints.read(rows, observations, in_layout_order=observed is not None)


def check_answers(questions: Collection[str], answers: Mapping[str, Any]) -> None:
    for name, given in answers.items():
        if given is not None and name not in questions:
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
