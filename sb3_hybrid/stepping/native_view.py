"""What the user's own envs return, whatever wraps them: the view of a rule, and of a trace."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.wrappers.adapters.base import take_row
from sb3_hybrid.actions.wrappers.lists import padded_space
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter
from sb3_hybrid.stepping.stepper import Stepper


def ask_rule(
    stepper: Stepper, rule: Callable[[Any, Any], Any], observations: Any, indices: Sequence[int] | None = None
) -> list[Any]:
    """
    Call ``rule(env, observation)`` with each unwrapped env and its latest observation, in its worker if it has one.

    A rule with a ``reset`` method has state of its own. Each episode gets a copy, on which that is called first.

    :param observations: The stepper's latest. For envs out of its reach, the wrapper's work is undone in these.
    """
    indices = range(stepper.num_envs) if indices is None else indices
    has_state, can_apply, kept = callable(getattr(rule, "reset", None)), stepper.can_apply, stepper.episodes.rules

    def ask(rule: Any, starts: bool, env: Any, observation: Any) -> tuple[Any, Any]:
        if starts:
            rule.reset()
        if can_apply and env.has_wrapper_attr("native_observation_space"):
            observation = env.get_wrapper_attr("native_observation")
        core = getattr(env, "unwrapped", env)
        action = core.ask_rule(rule, observation) if hasattr(type(core), "ask_rule") else rule(core, observation)
        return action, rule if has_state else None

    calls = []
    for index in indices:
        starts = has_state and index not in kept
        calls.append((index, partial(ask, deepcopy(rule) if starts else kept[index] if has_state else rule, starts)))
    if can_apply:
        answers = stepper.base.group.apply(calls, as_rule=True)
    else:
        answers = [call(*view) for (_, call), view in zip(calls, _views(stepper, observations, indices), strict=True)]
    if has_state:  # from a worker, each comes back as another object
        kept.update({index: own for index, (_, own) in zip(indices, answers, strict=True)})
    return [action for action, _ in answers]


def _views(stepper: Stepper, observations: Any, indices: Sequence[int]) -> list[tuple[Any, Any]]:
    venv = stepper.venv
    native = venv.unwrapped.observation_space
    if venv.has_attr("native_observation_space"):
        native = venv.get_attr("native_observation_space", 0)[0]
    rows = [take_row(observations, index) for index in indices]
    if isinstance(venv.observation_space, spaces.Dict) and venv.observation_space != native:
        rows = [_restored(native, row) for row in rows]
    envs = venv.get_attr("unwrapped", indices) if venv.has_attr("unwrapped") else [venv.unwrapped] * len(rows)
    return list(zip(envs, rows, strict=True))


def _restored(native: spaces.Space, converted: dict[str, Any]) -> Any:
    """The inverse of ``ObservationAdapter.convert``, apart from the padding of lists."""
    keys = {address: key for key, address in ObservationAdapter(native).addresses.items()}

    def build(space: Any, address: tuple[Any, ...]) -> Any:
        if address in keys:
            value = converted[keys[address]]
            is_array = isinstance(space, spaces.Box) and space.shape
            return value if is_array else np.reshape(value, space.shape) + getattr(space, "start", 0)
        if address == (MASK_KEY,):
            return converted[MASK_KEY]
        if isinstance(space, spaces.Dict):
            return {key: build(child, (*address, key)) for key, child in space.items()}
        return tuple(build(child, (*address, index)) for index, child in enumerate(space))

    return build(padded_space(native), ())
