"""Whether a model with entities can run on an env with other counts."""

from typing import Any

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.policies.wiring import group_places, head_places, number_places, option_places

#: An observation space, and a flat action space
Spaces = tuple[Any, Any]


def counts(action_space: Any) -> dict[str, int]:
    """The number of rows of each kind. It is empty for a space without entities."""
    layout = getattr(action_space, "layout", None)
    return {} if layout is None else {name: kind.count for name, kind in layout.entities.kinds.items()}


def check_resizable(trained: Spaces, given: Spaces) -> None:
    """Refuse spaces in which the model's weights would mean something else."""
    before, after = counts(trained[1]), counts(given[1])
    start = f"The model was trained with {before}, and this env has {after or 'no entities declared'}."
    if before.keys() != after.keys():
        raise ValueError(f"{start} Declare the same kinds on it.")
    for name, kind in trained[1].layout.entities.kinds.items():
        if kind.identity and before[name] != after[name]:
            raise ValueError(f"{start} Each {name} has an identity, so their number is fixed. Train without it.")
    if _meaning(*trained) != _meaning(*given):
        raise ValueError(
            f"{start} But more than the counts differs: a row's parts, or a part that no kind lists, has another size "
            "or other rules. List every part that grows with the count in entities, and train again."
        )


def _meaning(observation_space: Any, action_space: Any) -> Any:
    layout = action_space.layout
    numbers = number_places(observation_space, Constraints.carried_by(observation_space, layout))
    seen = [place for key, places in numbers.items() if not key.endswith("_tables") for place in places]
    groups = (group_places(layout, places).values() for places in (seen, option_places(layout), head_places(layout)))
    kinds = [(kind.identity, kind.reward is None) for kind in layout.entities.kinds.values()]
    return kinds, [[(group.kinds, group.names) for group in each] for each in groups]
