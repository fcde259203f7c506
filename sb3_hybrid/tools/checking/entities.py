"""Guessing an ``entities`` declaration from the shapes of an env's spaces."""

from typing import Any

from gymnasium import spaces

from sb3_hybrid.actions.wrappers.observations import ObservationAdapter

# Fewer are more likely to be coordinates
LEAST_ROWS = 4


def suggest_entities(env: Any) -> dict[str, Any]:
    """One kind for each length that a part of the observation shares with the action. ``env`` is wrapped."""
    layout, adapter = env.action_space.layout, ObservationAdapter(env.native_observation_space)
    by_count: dict[int, dict[str, list[str]]] = {}
    for key, address in () if layout.entities else adapter.addresses.items():
        if (shape := adapter.native_shape(key)) and shape[0] >= LEAST_ROWS:
            by_count.setdefault(shape[0], {"observation": []})["observation"].append(".".join(map(str, address)))
    for node in layout.tree.nodes.values():
        is_choice = isinstance(node.space, spaces.Discrete)
        count = int(node.space.n) if is_choice else (node.space.shape or [0])[0]
        if count in by_count:
            by_count[count].setdefault("chosen_by" if is_choice else "action", []).append(node.path)
    kinds = [dict(sorted(kind.items(), key=_usual_order)) for kind in by_count.values() if len(kind) > 1]
    return {"item" + f"_{number}" * bool(number): kind for number, kind in enumerate(kinds)}


def _usual_order(item: tuple[str, Any]) -> int:
    return ("observation", "action", "chosen_by").index(item[0])
