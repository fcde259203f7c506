"""Layers and MLPs on the memory of torch's own weights. Activations are ``(rows, width)``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.maths import ONE, ZERO, exp, tanh
from sb3_hybrid.fast.products import FLIPPED, PLAIN, dot_rows, product, transpose
from sb3_hybrid.fast.simd import LANES, add_to, full, if_greater, load, store, sum_of
from sb3_hybrid.fast.structs import Matrix, Struct, count, item

LINEAR, TANH, RELU, SILU = range(4)
ACTIVATIONS = {nn.Tanh: TANH, nn.ReLU: RELU, nn.SiLU: SILU}
NORM_EPSILON = np.float32(1e-5)  # torch's default
# Up to this many rows or outputs, most of a tile of ``product`` would be idle
FEW = 3
BY_INPUT, BY_OUTPUT = np.int64(0), np.int64(1)

#: Fills a network's ``output_gradients[start:stop]`` from its ``outputs``.
LossGradient = Callable[[int, int], None]


class Gradients(dict[th.Tensor, np.ndarray]):
    """An array for each weight's gradient, made on first use."""

    def __missing__(self, weight: th.Tensor) -> np.ndarray:
        self[weight] = gradient = zeros(*weight.shape)
        return gradient


def zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, as torch's do. Products of such arrays are faster."""
    return th.zeros(shape, dtype=th.float32, device="cpu").numpy()


def memory(tensor: th.Tensor) -> np.ndarray:
    """An array on a tensor's own memory, which it keeps alive."""
    return tensor.detach().numpy()


class Array(Struct):
    """A weight, or activations with ``count`` rows for each observation. ``gradients`` is empty if none is needed."""

    count: int
    values: Matrix
    gradients: Matrix


class Layer(Struct):
    """``activation(norm(inputs @ weight + bias))``, in the first ``width`` columns of ``outputs``."""

    inputs: Array
    outputs: Array
    n_inputs: int
    width: int
    weight: Array
    by_output: bool  # the weight is (outputs, inputs), as in nn.Linear
    transposed: Array  # room for it the other way round
    bias: Array  # this and the layer norm's two may be empty
    scale: Array
    shift: Array
    adds: bool  # to its inputs' gradients, which it otherwise sets
    activation: int
    normalized: Matrix  # empty without a layer norm
    moments: Matrix  # each row's mean, and the inverse of its standard deviation
    gates: Matrix  # the sigmoids of a SiLU

    def set_activation(self, module: nn.Module, normalizes: bool) -> None:
        n_rows, self.activation = len(self.outputs.values), ACTIVATIONS[type(module)]
        self.gates = zeros(n_rows, self.width * (self.activation == SILU))
        self.normalized, self.moments = zeros(n_rows, self.width * normalizes), zeros(n_rows, 2 * normalizes)


class Network(Struct):
    """
    Maps the rows of ``features`` to those of ``outputs``.

    :param gradients: Where the weights' gradients go, if it is to be trained.
    """

    features: Matrix
    outputs: Matrix
    output_gradients: Matrix
    weights: list[Array]

    def __init__(self, features: np.ndarray, gradients: Gradients | None):
        self.features, self._gradients = features, gradients
        #: The number of observations that the layers have room for.
        self.chunk = len(features)
        self._weights: list[Array] = []
        #: The multiplications for one observation.
        self.work = 0

    def run(self, n: int) -> None:
        """Fill ``outputs[:n]``."""
        raise NotImplementedError

    def backward(self, n: int, for_weights: bool = True) -> None:
        """Backpropagate ``output_gradients[:n]``, after :meth:`run`."""
        raise NotImplementedError

    def differentiate(self, n: int, loss_gradient: LossGradient, for_weights: bool = True) -> None:
        """Do both, for a loss that is a sum over the rows."""
        self.run(n)
        loss_gradient(0, n)
        self.backward(n, for_weights)

    def _array(self, n_rows: int, width: int, has_gradients: bool = True) -> Array:
        size, has_gradients = self.chunk * n_rows, has_gradients and self._gradients is not None
        return Array(count=n_rows, values=zeros(size, width), gradients=zeros(size * has_gradients, width))

    def _weight(self, weight: th.Tensor | None, index: Any = ...) -> Array:
        """:param index: Which one to take of a stack of several networks' weights."""
        array = Array(values=zeros(0, 0), gradients=zeros(0, 0))
        if weight is not None:
            array.values = np.atleast_2d(memory(weight)[index])
        if weight is not None and self._gradients is not None:
            array.gradients = np.atleast_2d(self._gradients[weight][index])
            self._weights.append(array)
        return array

    def _layer(self, inputs: Array, outputs: Array | None, by_output: bool, index: Any = ..., **weights: Any) -> Layer:
        layer = Layer(inputs=inputs, by_output=by_output, activation=LINEAR)
        for name in "weight", "bias", "scale", "shift":
            setattr(layer, name, self._weight(weights.get(name), index))
        weight = layer.weight.values
        layer.width, layer.n_inputs = weight.shape if by_output else weight.T.shape
        layer.outputs = outputs or self._array(inputs.count, layer.width)
        layer.transposed = Array(values=zeros(*weight.T.shape))
        self.work += inputs.count * weight.size
        return layer


class Mlp(Network):
    """
    :param layers: Each one's ``weight`` and ``bias``, any layer norm's ``scale`` and ``shift``, and any ``activation``.
    :param index: Which one to take, if the weights are stacks of several networks' own, each ``(inputs, outputs)``.
    """

    layers: list[Layer]

    def __init__(self, layers: Sequence[Any], features: np.ndarray, gradients: Gradients | None, index: Any = ...):
        super().__init__(features, gradients)
        built, inputs = [], Array(count=1, values=features)
        for parts in layers:
            built.append(layer := self._layer(inputs, None, index is ..., index, **parts))
            if "activation" in parts:
                layer.set_activation(parts["activation"], "scale" in parts)
            inputs = layer.outputs
        self.layers, self.weights = built, self._weights
        self.outputs, self.output_gradients = inputs.values, inputs.gradients

    @classmethod
    def of(cls, modules: Sequence[Any], features: np.ndarray, gradients: Gradients | None = None) -> "Mlp":
        """From ``nn.Linear`` modules, each but the last followed by an activation, and perhaps first a layer norm."""
        layers: list[dict[str, Any]] = []
        for module in modules:
            if isinstance(module, nn.Linear):
                layers.append({"weight": module.weight, "bias": module.bias})
            elif isinstance(module, nn.LayerNorm):
                layers[-1] |= {"scale": module.weight, "shift": module.bias}
            else:
                layers[-1]["activation"] = module
        return cls(layers, features, gradients)

    def run(self, n: int) -> None:
        forward(self, n, 0)

    def backward(self, n: int, for_weights: bool = True) -> None:
        backward(self, n, for_weights)


@kernel
def forward(mlp: Mlp, n: int, first: int) -> None:
    """Fill ``mlp.outputs[:n]``, from the inputs of layer number ``first``."""
    for index in range(first, count(mlp.layers)):
        linear(item(mlp.layers, index), n)
        activate(item(mlp.layers, index), n)


@kernel
def backward(mlp: Mlp, n: int, for_weights: bool) -> None:
    if for_weights:
        clear_gradients(mlp.weights, n)
    for index in range(count(mlp.layers) - 1, -1, -1):
        activate_backward(item(mlp.layers, index), n)
        linear_backward(item(mlp.layers, index), n, for_weights)


@routine
def clear_gradients(arrays: Any, n: int) -> None:
    """Zero the gradients for ``n`` observations, or all of a weight's."""
    for index in range(count(arrays)):
        array = item(arrays, index)
        for row in range(n * array.count if array.count else len(array.gradients)):
            for j in range(0, array.gradients.shape[1], LANES):
                store(array.gradients, row, j, array.gradients.shape[1], full(ZERO))


@routine
def _weight_by(layer: Layer, by_output: Any) -> Array:
    if layer.by_output == by_output:
        return layer.weight
    transpose(layer.weight.values, layer.transposed.values)
    return layer.transposed


@routine
def linear(layer: Layer, n: int) -> None:
    """Fill the outputs for ``n`` observations with the product and the bias."""
    inputs, outputs, bias, n_rows = layer.inputs.values, layer.outputs.values, layer.bias.values, n * layer.inputs.count
    if layer.width <= FEW or (n_rows <= FEW and layer.by_output):
        dot_rows(inputs, _weight_by(layer, BY_OUTPUT).values, bias, outputs, n_rows)
    else:
        weight = _weight_by(layer, BY_INPUT).values
        product(inputs, PLAIN, weight, bias, outputs, n_rows, layer.width, layer.n_inputs)


@routine
def linear_backward(layer: Layer, n: int, for_weights: bool) -> None:
    inputs, gradients = layer.inputs, layer.outputs.gradients
    n_rows, width, n_inputs = n * inputs.count, layer.width, layer.n_inputs
    if len(inputs.gradients):
        weight, start = _weight_by(layer, BY_OUTPUT).values, inputs.gradients[: n_rows * layer.adds]
        product(gradients, PLAIN, weight, start, inputs.gradients, n_rows, n_inputs, width)
    if for_weights:
        _add_weight_gradient(layer, n_rows)
    for j in range(0, width * len(layer.bias.values) * for_weights, LANES):
        by_bias = full(ZERO)
        for row in range(n_rows):
            by_bias = by_bias + load(gradients, row, j, width)
        add_to(layer.bias.gradients, 0, j, width, by_bias)


@routine
def _add_weight_gradient(layer: Layer, n_rows: int) -> None:
    sides = (layer.outputs.gradients, layer.width), (layer.inputs.values, layer.n_inputs)
    (left, m), (right, n) = sides if layer.by_output else (sides[1], sides[0])
    total, transposed = layer.weight.gradients, layer.transposed.values
    if n > LANES or n >= m:
        product(left, FLIPPED, right, total, total, m, n, n_rows)
    else:  # so few columns would leave most lanes idle
        transpose(total, transposed)
        product(right, FLIPPED, left, transposed, transposed, n, m, n_rows)
        transpose(transposed, total)


@routine
def activate(layer: Layer, n: int) -> None:
    """Apply any layer norm and the activation to the outputs for ``n`` observations, in place."""
    outputs, width, n_rows = layer.outputs.values, layer.width, n * layer.outputs.count
    if layer.normalized.shape[1]:
        _normalize(layer, n_rows)
    for row in range(n_rows if layer.activation != LINEAR else 0):
        for j in range(0, width, LANES):
            x = load(outputs, row, j, width)
            if layer.activation == RELU:
                x = if_greater(ZERO, x, ZERO, x)
            elif layer.activation == TANH:
                x = tanh(x)
            else:
                gate = ONE / (ONE + exp(ZERO - x))
                store(layer.gates, row, j, width, gate)
                x = x * gate
            store(outputs, row, j, width, x)


@routine
def activate_backward(layer: Layer, n: int) -> None:
    """Turn the gradients by the outputs into those by the linear part's result, in place."""
    outputs, gradients, width = layer.outputs.values, layer.outputs.gradients, layer.width
    for row in range(n * layer.outputs.count if layer.activation != LINEAR else 0):
        for j in range(0, width, LANES):
            y, gradient = load(outputs, row, j, width), load(gradients, row, j, width)
            if layer.activation == RELU:
                gradient = if_greater(y, ZERO, gradient, ZERO)
            elif layer.activation == TANH:
                gradient = gradient * (ONE - y * y)
            else:
                gate = load(layer.gates, row, j, width)
                gradient = gradient * (gate + y * (ONE - gate))
            store(gradients, row, j, width, gradient)
    if layer.normalized.shape[1]:
        _normalize_backward(layer, n * layer.outputs.count)


@routine
def _normalize(layer: Layer, n_rows: int) -> None:
    outputs, normalized, width = layer.outputs.values, layer.normalized, layer.width
    for row in range(n_rows):
        total, squares = full(ZERO), full(ZERO)
        for j in range(0, width, LANES):
            x = load(outputs, row, j, width)
            total, squares = total + x, squares + x * x
        layer.moments[row, 0] = mean = sum_of(total) / np.float32(width)
        variance = max(sum_of(squares) / np.float32(width) - mean * mean, ZERO)
        layer.moments[row, 1] = ONE / np.sqrt(variance + NORM_EPSILON)
    for j in range(0, width, LANES):
        scale, shift = full(ONE), full(ZERO)
        if len(layer.scale.values):
            scale, shift = load(layer.scale.values, 0, j, width), load(layer.shift.values, 0, j, width)
        for row in range(n_rows):
            x = (load(outputs, row, j, width) - layer.moments[row, 0]) * layer.moments[row, 1]
            store(normalized, row, j, width, x)
            store(outputs, row, j, width, x * scale + shift)


@routine
def _normalize_backward(layer: Layer, n_rows: int) -> None:
    gradients, normalized, width = layer.outputs.gradients, layer.normalized, layer.width
    for j in range(0, width * len(layer.scale.values), LANES):
        scale, by_scale, by_shift = load(layer.scale.values, 0, j, width), full(ZERO), full(ZERO)
        for row in range(n_rows):
            gradient = load(gradients, row, j, width)
            by_scale, by_shift = by_scale + gradient * load(normalized, row, j, width), by_shift + gradient
            store(gradients, row, j, width, gradient * scale)
        add_to(layer.scale.gradients, 0, j, width, by_scale)
        add_to(layer.shift.gradients, 0, j, width, by_shift)
    for row in range(n_rows):
        total, products = full(ZERO), full(ZERO)
        for j in range(0, width, LANES):
            gradient = load(gradients, row, j, width)
            total, products = total + gradient, products + gradient * load(normalized, row, j, width)
        mean, along = sum_of(total) / np.float32(width), sum_of(products) / np.float32(width)
        for j in range(0, width, LANES):
            gradient = load(gradients, row, j, width) - mean - along * load(normalized, row, j, width)
            store(gradients, row, j, width, gradient * layer.moments[row, 1])
