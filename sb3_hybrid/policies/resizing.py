"""Whether a model with entities can run on an env with other counts."""

from collections.abc import Mapping
from typing import Any

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.policies.wiring import group_places, head_places, number_places, option_places

#: An observation space, and a flat action space
Spaces = tuple[Any, Any]


def counts(action_space: Any) -> dict[str, int]:
    """The number of rows of each kind, and of each graph's edges. It is empty for a space without entities."""
    layout = getattr(action_space, "layout", None)
    return declared_counts({} if layout is None else layout.declaration.get("entities", {}))


def declared_counts(kinds: Mapping[str, Any]) -> dict[str, int]:
    edges = {f"{name} edges": kind["max_edges"] for name, kind in kinds.items() if "max_edges" in kind}
    return {name: kind["count"] for name, kind in kinds.items()} | edges


def check_resizable(trained: Spaces, given: Spaces) -> HybridActionSpace:
    """Refuse spaces in which the model's weights would mean something else. Return the action space to give it."""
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
    if any(kind.ordered for kind in trained[1].layout.entities.kinds.values()):
        return given[1]
    layout = given[1].layout  # a model of format 3 does not see a list's order
    return HybridActionSpace.from_layout(Layout.from_description(layout.description | layout.declaration))


def _meaning(observation_space: Any, action_space: Any) -> Any:
    layout = action_space.layout
    numbers = number_places(observation_space, Constraints.carried_by(observation_space, layout))
    seen = [place for key, places in numbers.items() if not key.endswith("_tables") for place in places]
    groups = (group_places(layout, places).values() for places in (seen, option_places(layout), head_places(layout)))
    kinds = [(kind.identity, kind.reward is None, list(kind.pairs)) for kind in layout.entities.kinds.values()]
    return kinds, [[(group.kinds, group.names) for group in each] for each in groups]
