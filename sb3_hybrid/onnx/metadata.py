"""What an ONNX file says of itself, for a program that has nothing else."""

import json
from typing import Any

from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY
from sb3_hybrid.actions.layout.schema import describe_space
from sb3_hybrid.agent.actions import HybridActions
from sb3_hybrid.agent.agent import Agent
from sb3_hybrid.files import formats
from sb3_hybrid.onnx.graph import AgentGraph


def describe_file(graph: AgentGraph) -> dict[str, str]:
    """The file's metadata. Each value is JSON."""
    agent = graph.agent
    entries: dict[str, Any] = {
        "format_version": formats.ONNX.version,
        "observations": [_observation(agent, key, port.name) for key, port in graph.observations.items()],
        "constraints": _constraints(agent, graph),
        "outputs": _outputs(graph),
    }
    if isinstance(agent.actions, HybridActions):
        entries["layout"] = agent.actions.layout.description
    else:
        entries["action_space"] = describe_space(agent.action_space)
    return {f"sb3_hybrid.{name}": json.dumps(value, allow_nan=False) for name, value in entries.items()}


def _observation(agent: Agent, key: str, name: str) -> dict[str, Any]:
    space, met = agent.inputs.leaves[key].raw, agent.inputs.ranges.get(key)
    return {
        "name": name,
        "shape": list(space.shape),
        "space": describe_space(space),
        "training_range": None if met is None else {"low": met[0].tolist(), "high": met[1].tolist()},
    }


def _constraints(agent: Agent, graph: AgentGraph) -> dict[str, list[dict[str, Any]]]:
    """For each input of masks or bounds, which positions belong to which path."""
    parts: dict[str, list[dict[str, Any]]] = {key: [] for key in graph.constraints}
    start = 0
    for path, n in graph.decoder.choices if MASK_KEY in parts else ():
        if start < int(graph.constraints[MASK_KEY].shape[1]):  # bits may have no flags
            parts[MASK_KEY].append({"path": path, "start": start, "size": n})
        start += n
    if not isinstance(agent.actions, HybridActions):
        return parts
    tree, order = agent.actions.layout.tree, agent.actions.layout.draw_order
    if TABLES_KEY in parts:
        for (follower, leaders), offset in zip(order.leaders_of.items(), order.offsets.tolist(), strict=True):
            axes = [tree.choices[each].path for each in (*leaders, follower)]
            table = {"path": axes[-1], "start": offset // 8, "axes": axes, "shape": order.table_shape(follower)}
            parts[TABLES_KEY].append(table)
    if TOTALS_KEY in parts:
        totals = agent.actions.layout.totals_by_path.items()
        parts[TOTALS_KEY] = [{"path": path, "start": at.start, "size": at.stop - at.start} for path, at in totals]
    if BOUNDS_KEY in parts:
        parts[BOUNDS_KEY] = [
            {"path": box.path, "start": box.first, "size": box.size} for box in tree.of_kind("parameter")
        ]
    return parts


def _outputs(graph: AgentGraph) -> list[dict[str, Any]]:
    roles: list[tuple[str, str | None]] = [("action", path) for path in graph.decoder.paths]
    roles += [("probabilities", path) for path, _ in graph.choices]
    roles += [("state", None)] * len(graph.state)
    return [
        {"name": port.name, "kind": kind, "path": path} for port, (kind, path) in zip(graph.outputs, roles, strict=True)
    ]
