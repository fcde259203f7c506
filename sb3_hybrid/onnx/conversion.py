"""From a torch module to an ONNX graph, with torch's exporter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch as th
from onnx import TensorProto, helper, numpy_helper

from sb3_hybrid.onnx.graph import AgentGraph
from sb3_hybrid.onnx.metadata import describe_file
from sb3_hybrid.onnx.ports import BATCH

OPSET = 18
# The lowest that the opset allows, since runtimes refuse versions newer than they are
IR_VERSION = 8
TRACED_BATCH = 3

FIX = "In a custom extractor or policy, avoid NumPy, branching on values or sizes, and operations that ONNX lacks."


def to_onnx(graph: AgentGraph) -> bytes:
    """Return the content of the graph's ONNX file, for any batch size."""
    examples = tuple(th.from_numpy(np.zeros(port.shape_for(TRACED_BATCH), port.traced_dtype)) for port in graph.inputs)
    batch_axes = tuple({port.shape.index(BATCH): th.export.Dim.DYNAMIC} for port in graph.inputs)
    try:
        with _tracing():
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
    if graph.float32:
        _remove_float64(model.graph)
    helper.set_model_props(model, describe_file(graph))
    return model.SerializeToString()


@contextmanager
def _tracing() -> Iterator[None]:
    logger, distribution = logging.getLogger("torch.onnx"), th.distributions.Distribution
    # The exporter reports on its own workings, and prints the whole graph when it fails
    with ExitStack() as undo, warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        # torch's distributions check their arguments by branching on them
        undo.callback(distribution.set_default_validate_args, distribution._validate_args)
        distribution.set_default_validate_args(False)
        yield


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


def _remove_float64(graph: onnx.GraphProto) -> None:
    """Turn every float64 constant, cast and declared value of a graph into float32."""
    _split_offsets(graph)
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == TensorProto.DOUBLE:
            tensor.CopyFrom(numpy_helper.from_array(_rounded(numpy_helper.to_array(tensor)), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.DOUBLE:
            attribute.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.value_info, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.DOUBLE:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _split_offsets(graph: onnx.GraphProto) -> None:
    """
    Subtract each float64 constant in two steps: its float32 part, and then what rounding dropped.

    The rounding of a mean such as 1e9 can be a large share of its feature's spread, which normalising magnifies.
    """
    constants = {each.name: each for each in graph.initializer if each.data_type == TensorProto.DOUBLE}
    nodes: list[Any] = []
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "Sub" and node.input[1] in constants:
            offset, result = numpy_helper.to_array(constants[node.input[1]]), node.output[0]
            node.output[0] = f"{result}_coarse"
            graph.initializer.append(numpy_helper.from_array(np.asarray(offset - _rounded(offset)), f"{result}_rest"))
            nodes.append(helper.make_node("Sub", [node.output[0], f"{result}_rest"], [result]))
    del graph.node[:]
    graph.node.extend(nodes)


def _rounded(values: np.ndarray) -> np.ndarray:
    limit = np.finfo(np.float32).max
    return np.asarray(values.clip(-limit, limit), np.float32)
