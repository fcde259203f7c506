"""The layers of :mod:`sb3_hybrid.policies.entity_network` in the engine, each with its way forward and back."""

from typing import Any

import numpy as np

from sb3_hybrid.fast.compiler import inline, routine
from sb3_hybrid.fast.maths import ONE, ZERO
from sb3_hybrid.fast.network import Array, Layer, activate, activate_backward, linear, linear_backward
from sb3_hybrid.fast.simd import LANES, add_to, full, if_equal, if_greater, load, store
from sb3_hybrid.fast.structs import Matrix, PositionMatrix, Positions, Struct, count, item
from sb3_hybrid.policies import entity_network

ABSENT = np.float32(entity_network.ABSENT)
# Messages take a pair's features this many at a time. Most links have no more.
STEP: Any = np.int64(2)


class Rows(Struct):
    """One layer of one kind. The outputs of ``own`` have room after them for the messages that the rows get."""

    own: Layer
    shared: Layer
    identity: Array  # may be empty
    present: Matrix
    summary: Array  # the next layer's
    offset: int  # where this layer's mean and maximum start in that, or -1
    highest: Matrix  # the row that had each maximum, or -1


@routine
def rows_forward(rows: Rows, n: int) -> None:
    values, identity, summary = rows.own.outputs.values, rows.identity.values, rows.summary.values
    width, n_rows, offset = rows.own.width, rows.own.outputs.count, rows.offset
    linear(rows.shared, n)
    linear(rows.own, n)
    for j in range(0, width, LANES):
        for i in range(n):
            shared = load(rows.shared.outputs.values, i, j, width)
            for row in range(n_rows):
                add_to(values, i * n_rows + row, j, width, shared)
            for row in range(len(identity)):
                add_to(values, i * n_rows + row, j, width, load(identity, row, j, width))
    activate(rows.own, n)
    for j in range(0, width * (offset >= 0), LANES):
        for i in range(n):
            total, best, highest, place, n_present = full(ZERO), full(ABSENT), full(-ONE), full(ZERO), ZERO
            for row in range(n_rows):
                flag = rows.present[i, row]
                own = if_equal(flag, ZERO, ABSENT, load(values, i * n_rows + row, j, width))
                total, n_present = total + own * flag, n_present + flag
                best, highest = if_greater(own, best, own, best), if_greater(own, best, place, highest)
                place = place + ONE
            store(summary, i, offset + j, offset + width, total * (ONE / max(n_present, ONE)))
            store(summary, i, offset + width + j, offset + 2 * width, best * min(n_present, ONE))
            store(rows.highest, i, j, width, highest)


@routine
def rows_backward(rows: Rows, n: int, for_weights: bool) -> None:
    gradients, summary = rows.own.outputs.gradients, rows.summary.gradients
    width, n_rows, offset = rows.own.width, rows.own.outputs.count, rows.offset
    for i in range(n * (offset >= 0)):
        n_present = ZERO
        for row in range(n_rows):
            n_present += rows.present[i, row]
        for j in range(0, width, LANES):
            by_mean = load(summary, i, offset + j, offset + width) * (ONE / max(n_present, ONE))
            by_best, place = load(summary, i, offset + width + j, offset + 2 * width), full(ZERO)
            highest = load(rows.highest, i, j, width)
            for row in range(n_rows):
                own = by_mean * rows.present[i, row] + if_equal(highest, place, by_best, ZERO)
                add_to(gradients, i * n_rows + row, j, width, own)
                place = place + ONE
    activate_backward(rows.own, n)
    for j in range(0, width, LANES):
        for i in range(n):
            total = full(ZERO)
            for row in range(n_rows):
                total = total + load(gradients, i * n_rows + row, j, width)
            store(rows.shared.outputs.gradients, i, j, width, total)
            for row in range(len(rows.identity.values)):
                add_to(rows.identity.gradients, row, j, width, load(gradients, i * n_rows + row, j, width))
    linear_backward(rows.own, n, for_weights)
    linear_backward(rows.shared, n, for_weights)


class Edges(Struct):
    """
    A ``Link``, as a list of the pairs that are linked. Rows are numbered through the batch.

    Those that lead to a row start at ``starts[row]`` in ``sources``, ``pairs`` and ``features``.
    """

    features_at: PositionMatrix
    flags_at: Positions
    ends_at: PositionMatrix  # empty unless it is a graph
    target_present: Matrix
    source_present: Matrix
    starts: Positions
    sources: Positions
    pairs: Positions  # each one's row of ``features_at``
    features: Matrix  # filled up with 0 to a multiple of STEP
    inputs: Array  # the first layer's, which get the features' extremes from ``offset`` on
    offset: int


@routine
def list_edges(edges: Edges, batch: Matrix) -> None:
    n_targets, n_sources = edges.target_present.shape[1], edges.source_present.shape[1]
    for i in range(len(batch)):
        features, starts = batch[i], edges.starts[i * n_targets :]
        at = np.int64(starts[0])
        if not len(edges.ends_at):
            for target in range(n_targets):
                for source in range(n_sources if edges.target_present[i, target] else 0):
                    pair = np.uint32(target * n_sources + source)
                    edges.sources[np.uint64(at)], edges.pairs[np.uint64(at)] = i * n_sources + source, pair
                    at += edges.source_present[i, source] * features[edges.flags_at[pair]] != 0
                starts[target + 1] = at
            continue
        # A counting sort: starts[target + 1] is first the number of its edges, and then where the next one goes
        starts[1 : n_targets + 1] = 0
        for is_placing in False, True:
            for edge in range(len(edges.ends_at)):
                target, source = int(features[edges.ends_at[edge, 0]]), int(features[edges.ends_at[edge, 1]])
                if 0 <= target < n_targets and 0 <= source < n_sources:
                    if is_placing:
                        edges.sources[starts[target + 1]] = i * n_sources + source
                        edges.pairs[starts[target + 1]] = edge
                    starts[target + 1] += 1
            for target in range(0 if is_placing else n_targets):
                starts[target + 1], at = at, at + starts[target + 1]


@inline
def _span(edges: Edges, row: int) -> tuple[Any, Any]:
    """A row's first edge, and the one after its last."""
    return np.int64(edges.starts[np.uint64(row)]), np.int64(edges.starts[np.uint64(row + 1)])


@routine
def read_edges(edges: Edges, batch: Matrix) -> None:
    """Fill their features, and each row's extremes of those."""
    inputs, n_targets, n_features = edges.inputs.values, edges.inputs.count, edges.features_at.shape[1]
    for i in range(len(batch)):
        for row in range(i * n_targets, (i + 1) * n_targets):
            first, stop = _span(edges, row)
            for k in range(n_features):
                highest, lowest = (ABSENT, -ABSENT) if stop > first else (ZERO, ZERO)
                for edge in range(first, stop):
                    edges.features[edge, k] = x = batch[i, edges.features_at[edges.pairs[edge], k]]
                    highest, lowest = if_greater(x, highest, x, highest), if_greater(lowest, x, x, lowest)
                inputs[row, edges.offset + k], inputs[row, edges.offset + n_features + k] = highest, -lowest


class Messages(Struct):
    """A ``MessageLayer``, which writes ``width`` columns of ``target`` from ``offset`` on."""

    edges: Edges
    weight: Array  # may be empty
    padded: Matrix  # room for it, with a row for each column of the edges' features
    width: int
    n_summed: int
    source: Array
    target: Array
    offset: int
    highest: Matrix  # which of a row's edges had each maximum, or -1
    scales: Matrix  # of each row's sum


@routine
def messages_forward(layer: Messages, n: int) -> None:
    for k in range(len(layer.weight.values)):
        for j in range(0, layer.width, LANES):
            store(layer.padded, k, j, layer.width, load(layer.weight.values, k, j, layer.width))
    for row in range(n * layer.target.count):
        first, stop = _span(layer.edges, row)
        share = ONE / np.float32(max(stop - first, 1))
        layer.scales[row, 0] = np.sqrt(share) if len(layer.edges.ends_at) else share
    if len(layer.padded) == STEP:  # with a constant, the weights stay in registers
        _receive(layer, n, STEP)
    else:
        _receive(layer, n, len(layer.padded))


@inline
def _receive(layer: Messages, n: int, n_features: int) -> None:
    """One pass over a row's edges serves a vector of its sums and a vector of its maxima."""
    edges, weight, source, target = layer.edges, layer.padded, layer.source.values, layer.target.values
    width, split, offset = layer.width, layer.n_summed, layer.offset
    for j in range(0, width - split, LANES):
        for row in range(n * layer.target.count):
            first, stop = _span(edges, row)
            total, best, highest, place = full(ZERO), full(ABSENT if stop > first else ZERO), full(-ONE), full(ZERO)
            for edge in range(first, stop):
                gain, offer = full(-ZERO), load(source, edges.sources[edge], split + j, width)
                for k in range(n_features):
                    gain = gain + load(weight, k, j, split) * edges.features[edge, k]
                    offer = offer + load(weight, k, split + j, width) * edges.features[edge, k]
                total = total + gain * load(source, edges.sources[edge], j, split)
                best, highest = if_greater(offer, best, offer, best), if_greater(offer, best, place, highest)
                place = place + ONE
            store(target, row, offset + j, offset + split, total * layer.scales[row, 0])
            store(target, row, offset + split + j, offset + width, best)
            store(layer.highest, row, j, width, highest)


@routine
def messages_backward(layer: Messages, n: int) -> None:
    edges, source, gradients = layer.edges, layer.source, layer.target.gradients
    width, split, offset = layer.width, layer.n_summed, layer.offset
    for j in range(0, width - split, LANES):
        for k in range(0, len(layer.padded), STEP):
            weights = load(layer.padded, k, j, split), load(layer.padded, k + 1, j, split)
            sum0 = sum1 = max0 = max1 = full(ZERO)
            for row in range(n * layer.target.count):
                by_sum = load(gradients, row, offset + j, offset + split) * layer.scales[row, 0]
                by_max = load(gradients, row, offset + split + j, offset + width)
                (first, stop), highest, place = _span(edges, row), load(layer.highest, row, j, width), full(ZERO)
                for edge in range(first, stop):
                    other, x0, x1 = edges.sources[edge], edges.features[edge, k], edges.features[edge, k + 1]
                    by_gain, by_offer = (
                        by_sum * load(source.values, other, j, split),
                        if_equal(highest, place, by_max, 0),
                    )
                    sum0, sum1 = sum0 + by_gain * x0, sum1 + by_gain * x1
                    max0, max1, place = max0 + by_offer * x0, max1 + by_offer * x1, place + ONE
                    add_to(source.gradients, other, j, split, by_sum * (weights[0] * x0 + weights[1] * x1))
                    add_to(source.gradients, other, split + j, width * (k == 0), by_offer)
            for feature, of_sums, of_maxima in (k, sum0, max0), (k + 1, sum1, max1):
                if feature < len(layer.weight.values):
                    add_to(layer.weight.gradients, feature, j, split, of_sums)
                    add_to(layer.weight.gradients, feature, split + j, width, of_maxima)


class Pairs(Struct):
    """A ``PairLayer`` with a weight for each of its ``links``. Of ``hidden``, only the activation counts."""

    first: Layer
    second: Layer
    links: list[Edges]
    weights: list[Array]
    hidden: Layer


@routine
def pairs_forward(pairs: Pairs, n: int) -> None:
    first, second, values, width = (
        pairs.first.outputs,
        pairs.second.outputs,
        pairs.hidden.outputs.values,
        pairs.hidden.width,
    )
    linear(pairs.first, n)
    linear(pairs.second, n)
    for j in range(0, width, LANES):
        for row in range(n * first.count):
            own, others = load(first.values, row, j, width), row // first.count * second.count
            for other in range(second.count):
                store(values, row * second.count + other, j, width, own + load(second.values, others + other, j, width))
            for index in range(count(pairs.links)):
                edges, weight = item(pairs.links, index), item(pairs.weights, index).values
                for k in range(len(weight)):
                    for edge in range(*_span(edges, row)):
                        term = load(weight, k, j, width) * edges.features[edge, k]
                        add_to(values, row * second.count + edges.sources[edge] - others, j, width, term)
    activate(pairs.hidden, n)


@routine
def pairs_backward(pairs: Pairs, n: int, for_weights: bool) -> None:
    first, second, width = pairs.first.outputs, pairs.second.outputs, pairs.hidden.width
    gradients = pairs.hidden.outputs.gradients
    activate_backward(pairs.hidden, n)
    for j in range(0, width, LANES):
        for row in range(n * first.count):
            total, others = full(ZERO), row // first.count * second.count
            for other in range(second.count):
                own = load(gradients, row * second.count + other, j, width)
                add_to(second.gradients, others + other, j, width, own)
                total = total + own
            store(first.gradients, row, j, width, total)
            for index in range(count(pairs.links)):
                edges, weight = item(pairs.links, index), item(pairs.weights, index)
                for k in range(len(weight.values)):
                    total = full(ZERO)
                    for edge in range(*_span(edges, row)):
                        own = load(gradients, row * second.count + edges.sources[edge] - others, j, width)
                        total = total + own * edges.features[edge, k]
                    add_to(weight.gradients, k, j, width, total)
    linear_backward(pairs.first, n, for_weights)
    linear_backward(pairs.second, n, for_weights)
