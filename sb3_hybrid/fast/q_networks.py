"""The engine's implementation of :class:`~sb3_hybrid.policies.critic.HybridCritic`."""

import numpy as np

from sb3_hybrid.fast.candidates import Candidates
from sb3_hybrid.fast.compiler import inline, kernel
from sb3_hybrid.fast.maths import ONE, PLAIN, ZERO, multiply
from sb3_hybrid.fast.network import (
    ACTIVATIONS,
    LINEAR,
    Gradients,
    Layer,
    Mlp,
    activate,
    backward,
    forward,
    zeros,
)
from sb3_hybrid.fast.structs import Indices, Matrix, Struct, count, item
from sb3_hybrid.policies.critic import Critic, HybridCritic


class QNetwork(Struct):
    """
    One of a critic's networks.

    Its first layer multiplies an observation's features once for all its candidates. Most of the action's inputs are 0,
    so for those it only adds the rows of weights that count.
    """

    mlp: Mlp
    from_features: Matrix
    gain: float


class QNetworks:
    """The networks of a critic, with room for ``capacity`` candidates of ``batch_size`` observations."""

    def __init__(self, critic: Critic, batch_size: int, capacity: int, gradients: Gradients | None = None):
        assert isinstance(critic, HybridCritic)
        self._critic, self.networks = critic, []
        for index in range(critic.n_critics):
            layers = []
            for weights in critic.layers():
                layers.append(Layer(activation=ACTIVATIONS[type(critic.activation)]))
                layers[-1].bind(gradients, index, **weights)
            layers[-1].activation = LINEAR
            mlp = Mlp(layers, capacity, trains=gradients is not None)
            self.networks.append(QNetwork(mlp=mlp, from_features=zeros(batch_size, len(layers[0].bias)), gain=1.0))
        self._outputs = zeros(critic.n_critics, *mlp.outputs.shape)
        self._gains = np.array(critic.heads.gains, np.float32)

    def terms(self, features: np.ndarray, candidates: Candidates, n: int, first_only: bool = False) -> np.ndarray:
        """The terms of the first ``n`` candidates' values, ``(n_critics, n, n_outputs)``. This sets ``stretch`` too."""
        networks = self.networks[:1] if first_only else self.networks
        for network, outputs in zip(networks, self._outputs, strict=False):
            if network.gain != self._critic.parameter_gain:
                network.gain = self._critic.parameter_gain
            _first_layer(network, features, candidates, n)
            forward(network.mlp, network.mlp.layers[0].outputs, n, 1)
            outputs[:n] = network.mlp.outputs[:n]
        terms, self.stretch = self._critic.heads.terms(np, self._outputs[: len(networks), :n])
        return terms

    def values(self, features: np.ndarray, candidates: Candidates, n: int, first_only: bool = False) -> np.ndarray:
        """Their sums, ``(n_critics, n)``."""
        return self.terms(features, candidates, n, first_only) @ np.ones_like(self._gains)

    def fill_gradients(self, features: np.ndarray, candidates: Candidates, slopes: np.ndarray) -> None:
        """From the loss's gradient by the last terms over their stretch, which were of one candidate an observation."""
        for network, own in zip(self.networks, slopes * self._gains, strict=True):
            network.mlp.output_gradients[: len(own)] = own
            backward(network.mlp, features, len(own), True)
            _action_gradients(network, candidates, len(own))

    def fill_slopes(self, features: np.ndarray, candidates: Candidates, shares: np.ndarray) -> None:
        """Fill the candidates' ``slopes``, for a sum of the last values with these ``(n_critics, n)`` shares."""
        n = shares.shape[1]
        candidates.slopes[:n] = 0
        by_output = shares[..., None] * self.stretch * self._gains
        for network, own, counts in zip(self.networks, by_output, shares * candidates.weights[:n].any(1), strict=False):
            rows = counts.nonzero()[0]  # the other rows need no backward pass
            _keep(network.mlp, rows)
            network.mlp.output_gradients[: len(rows)] = own[rows]
            backward(network.mlp, features, len(rows), False)
            _parameter_slopes(network, candidates, rows)


@kernel
def _first_layer(network: QNetwork, features: Matrix, candidates: Candidates, n: int) -> None:
    layer, tables = item(network.mlp.layers, 0), candidates.actions.tables
    weight, outputs, shared, n_features = layer.weight, layer.outputs, network.from_features, features.shape[1]
    width = outputs.shape[1]
    multiply(features, PLAIN, weight, PLAIN, shared, len(features), width, n_features)
    for i in range(n):
        owner = candidates.owner[i]
        for j in range(width):
            outputs[i, j] = shared[owner, j]
        for k in range(tables.n_choices + tables.n_columns):
            place, value = _action_input(network, candidates, i, k)
            if value != ZERO:
                for j in range(width):
                    outputs[i, j] += value * weight[n_features + place, j]
    activate(layer, n)


@inline
def _action_input(network: QNetwork, candidates: Candidates, i: int, k: int) -> tuple[int, np.float32]:
    """The place and the value of a candidate's input for choice ``k``, or for a column after the choices."""
    actions, tables = candidates.actions, candidates.actions.tables
    if k < tables.n_choices:
        return tables.choice_first_option[k] + actions.choices[i, k], ONE if actions.active[i, k] else ZERO
    head, parameter = actions.heads[i, k - tables.n_choices], actions.parameters[i, k - tables.n_choices]
    return tables.n_options + head, ZERO if head < 0 else network.gain * parameter


@kernel
def _action_gradients(network: QNetwork, candidates: Candidates, n: int) -> None:
    layer, tables = item(network.mlp.layers, 0), candidates.actions.tables
    gradient, output_gradients = layer.weight_gradient, layer.output_gradients
    n_features = len(gradient) - tables.n_options - tables.n_heads
    for place in range(n_features, len(gradient)):
        for j in range(gradient.shape[1]):
            gradient[place, j] = ZERO
    for i in range(n):
        for k in range(tables.n_choices + tables.n_columns):
            place, value = _action_input(network, candidates, i, k)
            if value != ZERO:
                for j in range(gradient.shape[1]):
                    gradient[n_features + place, j] += value * output_gradients[i, j]


@kernel
def _keep(mlp: Mlp, rows: Indices) -> None:
    """Move the hidden activations of some rows, which are in rising order, to the front."""
    for index in range(count(mlp.layers) - 1):
        layer = item(mlp.layers, index)
        for values in (layer.outputs, layer.normalized, layer.inverse_std, layer.gates):
            for i in range(len(rows)):
                row = rows[i]
                for j in range(values.shape[1] if row != i else 0):
                    values[i, j] = values[row, j]


@kernel
def _parameter_slopes(network: QNetwork, candidates: Candidates, rows: Indices) -> None:
    layer, actions = item(network.mlp.layers, 0), candidates.actions
    weight, output_gradients, first_head = (
        layer.weight,
        layer.output_gradients,
        len(layer.weight) - actions.tables.n_heads,
    )
    for i in range(len(rows)):
        for column in range(actions.tables.n_columns):
            head, total = actions.heads[rows[i], column], ZERO
            for j in range(weight.shape[1] if head >= 0 else 0):
                total += output_gradients[i, j] * weight[first_head + head, j]
            candidates.slopes[rows[i], column] += network.gain * total
