""":class:`~sb3_hybrid.policies.entity_network.EntityNetwork` in the engine: one call forward, and one back."""

import math
from typing import Any

import numpy as np

from sb3_hybrid.fast import entity_layers as layers
from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.entity_layers import STEP, Edges, Messages, Pairs, Rows
from sb3_hybrid.fast.maths import ZERO
from sb3_hybrid.fast.network import (
    Array,
    Gradients,
    Layer,
    LossGradient,
    Network,
    activate,
    activate_backward,
    clear_gradients,
    linear,
    linear_backward,
    zeros,
)
from sb3_hybrid.fast.structs import Matrix, PositionMatrix, Positions, Struct, count, item, raveled
from sb3_hybrid.policies.entity_network import N_EXTREMES, N_PLACE_FEATURES, PLACE_GAIN, NormedActivation
from sb3_hybrid.policies.wiring import ALWAYS_1

# A batch goes through in chunks whose activations have about this many numbers, so that they stay in the cache
CHUNK = 2**17


class Kind(Struct):
    """Where a kind's inputs are among the features."""

    features_at: PositionMatrix
    present_at: Positions
    ordered: bool
    count_at: int  # the column of each summary that gets the number of rows, or -1
    inputs: Array
    present: Matrix


class Block(Struct):
    """One layer of all kinds, and the messages that follow it."""

    rows: list[Rows]
    messages: list[Messages]


class Head(Struct):
    """The network's outputs ``numbers`` lie at ``positions`` among an observation's values of ``array``."""

    array: Array
    numbers: Positions
    positions: Positions


class CompiledEntityNetwork(Network):
    """:param to_features: Whether a backward pass that is not for the weights fills ``feature_gradients``."""

    feature_gradients: Matrix
    shared_at: Positions
    kinds: list[Kind]
    links: list[Edges]
    summaries: list[Array]
    blocks: list[Block]
    pairs: list[Pairs]
    dense: list[Layer]
    heads: list[Head]
    accumulators: list[Array]  # whose gradients start from 0

    def __init__(self, network: Any, features: np.ndarray, gradients: Gradients | None, to_features: bool = False):
        super().__init__(features, gradients)
        wiring, n = network.wiring, len(features)
        size = sum(len(group.indices) for group in network.groups if len(group.kinds) == 2) * network.width
        size += sum(link.features.size + 2 * len(link.flags) for link in network.links)
        for kind, stack in zip(wiring.kinds, network.layers, strict=True):
            size += sum(kind.count * max(layer.own.weight.shape) + sum(layer.shared.weight.shape) for layer in stack)
        self.chunk = math.ceil(n / math.ceil(n * size / CHUNK))
        self.outputs, self.feature_gradients = zeros(n, len(network.sources)), zeros(n * to_features, features.shape[1])
        self.output_gradients = zeros(n * (gradients is not None), len(network.sources))
        self._accumulators: list[Array] = []
        self._dense: list[Layer] = []
        self._pairs: list[Pairs] = []

        self.shared_at = self._positions(wiring.shared[: 0 if network.alone else None])
        self.kinds = [self._kind(network, number, to_features) for number in range(len(wiring.kinds))]
        self.links = list(map(self._edges, network.links))
        for kind in self.kinds:
            offset = kind.features_at.shape[1] + N_PLACE_FEATURES * kind.ordered
            for edges in (edges for edges in self.links if edges.inputs is kind.inputs):
                edges.offset, offset = offset, offset + N_EXTREMES * edges.features_at.shape[1]
        # A head whose outputs are all unused, such as a placeholder's, is left out, and perhaps the last summary too
        starts = np.cumsum([0, *(group.indices.size for group in network.groups)])
        head_of = np.where(network.unused, -1, np.searchsorted(starts, network.sources, "right") - 1)
        used = {number: np.flatnonzero(head_of == number) for number in range(len(network.groups)) if number in head_of}
        self._add_blocks(network, any(not network.groups[number].kinds for number in used), to_features)
        self.heads = [
            Head(
                array=self._add_head(network, head),
                numbers=np.uint32(numbers),
                positions=np.uint32(network.sources[numbers] - starts[head]),
            )
            for head, numbers in used.items()
        ]
        self.dense, self.pairs, self.weights = self._dense, self._pairs, self._weights
        self.accumulators = [array for array in self._accumulators if len(array.gradients)]

    def run(self, n: int) -> None:
        for start in range(0, n, self.chunk):
            forward(self, start, min(start + self.chunk, n))

    def backward(self, n: int, for_weights: bool = True) -> None:
        for start in reversed(range(0, n, self.chunk)):
            stop = min(start + self.chunk, n)
            if stop < n:  # only the last chunk's activations are still there
                forward(self, start, stop)
            backward(self, start, stop - start, stop == n, for_weights)

    def differentiate(self, n: int, loss_gradient: LossGradient, for_weights: bool = True) -> None:
        for start in range(0, n, self.chunk):
            stop = min(start + self.chunk, n)
            forward(self, start, stop)
            loss_gradient(start, stop)
            backward(self, start, stop - start, start == 0, for_weights)

    def _positions(self, indices: np.ndarray) -> np.ndarray:
        """The constants, which have negative indices, are the last features."""
        return np.ascontiguousarray(indices % self.features.shape[1], np.uint32)

    def _linear(self, module: Any, inputs: Array, outputs: Array | None = None, adds: bool = True) -> Layer:
        layer = self._layer(inputs, outputs, True, weight=module.weight, bias=module.bias)
        layer.adds = adds
        if adds and inputs not in self._accumulators:
            self._accumulators.append(inputs)
        return layer

    def _kind(self, network: Any, number: int, to_features: bool) -> Kind:
        wiring = network.wiring
        flags, n_rows = wiring.present[number], wiring.kinds[number].count
        count_at = len(self.shared_at) + sum(each is not None for each in wiring.present[:number])
        return Kind(
            features_at=self._positions(wiring.rows[number]),
            present_at=self._positions(np.full(n_rows, ALWAYS_1) if flags is None else flags),
            ordered=wiring.kinds[number].ordered,
            count_at=-1 if flags is None or network.alone else count_at,
            inputs=self._array(n_rows, network.layers[number][0].own.in_features, to_features),
            present=zeros(self.chunk, n_rows),
        )

    def _edges(self, link: Any) -> Edges:
        target, source, n_edges = self.kinds[link.target], self.kinds[link.source], self.chunk * len(link.flags)
        edges = Edges(target_present=target.present, source_present=source.present, inputs=target.inputs)
        edges.features_at, edges.flags_at = self._positions(link.features), self._positions(link.flags)
        edges.features = zeros(n_edges, STEP * max(math.ceil(link.features.shape[1] / STEP), 1))
        edges.starts = np.zeros(self.chunk * target.inputs.count + 1, np.uint32)
        edges.sources, edges.pairs = np.zeros((2, n_edges), np.uint32)
        if link.ends is not None:
            edges.ends_at = self._positions(link.ends)
        return edges

    def _add_blocks(self, network: Any, needs_last_summary: bool, to_features: bool) -> None:
        n_common, inputs = network.layers[0][0].shared.in_features, [kind.inputs for kind in self.kinds]
        summaries, blocks = [self._array(1, n_common, to_features)], []
        for depth, modules in enumerate(zip(*network.layers, strict=True)):
            width, is_last, rows = modules[0].own.out_features, depth == len(network.messages), []
            pools = not network.alone and (needs_last_summary or not is_last)
            summaries.append(self._array(1, n_common + 2 * width * len(modules) * pools))
            for number, module in enumerate(modules):
                n_columns = width if is_last else network.layers[number][depth + 1].own.in_features
                outputs = self._array(inputs[number].count, n_columns)
                self._accumulators += [outputs] * is_last
                layer = Rows(own=self._linear(module.own, inputs[number], outputs, adds=False))
                layer.shared, layer.identity = self._linear(module.shared, summaries[-2]), self._weight(module.identity)
                layer.summary, layer.offset = summaries[-1], n_common + 2 * width * number if pools else -1
                layer.present, layer.highest = self.kinds[number].present, zeros(self.chunk, width)
                _set_activation(layer.own, network.activation)
                inputs[number] = outputs
                rows.append(layer)
            messages: list[Messages] = []
            for link, edges, module in zip(network.links, self.links, [*network.messages, ()][depth], strict=False):
                source, target = inputs[link.source], inputs[link.target]
                own = Messages(edges=edges, source=source, target=target, width=width, n_summed=module.n_summed)
                own.weight, own.padded = self._weight(module.weight), zeros(edges.features.shape[1], width)
                own.highest, own.scales = zeros(len(target.values), width), zeros(len(target.values), 1)
                own.offset = width * (1 + sum(each.target is target for each in messages))
                messages.append(own)
            blocks.append(Block(rows=rows, messages=messages))
        self.summaries, self.blocks = summaries, blocks

    def _add_head(self, network: Any, number: int) -> Array:
        kinds, hidden = network.groups[number].kinds, network.hidden[number]
        inputs, *others = [self.blocks[-1].rows[kind].own.outputs for kind in kinds] or [self.summaries[-1]]
        if others:
            pairs = Pairs(first=self._linear(hidden.first, inputs), second=self._linear(hidden.second, others[0]))
            pairs.links = [self.links[link] for link in network.links_seen_by(kinds)]
            pairs.weights = list(map(self._weight, hidden.edges))
            inputs = self._array(inputs.count * others[0].count, network.width)
            pairs.hidden = Layer(outputs=inputs, width=network.width)
            _set_activation(pairs.hidden, network.activation)
            self._pairs.append(pairs)
            self._accumulators.append(pairs.second.outputs)
        for module, activation in () if others else zip(hidden[::2], hidden[1::2], strict=True):
            self._dense.append(self._linear(module, inputs))
            _set_activation(self._dense[-1], activation)
            inputs = self._dense[-1].outputs
        self._dense.append(self._linear(network.heads[number], inputs, adds=len(kinds) == 1))
        self._accumulators.append(self._dense[-1].outputs)
        return self._dense[-1].outputs


def _set_activation(layer: Layer, module: Any) -> None:
    is_normed = isinstance(module, NormedActivation)
    layer.set_activation(module.activation if is_normed else module, is_normed)
    layer.scale = layer.shift = Array()


@routine
def _read(network: CompiledEntityNetwork, kind: Kind, batch: Matrix) -> None:
    (n_rows, width), inputs = kind.features_at.shape, kind.inputs.values
    for i in range(len(batch)):
        present, n_present = kind.present[i], ZERO
        for row in range(n_rows):
            present[row] = batch[i, kind.present_at[row]]
            n_present += present[row]
        for j in range(width):
            for row in range(n_rows):
                inputs[np.uint64(i * n_rows + row), j] = batch[i, kind.features_at[row, j]]
        for row in range(n_rows * kind.ordered):
            places, gain, length = inputs[i * n_rows + row, width:], PLACE_GAIN * present[row], int(n_present)
            places[0], places[1] = gain / (row + 1), gain / max(length - row, 1)
            places[2] = gain * (row + 1) / max(length, 1)
        for index in range(count(network.summaries) * (kind.count_at >= 0)):
            item(network.summaries, index).values[i, kind.count_at] = math.log1p(n_present)


@kernel
def forward(network: CompiledEntityNetwork, start: int, stop: int) -> None:
    batch, n = network.features[start:stop], stop - start
    for index in range(count(network.summaries)):
        summary = item(network.summaries, index).values
        for i in range(n):
            for j in range(len(network.shared_at)):
                summary[i, j] = batch[i, network.shared_at[j]]
    for index in range(count(network.kinds)):
        _read(network, item(network.kinds, index), batch)
    for index in range(count(network.links)):
        layers.list_edges(item(network.links, index), batch)
        layers.read_edges(item(network.links, index), batch)
    for depth in range(count(network.blocks)):
        block = item(network.blocks, depth)
        for index in range(count(block.rows)):
            layers.rows_forward(item(block.rows, index), n)
        for index in range(count(block.messages)):
            layers.messages_forward(item(block.messages, index), n)
    for index in range(count(network.pairs)):
        layers.pairs_forward(item(network.pairs, index), n)
    for index in range(count(network.dense)):
        linear(item(network.dense, index), n)
        activate(item(network.dense, index), n)
    for index in range(count(network.heads)):
        head = item(network.heads, index)
        values, size = raveled(head.array.values), head.array.count * head.array.values.shape[1]
        for i in range(n):
            for j in range(len(head.numbers)):
                network.outputs[start + i, head.numbers[j]] = values[i * size + head.positions[j]]


@kernel
def backward(network: CompiledEntityNetwork, start: int, n: int, clears: bool, for_weights: bool) -> None:
    """Backpropagate through the chunk that :func:`forward` saw last."""
    if clears:
        clear_gradients(network.weights, n)
    clear_gradients(network.accumulators, n)
    for index in range(count(network.heads)):
        head = item(network.heads, index)
        gradients, size = raveled(head.array.gradients), head.array.count * head.array.values.shape[1]
        for i in range(n):
            for j in range(len(head.numbers)):
                gradients[i * size + head.positions[j]] += network.output_gradients[start + i, head.numbers[j]]
    for index in range(count(network.dense) - 1, -1, -1):
        activate_backward(item(network.dense, index), n)
        linear_backward(item(network.dense, index), n, for_weights)
    for index in range(count(network.pairs)):
        layers.pairs_backward(item(network.pairs, index), n, for_weights)
    for depth in range(count(network.blocks) - 1, -1, -1):
        block = item(network.blocks, depth)
        for index in range(count(block.messages)):
            layers.messages_backward(item(block.messages, index), n)
        for index in range(count(block.rows)):
            layers.rows_backward(item(block.rows, index), n, for_weights)
    for i in range(0 if for_weights else n):
        _fill_feature_gradients(network, i, network.feature_gradients[start + i])


@routine
def _fill_feature_gradients(network: CompiledEntityNetwork, i: int, gradients: Any) -> None:
    """Those of pairs are left at 0."""
    gradients[:] = ZERO
    for index in range(count(network.summaries)):
        summary = item(network.summaries, index).gradients
        for j in range(len(network.shared_at)):
            gradients[network.shared_at[j]] += summary[i, j]
    for index in range(count(network.kinds)):
        kind = item(network.kinds, index)
        for row in range(len(kind.features_at)):
            for j in range(kind.features_at.shape[1]):
                gradients[kind.features_at[row, j]] += kind.inputs.gradients[i * len(kind.features_at) + row, j]
