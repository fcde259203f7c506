"""The twin of :class:`~sb3_hybrid.policies.entity_network.EntityNetwork`. Rows are ``(batch * count, width)``."""

from typing import Any

import numpy as np

from sb3_hybrid.fast.compiler import inline, kernel
from sb3_hybrid.fast.maths import FLIPPED, ONE, PLAIN, ZERO, add_product, multiply, tanh
from sb3_hybrid.fast.network import ACTIVATIONS, RELU, Gradients, Mlp, backward, forward, memory, zeros
from sb3_hybrid.fast.structs import Indices, Matrix, Struct, item
from sb3_hybrid.policies.entity_network import ABSENT as _ABSENT

ABSENT = np.float32(_ABSENT)


class Rows(Struct):
    """One layer of one kind. ``values`` and ``deltas`` have the layer's own columns, and then those of each link."""

    count: int
    width: int
    activation: int
    inputs: Matrix
    input_deltas: Matrix  # empty in the first layer
    weight: Matrix
    weight_gradient: Matrix
    shared: Mlp
    identity: Matrix
    identity_gradient: Matrix
    values: Matrix
    deltas: Matrix
    present: Matrix
    summary: Matrix  # the next layer's, where this one's mean and maximum start at ``offset``
    summary_deltas: Matrix
    offset: int
    pools: bool
    highest: Matrix  # the row that had each maximum, or -1


class Link(Struct):
    """The maximum over the rows of ``source`` that go with each row of ``target``."""

    target: Rows
    source: Rows
    offset: int
    flags: Matrix
    highest: Matrix


class Pairs(Struct):
    """A hidden layer for each pair of rows."""

    first: Mlp
    second: Mlp
    n_first: int
    n_second: int
    activation: int
    values: Matrix
    deltas: Matrix


class EntityTwin(Mlp):
    """Has the ``outputs`` and ``deltas`` of an :class:`Mlp`, and room for ``capacity`` observations."""

    def __init__(self, network: Any, capacity: int, gradients: Gradients | None = None):
        self._capacity, self._gradients, wiring = capacity, gradients, network.wiring
        self._activation, self._pools = ACTIVATIONS[type(network.activation)], not network.alone
        self.outputs, self.deltas = self._room(1, len(network.sources))
        #: Each is copied from the features: the indices, and where to, as ``(capacity, n)``.
        self._takes: list[tuple[np.ndarray, np.ndarray]] = []
        self._present = [
            np.ones((capacity, kind.count), np.float32) if flags is None else self._taken(flags)
            for kind, flags in zip(wiring.kinds, wiring.present, strict=True)
        ]
        self._counted = [own for own, flags in zip(self._present, wiring.present, strict=True) if flags is not None]
        self._shared = self._taken(wiring.shared)
        self._n_common = network.layers[0][0].shared.in_features
        self._summaries = [self._room(1, self._n_common)]
        self._layers: list[list[Rows]] = []
        self._links: list[list[Link]] = []
        link_flags = [self._taken(link.flags) for link in network.links]
        for depth, modules in enumerate(zip(*network.layers, strict=True), start=1):
            links = list(zip(network.links, link_flags, strict=True)) if depth < len(network.layers[0]) else []
            self._add_layer(modules, wiring, links)
        self._add_heads(network)
        self.work = sum(rows.count * rows.weight.size for layer in self._layers for rows in layer)

    def _room(self, count: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """For values, and for their deltas if the twin trains."""
        return zeros(self._capacity * count, width), zeros(
            self._capacity * count * (self._gradients is not None), width
        )

    def _taken(self, indices: np.ndarray) -> np.ndarray:
        self._takes.append((np.ascontiguousarray(indices.ravel(), np.int64), zeros(self._capacity, indices.size)))
        return self._takes[-1][1]

    def _mlp(self, modules: list[Any], count: int) -> Mlp:
        return Mlp.of(modules, self._capacity * count, self._gradients)

    def _add_layer(self, modules: Any, wiring: Any, links: list[Any]) -> None:
        width, layer = modules[0].own.out_features, []
        self._summaries.append(self._room(1, self._n_common + 2 * width * len(modules) * self._pools))
        for kind, module in enumerate(modules):
            count, n_links = wiring.kinds[kind].count, sum(link.target == kind for link, _ in links)
            rows = Rows(count=count, width=width, activation=self._activation, present=self._present[kind])
            rows.weight, rows.shared = memory(module.own.weight), self._mlp([module.shared], 1)
            rows.values, rows.deltas = self._room(count, width * (1 + n_links))
            rows.summary, rows.summary_deltas = self._summaries[-1]
            rows.offset, rows.pools, rows.highest = (
                self._n_common + 2 * width * kind,
                self._pools,
                zeros(self._capacity, width),
            )
            if self._layers:
                rows.inputs, rows.input_deltas = self._layers[-1][kind].values, self._layers[-1][kind].deltas
            else:
                rows.inputs = self._taken(wiring.rows[kind]).reshape(self._capacity * count, wiring.rows[kind].shape[1])
            if module.identity is not None:
                rows.identity = memory(module.identity)
            if self._gradients is not None:
                rows.weight_gradient = self._gradients[module.own.weight]
                rows.identity_gradient = zeros(0, 0) if module.identity is None else self._gradients[module.identity]
            layer.append(rows)
        self._layers.append(layer)
        self._links.append([])
        for (target, source, _), flags in links:
            offset = width * (1 + sum(link.target is layer[target] for link in self._links[-1]))
            highest = zeros(self._capacity * layer[target].count, width)
            self._links[-1].append(
                Link(target=layer[target], source=layer[source], offset=offset, flags=flags, highest=highest)
            )

    def _add_heads(self, network: Any) -> None:
        #: Each head's MLP, its number of rows an observation, its inputs and their deltas, and where its outputs go.
        self._heads: list[tuple[Mlp, int, np.ndarray, np.ndarray, np.ndarray]] = []
        self._pairs: list[tuple[Pairs, Rows, Rows]] = []
        for (kinds, _, indices), hidden, head, places in zip(
            network.groups, network.hidden, network.heads, network.places, strict=True
        ):
            sides = [self._layers[-1][kind] for kind in kinds]
            inputs = (sides[0].values, sides[0].deltas) if sides else self._summaries[-1]
            if len(sides) == 2:
                pairs = Pairs(n_first=sides[0].count, n_second=sides[1].count, activation=self._activation)
                pairs.first, pairs.second = (
                    self._mlp([hidden.first], pairs.n_first),
                    self._mlp([hidden.second], pairs.n_second),
                )
                pairs.values, pairs.deltas = inputs = self._room(len(indices), sides[0].width)
                self._pairs.append((pairs, sides[0], sides[1]))
            mlp = self._mlp([head] if sides else [*hidden, head], len(indices))
            self._heads.append((mlp, len(indices), inputs[0], inputs[1], places.ravel()))

    def run(self, features: np.ndarray, n: int) -> None:
        for indices, taken in self._takes:
            take(features, indices, taken, n)
        if self._n_common:
            common = np.hstack([self._shared[:n], *(np.log1p(own[:n].sum(1, keepdims=True)) for own in self._counted)])
            for summary, _ in self._summaries:
                summary[:n, : self._n_common] = common
        for layer, links, (summary, _) in zip(self._layers, self._links, self._summaries, strict=False):
            for rows in layer:
                forward(rows.shared, summary, n, 0)
                run_rows(rows, n)
            for link in links:
                run_link(link, n)
        for pairs, first, second in self._pairs:
            forward(pairs.first, first.values, n * first.count, 0)
            forward(pairs.second, second.values, n * second.count, 0)
            run_pairs(pairs, n)
        for mlp, count, inputs, _, places in self._heads:
            forward(mlp, inputs, n * count, 0)
            put(mlp.outputs.reshape(self._capacity, -1), places, self.outputs, n)

    def carry_back(self, features: np.ndarray, n: int) -> None:
        for deltas in *(each for _, each in self._summaries), *(rows.deltas for rows in self._layers[-1]):
            deltas.fill(0)
        for pairs, *_ in self._pairs:
            pairs.deltas.fill(0)
        for mlp, count, inputs, input_deltas, places in self._heads:
            take(self.deltas, places, mlp.deltas.reshape(self._capacity, -1), n)
            _carry_through(mlp, inputs, input_deltas, n * count)
        for pairs, first, second in self._pairs:
            pairs_back(pairs, n)
            _carry_through(pairs.first, first.values, first.deltas, n * first.count)
            _carry_through(pairs.second, second.values, second.deltas, n * second.count)
        for layer, links, summary in reversed(list(zip(self._layers, self._links, self._summaries, strict=False))):
            for link in links:
                link_back(link, n)
            for rows in layer:
                rows_back(rows, n)
                _carry_through(rows.shared, summary[0], summary[1], n)


def _carry_through(mlp: Mlp, inputs: np.ndarray, input_deltas: np.ndarray, n: int) -> None:
    backward(mlp, inputs, n, True)
    add_input_deltas(mlp, input_deltas, n)


@kernel
def add_input_deltas(mlp: Mlp, deltas: Matrix, n: int) -> None:
    layer = item(mlp.layers, 0)
    add_product(layer.deltas, layer.weight, deltas, n, deltas.shape[1], len(layer.bias))


@kernel
def take(source: Matrix, indices: Indices, target: Matrix, n: int) -> None:
    """``target[:, j] = source[:, indices[j]]``, or 0 for an index of -1."""
    for i in range(n):
        for j in range(len(indices)):
            target[i, j] = source[i, indices[j]] if indices[j] >= 0 else ZERO


@kernel
def put(source: Matrix, indices: Indices, target: Matrix, n: int) -> None:
    for i in range(n):
        for j in range(len(indices)):
            if indices[j] >= 0:
                target[i, indices[j]] = source[i, j]


@inline
def _activate(values: Any, activation: int) -> None:
    if activation == RELU:
        for j in range(len(values)):
            values[j] = ZERO if values[j] < ZERO else values[j]
    else:
        for j in range(len(values)):
            values[j] = tanh(values[j])


@inline
def _through_activation(deltas: Any, values: Any, activation: int) -> None:
    if activation == RELU:
        for j in range(len(deltas)):
            deltas[j] = deltas[j] if values[j] > ZERO else ZERO
    else:
        for j in range(len(deltas)):
            deltas[j] *= ONE - values[j] * values[j]


@inline
def _add(total: Any, weight: np.float32, values: Any) -> None:
    for j in range(len(total)):
        total[j] += weight * values[j]


@inline
def _fill(values: Any, value: np.float32) -> None:
    for j in range(len(values)):
        values[j] = value


@inline
def _keep_highest(best: Any, highest: Any, values: Any, row: int) -> None:
    number = np.float32(row)
    for j in range(len(best)):
        is_higher = values[j] > best[j]
        best[j], highest[j] = values[j] if is_higher else best[j], number if is_higher else highest[j]


@kernel
def run_rows(rows: Rows, n: int) -> None:
    width, count = rows.width, rows.count
    multiply(rows.inputs, PLAIN, rows.weight, FLIPPED, rows.values, n * count, width, rows.inputs.shape[1])
    for i in range(n):
        for row in range(count):
            values = rows.values[i * count + row, :width]
            _add(values, ONE, rows.shared.outputs[i])
            if len(rows.identity):
                _add(values, ONE, rows.identity[row])
            _activate(values, rows.activation)
        if rows.pools:
            pooled, highest, n_present = rows.summary[i, rows.offset :], rows.highest[i], rows.present[i].sum()
            mean, best = pooled[:width], pooled[width : 2 * width]
            _fill(mean, ZERO)
            _fill(best, ABSENT if n_present else ZERO)
            _fill(highest, -ONE)
            for row in range(count):
                if rows.present[i, row]:
                    _add(mean, ONE / n_present, rows.values[i * count + row])
                    _keep_highest(best, highest, rows.values[i * count + row], row)


@kernel
def rows_back(rows: Rows, n: int) -> None:
    """From the deltas of a layer's values and of their summary, to its weights and its inputs."""
    width, count = rows.width, rows.count
    _fill(rows.identity_gradient.ravel(), ZERO)
    for i in range(n):
        share = ONE / max(rows.present[i].sum(), ONE)
        if rows.pools:
            for j in range(width):
                if rows.highest[i, j] >= 0:
                    rows.deltas[i * count + int(rows.highest[i, j]), j] += rows.summary_deltas[
                        i, rows.offset + width + j
                    ]
        _fill(rows.shared.deltas[i], ZERO)
        for row in range(count):
            deltas = rows.deltas[i * count + row, :width]
            if rows.pools and rows.present[i, row]:
                _add(deltas, share, rows.summary_deltas[i, rows.offset :])
            _through_activation(deltas, rows.values[i * count + row], rows.activation)
            _add(rows.shared.deltas[i], ONE, deltas)
            if len(rows.identity):
                _add(rows.identity_gradient[row], ONE, deltas)
    n_inputs = rows.inputs.shape[1]
    multiply(rows.deltas, FLIPPED, rows.inputs, PLAIN, rows.weight_gradient, width, n_inputs, n * count)
    if len(rows.input_deltas):
        multiply(rows.deltas, PLAIN, rows.weight, PLAIN, rows.input_deltas, n * count, n_inputs, width)


@kernel
def run_link(link: Link, n: int) -> None:
    target, source = link.target, link.source
    for i in range(n):
        for row in range(target.count):
            at = i * target.count + row
            best, highest = target.values[at, link.offset : link.offset + target.width], link.highest[at]
            _fill(best, ABSENT)
            _fill(highest, -ONE)
            for other in range(source.count):
                if link.flags[i, row * source.count + other] and source.present[i, other]:
                    _keep_highest(best, highest, source.values[i * source.count + other], other)
            if highest[0] < 0:
                _fill(best, ZERO)


@kernel
def link_back(link: Link, n: int) -> None:
    target, source = link.target, link.source
    for at in range(n * target.count):
        first = at // target.count * source.count
        for j in range(target.width):
            if link.highest[at, j] >= 0:
                source.deltas[first + int(link.highest[at, j]), j] += target.deltas[at, link.offset + j]


@kernel
def run_pairs(pairs: Pairs, n: int) -> None:
    for first in range(n * pairs.n_first):
        for other in range(pairs.n_second):
            values = pairs.values[first * pairs.n_second + other]
            own, theirs = (
                pairs.first.outputs[first],
                pairs.second.outputs[first // pairs.n_first * pairs.n_second + other],
            )
            for j in range(len(values)):
                values[j] = own[j] + theirs[j]
            _activate(values, pairs.activation)


@kernel
def pairs_back(pairs: Pairs, n: int) -> None:
    _fill(pairs.first.deltas.ravel(), ZERO)
    _fill(pairs.second.deltas.ravel(), ZERO)
    for first in range(n * pairs.n_first):
        for other in range(pairs.n_second):
            at = first * pairs.n_second + other
            _through_activation(pairs.deltas[at], pairs.values[at], pairs.activation)
            _add(pairs.first.deltas[first], ONE, pairs.deltas[at])
            _add(pairs.second.deltas[first // pairs.n_first * pairs.n_second + other], ONE, pairs.deltas[at])
