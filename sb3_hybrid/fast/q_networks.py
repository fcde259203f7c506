"""The critics of :mod:`sb3_hybrid.policies.critic` in the engine."""

from typing import Any

import numpy as np

from sb3_hybrid.actions.layout.sums import EDGE, POWER
from sb3_hybrid.fast.candidates import Candidates
from sb3_hybrid.fast.compiler import inline, kernel, routine
from sb3_hybrid.fast.entities import CompiledEntityNetwork
from sb3_hybrid.fast.inputs import padded_features
from sb3_hybrid.fast.maths import HALF, ONE, TWO, ZERO, clip
from sb3_hybrid.fast.network import Gradients, Mlp, activate, forward, zeros
from sb3_hybrid.fast.products import PLAIN, product
from sb3_hybrid.fast.routing import Actions
from sb3_hybrid.fast.simd import LANES, add_to, full, load, store, sum_of
from sb3_hybrid.fast.structs import Indices, Matrix, Struct, Vector, count, item
from sb3_hybrid.policies.critic import LEAST_TOTAL, Critic, EntityCritic
from sb3_hybrid.policies.wiring import N_CONSTANTS


class QNetworks:
    """The networks of a critic, with room for ``capacity`` candidates of the observations that have ``features``."""

    def __init__(self, critic: Critic, features: np.ndarray, capacity: int, gradients: Gradients | None = None):
        kind: Any = EntityQNetwork if isinstance(critic, EntityCritic) else QNetwork
        self.networks = [kind(critic, index, features, capacity, gradients) for index in range(critic.n_critics)]
        self._critic, self._gains = critic, np.array(critic.heads.gains, np.float32)
        self._outputs = zeros(critic.n_critics, capacity, len(self._gains))

    def terms(self, candidates: Candidates, n: int, first_only: bool = False) -> np.ndarray:
        """The terms of the first ``n`` candidates' values, ``(n_critics, n, n_outputs)``. This sets ``stretch`` too."""
        networks = self.networks[:1] if first_only else self.networks
        for network, outputs in zip(networks, self._outputs, strict=False):
            if network.gain != self._critic.parameter_gain:
                network.gain = self._critic.parameter_gain
            outputs[:n] = network.run(candidates, n)
        terms, self.stretch = self._critic.heads.terms(np, self._outputs[: len(networks), :n])
        return terms

    def values(self, candidates: Candidates, n: int, first_only: bool = False) -> np.ndarray:
        """Their sums, ``(n_critics, n)``."""
        return self.terms(candidates, n, first_only) @ np.ones_like(self._gains)

    def fill_gradients(self, candidates: Candidates, slopes: np.ndarray) -> None:
        """From the loss's gradient by the last terms over their stretch, which were of one candidate an observation."""
        for network, own in zip(self.networks, slopes * self._gains, strict=True):
            network.fill_gradients(candidates, own)

    def fill_slopes(self, candidates: Candidates, shares: np.ndarray) -> None:
        """Fill the candidates' ``slopes``, for a sum of the last values with these ``(n_critics, n)`` shares."""
        n = shares.shape[1]
        candidates.slopes[:n] = 0
        by_output = shares[..., None] * self.stretch * self._gains
        for network, own, counts in zip(self.networks, by_output, shares * candidates.weights[:n].any(1), strict=False):
            rows = counts.nonzero()[0]  # the other rows need no backward pass
            network.add_slopes(candidates, rows, own[rows])


@inline
def _action_input(actions: Actions, gain: float, i: int, k: int) -> tuple[int, Any]:
    """The place and the value of a candidate's input for choice ``k``, or for a column after the choices."""
    tables = actions.tables
    if k < tables.n_choices:
        return tables.choice_first_option[k] + actions.choices[i, k], ONE if actions.active[i, k] else ZERO
    head, parameter = actions.heads[i, k - tables.n_choices], actions.parameters[i, k - tables.n_choices]
    return tables.n_options + head, ZERO if head < 0 else gain * parameter


class QNetwork(Struct):
    """
    One of a ``HybridCritic``'s networks.

    Its first layer multiplies an observation's features once for all its candidates. Most of the action's inputs are 0,
    so for those it only adds the rows of weights that count.
    """

    mlp: Mlp
    from_features: Matrix
    gain: float

    def __init__(self, critic: Any, index: int, features: np.ndarray, capacity: int, gradients: Gradients | None):
        *hidden, last = critic.layers()
        layers = [*(layer | {"activation": critic.activation} for layer in hidden), last]
        self.mlp, self.gain = Mlp(layers, zeros(capacity, 0), gradients, index), 1.0
        first = self.mlp.layers[0]
        first.inputs.values, first.n_inputs = features, critic.features_extractor.features_dim
        self.from_features = zeros(len(features), first.width)

    def run(self, candidates: Candidates, n: int) -> np.ndarray:
        _first_layer(self, candidates, n)
        forward(self.mlp, n, 1)
        return self.mlp.outputs[:n]

    def fill_gradients(self, candidates: Candidates, output_gradients: np.ndarray) -> None:
        self.mlp.output_gradients[: len(output_gradients)] = output_gradients
        self.mlp.backward(len(output_gradients))
        _action_gradients(self, candidates.actions, len(output_gradients))

    def add_slopes(self, candidates: Candidates, rows: np.ndarray, output_gradients: np.ndarray) -> None:
        _keep(self.mlp, rows)
        self.mlp.output_gradients[: len(rows)] = output_gradients
        self.mlp.backward(len(rows), for_weights=False)
        _parameter_slopes(self, candidates, rows)


@kernel
def _first_layer(network: QNetwork, candidates: Candidates, n: int) -> None:
    layer, actions, shared = item(network.mlp.layers, 0), candidates.actions, network.from_features
    weight, outputs, width = layer.weight.values, layer.outputs.values, layer.width
    product(layer.inputs.values, PLAIN, weight, layer.bias.values, shared, len(shared), width, layer.n_inputs)
    for i in range(n):
        for j in range(0, width, LANES):
            store(outputs, i, j, width, load(shared, candidates.owner[i], j, width))
        for k in range(actions.tables.n_choices + actions.tables.n_columns):
            place, value = _action_input(actions, network.gain, i, k)
            for j in range(0, width * (value != ZERO), LANES):
                add_to(outputs, i, j, width, value * load(weight, layer.n_inputs + place, j, width))
    activate(layer, n)


@kernel
def _action_gradients(network: QNetwork, actions: Actions, n: int) -> None:
    layer = item(network.mlp.layers, 0)
    for i in range(n):
        for k in range(actions.tables.n_choices + actions.tables.n_columns):
            place, value = _action_input(actions, network.gain, i, k)
            for j in range(0, layer.width * (value != ZERO), LANES):
                gradient = value * load(layer.outputs.gradients, i, j, layer.width)
                add_to(layer.weight.gradients, layer.n_inputs + place, j, layer.width, gradient)


@kernel
def _keep(mlp: Mlp, rows: Indices) -> None:
    """Move the hidden activations of some rows, which are in rising order, to the front."""
    for index in range(count(mlp.layers) - 1):
        layer = item(mlp.layers, index)
        for values in (layer.outputs.values, layer.normalized, layer.moments, layer.gates):
            for i in range(len(rows)):
                for j in range(0, values.shape[1] * (rows[i] != i), LANES):
                    store(values, i, j, values.shape[1], load(values, rows[i], j, values.shape[1]))


@kernel
def _parameter_slopes(network: QNetwork, candidates: Candidates, rows: Indices) -> None:
    layer, actions = item(network.mlp.layers, 0), candidates.actions
    weight, width, first_head = layer.weight.values, layer.width, layer.n_inputs + actions.tables.n_options
    for i in range(len(rows)):
        for column in range(actions.tables.n_columns):
            head, total = actions.heads[rows[i], column], full(ZERO)
            for j in range(0, width * (head >= 0), LANES):
                total = total + load(layer.outputs.gradients, i, j, width) * load(weight, first_head + head, j, width)
            candidates.slopes[rows[i], column] += network.gain * sum_of(total)


class EntityQNetwork(Struct):
    """One of an ``EntityCritic``'s networks. It has a row of features for each candidate, with the action's inputs."""

    network: CompiledEntityNetwork
    observations: Matrix
    n_features: int
    gain: float
    input_of: Indices  # these three are the critic's
    head_sum: Indices
    share_input: Indices
    roots: Vector  # of each head's weight in its sum, for one candidate
    sums: Matrix  # for each sum: its weights' total, their number, and the dot product of roots and their gradients

    def __init__(self, critic: Any, index: int, features: np.ndarray, capacity: int, gradients: Gradients | None):
        self.observations, self.n_features, self.gain = features, critic.features_extractor.features_dim, 1.0
        inputs = padded_features(capacity, self.n_features + critic.n_inputs)
        self.network = CompiledEntityNetwork(critic.networks[index], inputs, gradients, to_features=True)
        self.input_of, self.share_input = self.n_features + critic.input_of, self.n_features + critic.share_input
        self.head_sum, self.roots = critic.head_sum, zeros(len(critic.head_sum))
        self.sums, n_outputs = zeros(self.head_sum.max(initial=-1) + 1, 3), len(critic.heads.gains)
        n_rows = self.network.outputs.shape[1] // n_outputs - 1
        self._pooling = np.vstack([np.eye(n_outputs), *[np.eye(n_outputs) / n_rows] * n_rows], dtype=np.float32)

    def run(self, candidates: Candidates, n: int) -> np.ndarray:
        _join(self, candidates, np.arange(n))
        self.network.run(n)
        return self.network.outputs[:n] @ self._pooling

    def fill_gradients(self, candidates: Candidates, output_gradients: np.ndarray) -> None:
        self.network.output_gradients[: len(output_gradients)] = output_gradients @ self._pooling.T
        self.network.backward(len(output_gradients))

    def add_slopes(self, candidates: Candidates, rows: np.ndarray, output_gradients: np.ndarray) -> None:
        _join(self, candidates, rows)
        self.network.output_gradients[: len(rows)] = output_gradients @ self._pooling.T
        self.network.differentiate(len(rows), lambda start, stop: None, for_weights=False)
        _entity_slopes(self, candidates, rows)


@inline
def _slot_place(parameter: np.float32) -> np.float32:
    return HALF * (parameter / np.float32(EDGE) + ONE)


@inline
def _sum_of_head(critic: EntityQNetwork, head: int) -> int:
    return critic.head_sum[head] if head >= 0 else -1


@routine
def _weigh_sums(critic: EntityQNetwork, actions: Actions, i: int) -> None:
    """Fill ``roots`` and ``sums`` for a candidate."""
    for total in range(len(critic.sums)):
        critic.sums[total, 0], critic.sums[total, 1], critic.sums[total, 2] = LEAST_TOTAL, ZERO, ZERO
    for column in range(actions.tables.n_columns):
        head = actions.heads[i, column]
        total = _sum_of_head(critic, head)
        if total >= 0:
            critic.roots[head] = root = clip(_slot_place(actions.parameters[i, column]), ZERO, ONE) ** (POWER / 2)
            critic.sums[total, 0] += root * root
            critic.sums[total, 1] += ONE


@kernel
def _join(critic: EntityQNetwork, candidates: Candidates, rows: Indices) -> None:
    """Fill the network's features, for these candidates."""
    actions, inputs, sums = candidates.actions, critic.network.features, critic.sums
    for i in range(len(rows)):
        for j in range(0, inputs.shape[1] - N_CONSTANTS, LANES):
            seen = load(critic.observations, candidates.owner[rows[i]], min(j, critic.n_features), critic.n_features)
            store(inputs, i, j, inputs.shape[1] - N_CONSTANTS, seen)
        for k in range(actions.tables.n_choices + actions.tables.n_columns):
            place, value = _action_input(actions, critic.gain, rows[i], k)
            inputs[i, critic.input_of[place]] += value
        _weigh_sums(critic, actions, rows[i])
        for head in actions.heads[rows[i]]:
            total = _sum_of_head(critic, head)
            if total >= 0:
                share = critic.roots[head] * np.sqrt(sums[total, 1] / sums[total, 0])
                inputs[i, critic.share_input[head]] += TWO * (share - ONE)


@kernel
def _entity_slopes(critic: EntityQNetwork, candidates: Candidates, rows: Indices) -> None:
    actions, sums = candidates.actions, critic.sums
    for i in range(len(rows)):
        gradients, heads = critic.network.feature_gradients[i], actions.heads[rows[i]]
        _weigh_sums(critic, actions, rows[i])
        for head in heads:
            if _sum_of_head(critic, head) >= 0:
                sums[critic.head_sum[head], 2] += gradients[critic.share_input[head]] * critic.roots[head]
        for column in range(len(heads)):
            head, place = heads[column], _slot_place(actions.parameters[rows[i], column])
            slope = critic.gain * gradients[critic.input_of[actions.tables.n_options + head]] if head >= 0 else ZERO
            total = _sum_of_head(critic, head)
            if total >= 0 and 0 <= place <= 1:
                by_root = gradients[critic.share_input[head]] - critic.roots[head] * sums[total, 2] / sums[total, 0]
                slope += (
                    by_root * np.sqrt(sums[total, 1] / sums[total, 0]) * POWER / 2 * place ** (POWER / 2 - 1) / EDGE
                )
            candidates.slopes[rows[i], column] += slope
