""":class:`~sb3_hybrid.policies.entity_network.EntityNetwork` in the engine: one call forward, and one back."""

import math
from typing import Any

import numpy as np

from sb3_hybrid.fast import entity_layers as layers
from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.entity_layers import Array, Dense, Edges, Messages, Pairs, Rows, feature
from sb3_hybrid.fast.maths import ZERO
from sb3_hybrid.fast.network import ACTIVATIONS, LINEAR, Gradients, Mlp, memory, zeros
from sb3_hybrid.fast.structs import IndexMatrix, Indices, Matrix, Struct, count, item
from sb3_hybrid.policies.entity_network import N_EXTREMES, N_PLACE_FEATURES, PLACE_GAIN
from sb3_hybrid.policies.wiring import ALWAYS_1

# A batch goes through in chunks whose layers have about this many numbers. To act, they fit the processor's cache.
# To train, they are as large as memory allows, since the way back has to compute all but the last chunk again.
ACTING_CHUNK, TRAINING_CHUNK = 2**16, 2**23


class Kind(Struct):
    """Where a kind's inputs are among the features."""

    features_at: IndexMatrix
    present_at: Indices
    ordered: bool
    count_at: int  # the column of each summary that gets the number of rows, or -1
    inputs: Array
    present: Array


class Layer(Struct):
    rows: list[Rows]
    messages: list[Messages]


class Head(Struct):
    """The network's outputs ``numbers`` lie at ``positions`` among an observation's values of ``array``."""

    array: Array
    numbers: Indices
    positions: Indices


class CompiledEntityNetwork(Mlp):
    """Has the ``outputs`` and ``output_gradients`` of an :class:`Mlp`, with room for ``capacity`` observations."""

    chunk: int
    shared_at: Indices
    kinds: list[Kind]
    links: list[Edges]
    summaries: list[Array]
    hidden: list[Layer]
    dense: list[Dense]
    pairs: list[Pairs]
    heads: list[Head]
    weights: list[Array]
    accumulators: list[Array]  # whose gradients start from 0

    def __init__(self, network: Any, capacity: int, gradients: Gradients | None = None):
        wiring, trains = network.wiring, gradients is not None
        self._gradients, self._activation = gradients, ACTIVATIONS[type(network.activation)]
        self._weights: list[Array] = []
        self._accumulators: list[Array] = []
        n_rows = wiring.layout.entities.n_rows + sum(len(group.indices) for group in network.groups)
        size = n_rows * network.layers[0][-1].own.out_features + sum(
            x.features.size + len(x.flags) for x in network.links
        )
        self.chunk = min(max((TRAINING_CHUNK if trains else ACTING_CHUNK) // size, 1), capacity)
        self.outputs, self.output_gradients = (
            zeros(capacity, len(network.sources)),
            zeros(capacity * trains, len(network.sources)),
        )

        self.shared_at = np.array(wiring.shared[: 0 if network.alone else None])
        self.kinds = [self._kind(network, number) for number in range(len(wiring.kinds))]
        self.links = list(map(self._edges, network.links))
        for kind in self.kinds:
            offset = kind.features_at.shape[1] + N_PLACE_FEATURES * kind.ordered
            for edges in (edges for edges in self.links if edges.inputs is kind.inputs):
                edges.offset, offset = offset, offset + N_EXTREMES * edges.features.shape[1]
        # A head whose outputs are all unused, such as a placeholder's, is left out, and perhaps the last summary too
        starts = np.cumsum([0, *(group.indices.size for group in network.groups)])
        head_of = np.where(network.unused, -1, np.searchsorted(starts, network.sources, "right") - 1)
        used = [number for number in range(len(network.groups)) if number in head_of]
        self._add_layers(network, any(not network.groups[number].kinds for number in used))
        self._dense: list[Dense] = []
        self._pairs: list[Pairs] = []
        heads = [Head(array=self._add_head(network, head), numbers=np.flatnonzero(head_of == head)) for head in used]
        for number, head in zip(used, heads, strict=True):
            head.positions = network.sources[head.numbers] - starts[number]
        self.heads, self.dense, self.pairs = heads, self._dense, self._pairs
        self.weights, self.accumulators = self._weights, self._accumulators
        self.work = sum(r.own.inputs.count * r.own.weight.values.size for layer in self.hidden for r in layer.rows)

    def run(self, features: np.ndarray, n: int) -> None:
        for start in range(0, n, self.chunk):
            forward(self, features, start, min(start + self.chunk, n))

    def backward(self, features: np.ndarray, n: int) -> None:
        for start in reversed(range(0, n, self.chunk)):
            stop = min(start + self.chunk, n)
            if stop < n:
                forward(self, features, start, stop)
            backward(self, start, stop - start, stop == n)

    def _array(self, n_rows: int, width: int, has_gradients: bool = True, accumulates: bool = True) -> Array:
        has_gradients &= self._gradients is not None
        values, gradients = zeros(self.chunk * n_rows, width), zeros(self.chunk * n_rows * has_gradients, width)
        array = Array(count=n_rows, values=values, gradients=gradients)
        self._accumulators += [array] * (has_gradients and accumulates)
        return array

    def _weight(self, weight: Any) -> Array:
        array = Array()
        if weight is not None:
            array.values = np.atleast_2d(memory(weight))
        if weight is not None and self._gradients is not None:
            array.gradients = np.atleast_2d(self._gradients[weight])
            self._weights.append(array)
        return array

    def _linear(self, linear: Any, inputs: Array, outputs: Array | None = None, **options: Any) -> Dense:
        outputs = outputs or self._array(inputs.count, linear.out_features)
        weight, bias = self._weight(linear.weight), self._weight(linear.bias)
        options = {"activation": LINEAR, "adds": True, "transposed": zeros(*weight.values.T.shape)} | options
        return Dense(weight=weight, bias=bias, inputs=inputs, outputs=outputs, **options)

    def _kind(self, network: Any, number: int) -> Kind:
        wiring = network.wiring
        flags, n_rows = wiring.present[number], wiring.kinds[number].count
        count_at = len(self.shared_at) + sum(each is not None for each in wiring.present[:number])
        return Kind(
            features_at=wiring.rows[number],
            present_at=np.full(n_rows, ALWAYS_1) if flags is None else flags,
            ordered=wiring.kinds[number].ordered,
            count_at=-1 if flags is None or network.alone else count_at,
            inputs=self._array(n_rows, network.layers[number][0].own.in_features, False),
            present=self._array(1, n_rows, False),
        )

    def _edges(self, link: Any) -> Edges:
        target, source, n_edges = self.kinds[link.target], self.kinds[link.source], self.chunk * len(link.flags)
        edges = Edges(target_present=target.present, source_present=source.present, flags_at=link.flags)
        edges.inputs = target.inputs
        edges.features_at, edges.features = np.ascontiguousarray(link.features), zeros(n_edges, link.features.shape[1])
        edges.starts, edges.sources = np.zeros(self.chunk * target.inputs.count + 1, int), np.zeros(n_edges, int)
        if link.ends is not None:
            edges.ends_at = link.ends
        return edges

    def _add_layers(self, network: Any, needs_last_summary: bool) -> None:
        n_common, inputs = network.layers[0][0].shared.in_features, [kind.inputs for kind in self.kinds]
        summaries, hidden = [self._array(1, n_common, False)], []
        for depth, modules in enumerate(zip(*network.layers, strict=True)):
            width, is_last, rows = modules[0].own.out_features, depth == len(network.messages), []
            pools = not network.alone and (needs_last_summary or not is_last)
            summaries.append(self._array(1, n_common + 2 * width * len(modules) * pools))
            for number, module in enumerate(modules):
                n_columns = width if is_last else network.layers[number][depth + 1].own.in_features
                outputs = self._array(inputs[number].count, n_columns, accumulates=is_last)
                layer = Rows(own=self._linear(module.own, inputs[number], outputs, adds=False))
                layer.shared, layer.identity = self._linear(module.shared, summaries[-2]), self._weight(module.identity)
                layer.activation, layer.present = self._activation, self.kinds[number].present
                layer.summary, layer.offset = summaries[-1], n_common + 2 * width * number if pools else -1
                layer.highest, inputs[number] = self._array(1, width, False), outputs
                rows.append(layer)
            messages: list[Messages] = []
            for link, edges, module in zip(network.links, self.links, [*network.messages, ()][depth], strict=False):
                source, target = inputs[link.source], inputs[link.target]
                own = Messages(edges=edges, source=source, target=target, width=width, n_summed=module.n_summed)
                own.weight, own.highest = self._weight(module.weight), self._array(target.count, width, False)
                own.offset = width * (1 + sum(each.target is target for each in messages))
                messages.append(own)
            hidden.append(Layer(rows=rows, messages=messages))
        self.summaries, self.hidden = summaries, hidden

    def _add_head(self, network: Any, number: int) -> Array:
        kinds, hidden, head = network.groups[number].kinds, network.hidden[number], network.heads[number]
        sides = [self.hidden[-1].rows[kind].own.outputs for kind in kinds] or [self.summaries[-1]]
        if len(kinds) == 2:
            pairs = Pairs(first=self._linear(hidden.first, sides[0]), second=self._linear(hidden.second, sides[1]))
            pairs.links = [self.links[link] for link in network.links_seen_by(kinds)]
            pairs.weights, pairs.activation = list(map(self._weight, hidden.edges)), self._activation
            values = self._array(sides[0].count * sides[1].count, head.in_features, accumulates=False)
            pairs.head = self._linear(head, values, adds=False)
            self._pairs.append(pairs)
            return pairs.head.outputs
        for linear in (*hidden[::2], head):
            self._dense.append(
                self._linear(linear, sides[0], activation=LINEAR if linear is head else self._activation)
            )
            sides[0] = self._dense[-1].outputs
        return sides[0]


@routine
def _read(network: CompiledEntityNetwork, kind: Kind, batch: Matrix) -> None:
    (n_rows, width), inputs = kind.features_at.shape, kind.inputs.values
    for i in range(len(batch)):
        features, present, n_present = batch[i], kind.present.values[i], ZERO
        for row in range(n_rows):
            present[row] = feature(features, kind.present_at[row])
            n_present += present[row]
            for j in range(width):
                inputs[i * n_rows + row, j] = feature(features, kind.features_at[row, j])
        for row in range(n_rows * kind.ordered):
            places, gain, length = inputs[i * n_rows + row, width:], PLACE_GAIN * present[row], int(n_present)
            places[0], places[1] = gain / (row + 1), gain / max(length - row, 1)
            places[2] = gain * (row + 1) / max(length, 1)
        for index in range(count(network.summaries) * (kind.count_at >= 0)):
            item(network.summaries, index).values[i, kind.count_at] = math.log1p(n_present)


@kernel
def forward(network: CompiledEntityNetwork, features: Matrix, start: int, stop: int) -> None:
    batch, n = features[start:stop], stop - start
    for index in range(count(network.summaries)):
        summary = item(network.summaries, index).values
        for i in range(n):
            for j in range(len(network.shared_at)):
                summary[i, j] = batch[i, network.shared_at[j]]
    for index in range(count(network.kinds)):
        _read(network, item(network.kinds, index), batch)
    for index in range(count(network.links)):
        layers.list_edges(item(network.links, index), batch)
        layers.describe_edges(item(network.links, index), n)
    for depth in range(count(network.hidden)):
        layer = item(network.hidden, depth)
        for index in range(count(layer.rows)):
            layers.rows_forward(item(layer.rows, index), n)
        for index in range(count(layer.messages)):
            layers.messages_forward(item(layer.messages, index), n)
    for index in range(count(network.dense)):
        layers.dense_forward(item(network.dense, index), n)
    for index in range(count(network.pairs)):
        layers.pairs_forward(item(network.pairs, index), n)
    for index in range(count(network.heads)):
        head = item(network.heads, index)
        values, size = head.array.values.ravel(), head.array.count * head.array.values.shape[1]
        for i in range(n):
            for j in range(len(head.numbers)):
                network.outputs[start + i, head.numbers[j]] = values[i * size + head.positions[j]]


@routine
def _clear(arrays: Any, n: int) -> None:
    """Zero the gradients for ``n`` observations, or all of a weight's."""
    for index in range(count(arrays)):
        array = item(arrays, index)
        gradients = array.gradients[: n * array.count or len(array.gradients)].ravel()
        for j in range(len(gradients)):
            gradients[j] = ZERO


@kernel
def backward(network: CompiledEntityNetwork, start: int, n: int, is_first: bool) -> None:
    """Add to the weights' gradients those of the chunk that :func:`forward` saw last."""
    if is_first:
        _clear(network.weights, n)
    _clear(network.accumulators, n)
    for index in range(count(network.heads)):
        head = item(network.heads, index)
        gradients, size = head.array.gradients.ravel(), head.array.count * head.array.values.shape[1]
        for i in range(n):
            for j in range(len(head.numbers)):
                gradients[i * size + head.positions[j]] += network.output_gradients[start + i, head.numbers[j]]
    for index in range(count(network.pairs)):
        layers.pairs_backward(item(network.pairs, index), n)
    for index in range(count(network.dense) - 1, -1, -1):
        layers.dense_backward(item(network.dense, index), n)
    for depth in range(count(network.hidden) - 1, -1, -1):
        layer = item(network.hidden, depth)
        for index in range(count(layer.messages)):
            layers.messages_backward(item(layer.messages, index), n)
        for index in range(count(layer.rows)):
            layers.rows_backward(item(layer.rows, index), n)
