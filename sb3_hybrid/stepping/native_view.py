"""What the user's own envs return, whatever wraps them: the view of a rule, and of a trace."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from gymnasium import spaces

from sb3_hybrid.actions.wrappers.adapters import take_row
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
        if hasattr(type(core := getattr(env, "unwrapped", env)), "ask_rule"):  # a game
            return core.ask_rule(rule), rule if has_state else None
        if can_apply and env.has_wrapper_attr("native_observation_space"):
            observation = env.get_wrapper_attr("native_observation")
        return rule(
            getattr(core, "adapted", core).unwrapped if can_apply else core, observation
        ), rule if has_state else None

    calls = []
    for index in indices:
        starts = has_state and index not in kept
        calls.append((index, partial(ask, deepcopy(rule) if starts else kept[index] if has_state else rule, starts)))
    if can_apply:
        answers = stepper.base.apply_each(calls, as_rule=True)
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
        rows = list(map(ObservationAdapter(native).restore, rows))
    envs = venv.get_attr("unwrapped", indices) if venv.has_attr("unwrapped") else [venv.unwrapped] * len(rows)
    return list(zip(envs, rows, strict=True))
