"""What the user's own envs return, whatever wraps them: the view of a rule, and of a trace."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import spaces

from sb3_hybrid.actions.wrappers.adapters import Game, take_row
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter
from sb3_hybrid.stepping.stepper import Stepper


def ask_rule(
    stepper: Stepper, rule: Callable[[Any, Any], Any], observations: Any, indices: Sequence[int] | None = None
) -> list[Any]:
    """
    Call ``rule(env, observation)`` with each unwrapped env and its latest observation, in its worker if it has one.

    :param observations: The stepper's latest. For envs out of its reach, the wrapper's work is undone in these.
    """
    if stepper.can_apply:

        def ask(env: Any, observation: Any) -> Any:
            if isinstance(env.unwrapped, Game):
                return env.unwrapped.ask_rule(rule)
            wrapped = env.has_wrapper_attr("native_observation_space")
            return rule(env.unwrapped, env.get_wrapper_attr("native_observation") if wrapped else observation)

        return stepper.apply(ask, indices)

    venv, indices = stepper.venv, range(stepper.num_envs) if indices is None else indices
    native = venv.unwrapped.observation_space
    if venv.has_attr("native_observation_space"):
        native = venv.get_attr("native_observation_space", 0)[0]
    rows = [take_row(observations, index) for index in indices]
    if isinstance(venv.observation_space, spaces.Dict) and venv.observation_space != native:
        rows = list(map(ObservationAdapter(native).restore, rows))
    envs = venv.get_attr("unwrapped", indices) if venv.has_attr("unwrapped") else [venv.unwrapped] * len(rows)
    return list(map(rule, envs, rows))
