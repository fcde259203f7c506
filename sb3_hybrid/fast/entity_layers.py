"""The layers of :mod:`sb3_hybrid.policies.entity_network` in the engine, each with its way forward and back."""

from typing import Any

import numpy as np

from sb3_hybrid.fast.compiler import inline, routine
from sb3_hybrid.fast.maths import FLIPPED, ONE, PLAIN, ZERO, tanh
from sb3_hybrid.fast.network import LINEAR, RELU, TANH
from sb3_hybrid.fast.simd import LANES, add_to, full, if_equal, if_greater, load, product, store, sum_of
from sb3_hybrid.fast.structs import IndexMatrix, Indices, Matrix, Struct, count, item
from sb3_hybrid.policies import entity_network
from sb3_hybrid.policies.wiring import ALWAYS_1

ABSENT = np.float32(entity_network.ABSENT)
# Below this many, transposing a weight costs more than it saves
FEW_ROWS = 16
SET, ADD = np.int64(0), np.int64(1)


class Array(Struct):
    """A weight, or activations with ``count`` rows for each observation. ``gradients`` is empty if none is needed."""

    count: int
    values: Matrix
    gradients: Matrix


@inline
def feature(features: Any, index: int) -> np.float32:
    return features[index] if index >= 0 else np.float32(index == ALWAYS_1)


@inline
def _activate(values: Matrix, first: int, stop: int, width: int, activation: int) -> None:
    for row in range(first, stop if activation == RELU else first):
        for j in range(0, width, LANES):
            before = load(values, row, j, width)
            store(values, row, j, width, if_greater(ZERO, before, ZERO, before))
    for row in range(first, stop if activation == TANH else first):
        own = values[row]
        for j in range(width):
            own[j] = tanh(own[j])


@inline
def _through(activation: int, values: Any, gradients: Any) -> Any:
    """The gradients by an activation's inputs, from its outputs and theirs."""
    if activation == RELU:
        return if_greater(values, ZERO, gradients, ZERO)
    return gradients * (values * values * -ONE + ONE) if activation == TANH else gradients


class Dense(Struct):
    """``activation(inputs @ weight.T + bias)``. It ``adds`` to its inputs' gradients, or else sets them."""

    weight: Array
    bias: Array  # may be empty
    activation: int
    inputs: Array
    outputs: Array
    adds: bool
    transposed: Matrix  # room for the weight


@routine
def dense_forward(layer: Dense, n: int) -> None:
    outputs, bias, (width, n_inputs) = layer.outputs.values, layer.bias.values, layer.weight.values.shape
    n_rows = n * layer.inputs.count
    inputs, weight, transposed = layer.inputs.values, layer.weight.values, layer.transposed
    if n_rows < FEW_ROWS or width < LANES:
        for j in range(width):
            own = bias[0, j] if len(bias) else ZERO
            for row in range(n_rows):
                total = full(ZERO)
                for k in range(0, n_inputs, LANES):
                    total = total + load(inputs, row, k, n_inputs) * load(weight, j, k, n_inputs)
                outputs[row, j] = sum_of(total) + own
    else:
        for j in range(width):
            for k in range(n_inputs):
                transposed[k, j] = weight[j, k]
        product(inputs, PLAIN, transposed, outputs, n_rows, width, n_inputs, SET)
        for j in range(0, width * len(bias), LANES):
            for row in range(n_rows):
                add_to(outputs, row, j, width, load(bias, 0, j, width))
    _activate(outputs, 0, n_rows, width, layer.activation)


@routine
def dense_backward(layer: Dense, n: int) -> None:
    inputs, gradients, (width, n_inputs) = layer.inputs, layer.outputs.gradients, layer.weight.values.shape
    n_rows = n * inputs.count
    for j in range(0, width * len(layer.bias.values), LANES):
        total = full(ZERO)
        for row in range(n_rows):
            own = _through(layer.activation, load(layer.outputs.values, row, j, width), load(gradients, row, j, width))
            if layer.activation != LINEAR:
                store(gradients, row, j, width, own)
            total = total + own
        add_to(layer.bias.gradients, 0, j, width, total)
    product(gradients, FLIPPED, inputs.values, layer.weight.gradients, width, n_inputs, n_rows, ADD)
    if len(inputs.gradients):
        product(gradients, PLAIN, layer.weight.values, inputs.gradients, n_rows, n_inputs, width, layer.adds)


class Rows(Struct):
    """One layer of one kind. The outputs of ``own`` have room after them for the messages that the rows get."""

    own: Dense
    shared: Dense
    identity: Array  # may be empty
    activation: int
    present: Array
    summary: Array  # the next layer's
    offset: int  # where this layer's mean and maximum start in that, or -1
    highest: Array  # the row that had each maximum, or -1


@routine
def rows_forward(rows: Rows, n: int) -> None:
    dense_forward(rows.shared, n)
    dense_forward(rows.own, n)
    values, identity, present, summary = (
        rows.own.outputs.values,
        rows.identity.values,
        rows.present.values,
        rows.summary,
    )
    width, n_rows, offset = len(rows.own.weight.values), rows.own.outputs.count, rows.offset
    for i in range(n):
        for j in range(0, width, LANES):
            shared = load(rows.shared.outputs.values, i, j, width)
            for row in range(n_rows):
                add_to(values, i * n_rows + row, j, width, shared)
            for row in range(len(identity)):
                add_to(values, i * n_rows + row, j, width, load(identity, row, j, width))
        _activate(values, i * n_rows, (i + 1) * n_rows, width, rows.activation)
        flags = present[i]
        for j in range(0, width * (offset >= 0), LANES):
            total, best, highest, n_present = full(ZERO), full(ABSENT), full(-ONE), ZERO
            for row in range(n_rows):
                if flags[row]:
                    own = load(values, i * n_rows + row, j, width)
                    total, n_present = total + own, n_present + ONE
                    best, highest = if_greater(own, best, own, best), if_greater(own, best, row, highest)
            store(summary.values, i, offset + j, offset + width, total * (ONE / max(n_present, ONE)))
            store(summary.values, i, offset + width + j, offset + 2 * width, best * min(n_present, ONE))
            store(rows.highest.values, i, j, width, highest)


@routine
def rows_backward(rows: Rows, n: int) -> None:
    values, gradients, present = rows.own.outputs.values, rows.own.outputs.gradients, rows.present.values
    width, n_rows, offset = len(rows.own.weight.values), rows.own.outputs.count, rows.offset
    for i in range(n):
        flags = present[i]
        share = ONE / max(flags.sum(), ONE)
        for j in range(0, width, LANES):
            total = by_mean = by_best = full(ZERO)
            if offset >= 0:
                by_mean = load(rows.summary.gradients, i, offset + j, offset + width) * share
                by_best = load(rows.summary.gradients, i, offset + width + j, offset + 2 * width)
            highest = load(rows.highest.values, i, j, width)
            for row in range(n_rows):
                at = i * n_rows + row
                own = load(gradients, at, j, width) + by_mean * flags[row] + if_equal(highest, row, by_best, ZERO)
                own = _through(rows.activation, load(values, at, j, width), own)
                store(gradients, at, j, width, own)
                total = total + own
            store(rows.shared.outputs.gradients, i, j, width, total)
            for row in range(len(rows.identity.values)):
                add_to(rows.identity.gradients, row, j, width, load(gradients, i * n_rows + row, j, width))
    dense_backward(rows.own, n)
    dense_backward(rows.shared, n)


class Edges(Struct):
    """
    A ``Link``, as a list of the pairs that are linked. Rows are numbered through the batch.

    Those that lead to a row start at ``starts[row]`` in ``sources`` and ``features``.
    """

    features_at: IndexMatrix
    flags_at: Indices
    ends_at: IndexMatrix  # empty unless it is a graph
    target_present: Array
    source_present: Array
    starts: Indices
    sources: Indices
    features: Matrix
    inputs: Array  # the first layer's, which get the features' extremes from ``offset`` on
    offset: int


@inline
def _list_edge(edges: Edges, at: int, source: int, features: Any, pair: int) -> None:
    edges.sources[at] = source
    for k in range(edges.features.shape[1]):
        edges.features[at, k] = feature(features, edges.features_at[pair, k])


@routine
def list_edges(edges: Edges, batch: Matrix) -> None:
    n_targets, n_sources = edges.target_present.values.shape[1], edges.source_present.values.shape[1]
    for i in range(len(batch)):
        features, starts, others = batch[i], edges.starts[i * n_targets :], edges.source_present.values[i]
        if not len(edges.ends_at):
            for target in range(n_targets):
                at = starts[target]
                for source in range(n_sources if edges.target_present.values[i, target] else 0):
                    if others[source] and feature(features, edges.flags_at[target * n_sources + source]):
                        _list_edge(edges, at, i * n_sources + source, features, target * n_sources + source)
                        at += 1
                starts[target + 1] = at
            continue
        # A counting sort: starts[target + 1] is first the number of its edges, and then where the next one goes
        starts[1 : n_targets + 1] = 0
        for is_placing in False, True:
            for edge in range(len(edges.ends_at)):
                target, source = int(features[edges.ends_at[edge, 0]]), int(features[edges.ends_at[edge, 1]])
                if 0 <= target < n_targets and 0 <= source < n_sources:
                    if is_placing:
                        _list_edge(edges, starts[target + 1], i * n_sources + source, features, edge)
                    starts[target + 1] += 1
            at = starts[0]
            for target in range(0 if is_placing else n_targets):
                starts[target + 1], at = at, at + starts[target + 1]


@routine
def describe_edges(edges: Edges, n: int) -> None:
    inputs, features, n_features = edges.inputs.values, edges.features, edges.features.shape[1]
    for row in range(n * edges.inputs.count):
        first, stop, own = edges.starts[row], edges.starts[row + 1], inputs[row, edges.offset :]
        for k in range(n_features):
            highest = lowest = features[first, k] if stop > first else ZERO
            for edge in range(first + 1, stop):
                highest, lowest = max(highest, features[edge, k]), min(lowest, features[edge, k])
            own[k], own[n_features + k] = highest, -lowest


@inline
def _scale(edges: Edges, degree: int) -> np.float32:
    share = ONE / np.float32(max(degree, 1))
    return np.sqrt(share) if len(edges.ends_at) else share


@inline
def _term(features: Matrix, edge: int, weight: Matrix, start: int, stop: int) -> Any:
    total = full(ZERO)
    for k in range(len(weight)):
        total = total + load(weight, k, start, stop) * features[edge, k]
    return total


@inline
def _weighted_sum(edges: Edges, row: int, k: int, values: Matrix, start: int, stop: int) -> Any:
    total = full(ZERO)
    for edge in range(edges.starts[row], edges.starts[row + 1]):
        total = total + load(values, edges.sources[edge], start, stop) * edges.features[edge, k]
    return total


class Messages(Struct):
    """A ``MessageLayer``, which writes ``width`` columns of ``target`` from ``offset`` on."""

    edges: Edges
    weight: Array  # may be empty
    width: int
    n_summed: int
    source: Array
    target: Array
    offset: int
    highest: Array  # which of a row's edges had each maximum, or -1


@routine
def messages_forward(layer: Messages, n: int) -> None:
    edges, weight, source, target = layer.edges, layer.weight.values, layer.source.values, layer.target.values
    width, split, offset, features, sources = layer.width, layer.n_summed, layer.offset, edges.features, edges.sources
    for row in range(n * layer.target.count):
        first, stop = edges.starts[row], edges.starts[row + 1]
        scale = _scale(edges, stop - first)
        for j in range(0, split, LANES):
            total = full(ZERO)
            for k in range(len(weight)):
                total = total + _weighted_sum(edges, row, k, source, j, split) * load(weight, k, j, split)
            store(target, row, offset + j, offset + split, total * scale)
        for j in range(split, width, LANES):
            best, highest = full(ABSENT if stop > first else ZERO), full(-ONE)
            for edge in range(first, stop):
                own = load(source, sources[edge], j, width) + _term(features, edge, weight, j, width)
                best, highest = if_greater(own, best, own, best), if_greater(own, best, edge - first, highest)
            store(target, row, offset + j, offset + width, best)
            store(layer.highest.values, row, j, width, highest)


@routine
def messages_backward(layer: Messages, n: int) -> None:
    edges, weight, source, gradients = layer.edges, layer.weight, layer.source, layer.target.gradients
    width, split, offset, features, sources = layer.width, layer.n_summed, layer.offset, edges.features, edges.sources
    for row in range(n * layer.target.count):
        first, stop = edges.starts[row], edges.starts[row + 1]
        scale = _scale(edges, stop - first)
        for j in range(0, split, LANES):
            own = load(gradients, row, offset + j, offset + split) * scale
            for edge in range(first, stop):
                add_to(source.gradients, sources[edge], j, split, own * _term(features, edge, weight.values, j, split))
            for k in range(len(weight.values)):
                add_to(weight.gradients, k, j, split, own * _weighted_sum(edges, row, k, source.values, j, split))
        for j in range(split, width, LANES):
            own, highest = load(gradients, row, offset + j, offset + width), load(layer.highest.values, row, j, width)
            for edge in range(first, stop):
                add_to(source.gradients, sources[edge], j, width, if_equal(highest, edge - first, own, ZERO))
            for k in range(len(weight.values)):
                chosen = full(ZERO)
                for edge in range(first, stop):
                    chosen = if_equal(highest, edge - first, features[edge, k], chosen)
                add_to(weight.gradients, k, j, width, own * chosen)


class Pairs(Struct):
    """A ``PairLayer`` with a weight for each of its ``links``, and the ``head`` that reads it."""

    first: Dense
    second: Dense
    links: list[Edges]
    weights: list[Array]
    activation: int
    head: Dense


@routine
def pairs_forward(pairs: Pairs, n: int) -> None:
    dense_forward(pairs.first, n)
    dense_forward(pairs.second, n)
    first, second, values = pairs.first.outputs, pairs.second.outputs, pairs.head.inputs.values
    width = values.shape[1]
    for row in range(n * first.count):
        start, others = row * second.count, row // first.count * second.count
        for j in range(0, width, LANES):
            own = load(first.values, row, j, width)
            for other in range(second.count):
                store(values, start + other, j, width, own + load(second.values, others + other, j, width))
            for index in range(count(pairs.links)):
                edges, weight = item(pairs.links, index), item(pairs.weights, index).values
                for edge in range(edges.starts[row], edges.starts[row + 1]):
                    term = _term(edges.features, edge, weight, j, width)
                    add_to(values, start + edges.sources[edge] - others, j, width, term)
        _activate(values, start, start + second.count, width, pairs.activation)
    dense_forward(pairs.head, n)


@routine
def pairs_backward(pairs: Pairs, n: int) -> None:
    dense_backward(pairs.head, n)
    first, second = pairs.first.outputs, pairs.second.outputs
    values, gradients = pairs.head.inputs.values, pairs.head.inputs.gradients
    width = values.shape[1]
    for row in range(n * first.count):
        start, others = row * second.count, row // first.count * second.count
        for j in range(0, width, LANES):
            total = full(ZERO)
            for at in range(start, start + second.count):
                own = _through(pairs.activation, load(values, at, j, width), load(gradients, at, j, width))
                store(gradients, at, j, width, own)
                add_to(second.gradients, others + at - start, j, width, own)
                total = total + own
            store(first.gradients, row, j, width, total)
            for index in range(count(pairs.links)):
                edges, weight = item(pairs.links, index), item(pairs.weights, index)
                for k in range(len(weight.values)):
                    total = full(ZERO)
                    for edge in range(edges.starts[row], edges.starts[row + 1]):
                        own = load(gradients, start + edges.sources[edge] - others, j, width)
                        total = total + own * edges.features[edge, k]
                    add_to(weight.gradients, k, j, width, total)
    dense_backward(pairs.first, n)
    dense_backward(pairs.second, n)
