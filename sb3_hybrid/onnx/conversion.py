"""From a torch module to an ONNX graph, with torch's exporter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch as th
from onnx import helper

from sb3_hybrid.onnx.graph import AgentGraph
from sb3_hybrid.onnx.ports import BATCH
from sb3_hybrid.onnx.traceable import unchecked_distributions

OPSET = 18
# The lowest that the opset allows, since runtimes refuse versions newer than they are
IR_VERSION = 8
TRACED_BATCH = 3

FIX = "In a custom extractor or policy, avoid NumPy, branching on values or sizes, and operations that ONNX lacks."


def trace(graph: AgentGraph) -> onnx.ModelProto:
    """Return the graph as an ONNX model, for any batch size."""
    examples = tuple(th.from_numpy(np.zeros(port.shape_for(TRACED_BATCH), port.traced_dtype)) for port in graph.inputs)
    batch_axes = tuple({port.shape.index(BATCH): th.export.Dim.DYNAMIC} for port in graph.inputs)
    try:
        with _quiet(), unchecked_distributions():
            program = th.export.export(graph.eval(), examples, dynamic_shapes=(batch_axes,), strict=False)
            exported = th.onnx.export(program, dynamo=True, opset_version=OPSET, optimize=False, verbose=False)
            assert exported is not None
            # The full optimiser takes a constant within 1e-8 of 0 for 0, and that may be a feature's mean
            onnxscript.optimizer.inline(exported.model)
            onnxscript.optimizer.fold_constants(exported.model, onnx_shape_inference=True)
            onnxscript.optimizer.remove_unused_nodes(exported.model)
    except Exception as error:  # the exporter's errors share no other base
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ValueError(f"torch cannot export this policy to ONNX: {reason} Nothing was written. {FIX}") from error
    model = exported.model_proto
    model.ir_version = IR_VERSION
    _strip_notes(model)
    _declare_ports(model.graph, graph)
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own workings, and prints the whole graph when it fails."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _strip_notes(model: onnx.ModelProto) -> None:
    """They hold stack traces with local paths, and inferred shapes that name the batch axis in the exporter's way."""
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def _declare_ports(proto: onnx.GraphProto, graph: AgentGraph) -> None:
    """Give each port its real name, type and shape, and join it to the traced graph with a cast."""
    onnx_type = helper.np_dtype_to_tensor_dtype
    # A traced value may happen to have the name of a port
    for node in proto.node:
        node.input[:], node.output[:] = map(_inner, node.input), map(_inner, node.output)
    for tensor in proto.initializer:
        tensor.name = _inner(tensor.name)
    for index, (traced, port) in enumerate(zip(proto.input, graph.inputs, strict=True)):
        cast = helper.make_node("Cast", [port.name], [_inner(traced.name)], to=onnx_type(port.traced_dtype))
        proto.node.insert(index, cast)
    for traced, port in zip(proto.output, graph.outputs, strict=True):
        proto.node.append(helper.make_node("Cast", [_inner(traced.name)], [port.name], to=onnx_type(port.dtype)))
    for declared, ports in (proto.input, graph.inputs), (proto.output, graph.outputs):
        del declared[:]
        declared.extend(helper.make_tensor_value_info(name, onnx_type(dtype), shape) for name, dtype, shape in ports)


def _inner(name: str) -> str:
    return name and f"_{name}"  # an optional input that is left out has an empty name
