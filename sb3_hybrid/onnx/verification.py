"""Running an exported graph, and comparing it with the agent that it came from."""

from typing import Any

import numpy as np
import onnxruntime
from gymnasium import spaces

from sb3_hybrid.agent.actions import HybridActions
from sb3_hybrid.agent.agent import Agent, run_policy
from sb3_hybrid.agent.dummy_inputs import dummy_batch
from sb3_hybrid.agent.inputs import Arrays
from sb3_hybrid.onnx.conversion import FIX
from sb3_hybrid.onnx.graph import AgentGraph
from sb3_hybrid.onnx.ports import Port

CHECKED_BATCH = 32
TOLERANCE = 1e-3  # of a parameter's range
# Rounding may break a near tie between options the other way, in a rare row
ALLOWED_MISSES = 2


def check_agreement(graph: AgentGraph, content: bytes) -> None:
    """Refuse a file that does not act as the agent does, on the first two steps of made-up episodes."""
    agent, ports = graph.agent, [port.in_float32() if graph.float32 else port for port in graph.inputs]
    raw, constraints = dummy_batch(agent, 2 * CHECKED_BATCH)
    if graph.float32:  # the agent gets what the graph can see
        raw, constraints = _in_float32(raw), _in_float32(constraints)
    state, graph_state = None, [np.zeros(port.shape_for(CHECKED_BATCH), port.dtype) for port in graph.state]
    for rows in slice(CHECKED_BATCH), slice(CHECKED_BATCH, None):
        leaves, limits = ({key: array[rows] for key, array in each.items()} for each in (raw, constraints))
        taken = [limits[key][:, : port.shape[1]] for key, port in graph.constraints.items()]
        results = _run(content, ports, [*leaves.values(), *taken, *graph_state])
        actions, state = run_policy(agent, agent.inputs.convert(leaves), limits, state, None, deterministic=True)
        graph_state = results[len(results) - len(graph_state) :]
        for port, result, expected in zip(graph.outputs, results, _expected(agent, actions, limits), strict=False):
            if not _agrees(port, result, *expected):
                raise ValueError(f"The file's {port.name} differs from predict's. Nothing was written. {FIX}")


def _in_float32(arrays: Arrays) -> Arrays:
    wide = {key: array for key, array in arrays.items() if array.dtype == np.float64}
    return arrays | {key: array.astype(np.float32).astype(np.float64) for key, array in wide.items()}


def _run(content: bytes, ports: list[Port], arrays: list[np.ndarray]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        return session.run(None, {port.name: each.astype(port.dtype) for port, each in zip(ports, arrays, strict=True)})
    except Exception as error:  # onnxruntime's errors share no other base
        raise ValueError(f"onnxruntime cannot run the exported policy: {error} Nothing was written. {FIX}") from error


def _expected(agent: Agent, actions: np.ndarray, constraints: Arrays) -> list[tuple[np.ndarray, Any]]:
    """Each leaf of the native actions as ``(batch, size)``, with the error that it may have."""
    if not isinstance(agent.actions, HybridActions):
        space, values = agent.action_space, actions.reshape(len(actions), -1)
        if not isinstance(space, spaces.Box):
            return [(values, 0)]
        width = np.minimum(space.high.astype(np.float64) - space.low, 2 + 2 * np.abs(actions).max(0)).ravel()
        return [(values.astype(space.dtype), TOLERANCE * width)]
    layout = agent.actions.layout
    choices, values = agent.actions.constraints.decode(actions, constraints)
    leaves: list[tuple[np.ndarray, Any]] = []
    for node in (node for node in layout.tree.nodes.values() if node.kind != "container"):
        columns = slice(node.first, node.first + node.size)
        if node.kind == "parameter":
            expected, tolerance = values[:, columns], TOLERANCE * (layout.high - layout.low)[columns]
        else:
            expected, tolerance = choices[:, columns] + node.option_starts, 0
        if isinstance(node.space, spaces.Box):
            expected = expected.clip(node.space.low.ravel(), node.space.high.ravel()).astype(node.space.dtype)
        leaves.append((expected, tolerance))
    return leaves


def _agrees(port: Port, result: np.ndarray, expected: np.ndarray, tolerance: Any) -> bool:
    if result.shape != port.shape_for(CHECKED_BATCH):
        return False
    rounding = 2 * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
    close = np.isclose(
        result.reshape(expected.shape).astype(np.float64), expected.astype(np.float64), rounding, tolerance
    )
    return int((~close).any(1).sum()) <= ALLOWED_MISSES
