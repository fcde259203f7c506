"""MLPs on the memory of torch's own weights. Activations are ``(rows, width)``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.maths import FLIPPED, ONE, PLAIN, ZERO, multiply, tanh
from sb3_hybrid.fast.structs import Matrix, Struct, Vector, count, item

LINEAR, TANH, RELU = range(3)
ACTIVATIONS = {nn.Tanh: TANH, nn.ReLU: RELU}
# Up to this many rows, plain loops beat the cost of calling BLAS
FEW_ROWS = 2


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


class Layer(Struct):
    """``activation(inputs @ weight + bias)``. ``deltas`` is the loss's gradient by the outputs."""

    weight: Matrix
    bias: Vector
    by_output: bool  # the weight is (outputs, inputs), as in nn.Linear
    activation: int
    weight_gradient: Matrix
    bias_gradient: Vector
    outputs: Matrix
    deltas: Matrix


class Mlp(Struct):
    """
    Layers, with room for the activations of ``capacity`` rows.

    :param trains: Whether to make room for the way back too.
    """

    layers: list[Layer]
    outputs: Matrix
    deltas: Matrix

    def __init__(self, layers: list[Layer], capacity: int, trains: bool):
        for layer in layers:
            layer.outputs = zeros(capacity, len(layer.bias))
            layer.deltas = zeros(capacity * trains, len(layer.bias))
        #: The multiplications for one observation.
        self.work = sum(layer.weight.size for layer in layers)
        super().__init__(layers=layers, outputs=layers[-1].outputs, deltas=layers[-1].deltas)

    @classmethod
    def of(cls, modules: Sequence[Any], capacity: int, gradients: Gradients | None = None) -> "Mlp":
        """The twin of ``nn.Linear`` modules with an activation between each two."""
        activations = [*(ACTIVATIONS[type(module)] for module in modules[1::2]), LINEAR]
        layers = [
            Layer(weight=memory(linear.weight), bias=memory(linear.bias), by_output=True, activation=activation)
            for linear, activation in zip(modules[::2], activations, strict=True)
        ]
        if gradients is not None:
            for layer, linear in zip(layers, modules[::2], strict=True):
                layer.weight_gradient, layer.bias_gradient = gradients[linear.weight], gradients[linear.bias]
        return cls(layers, capacity, trains=gradients is not None)

    def run(self, features: np.ndarray, n: int) -> None:
        """Fill ``outputs[:n]``."""
        forward(self, features, n, 0)

    def carry_back(self, features: np.ndarray, n: int) -> None:
        """Fill the weights' gradients, from ``deltas[:n]``."""
        backward(self, features, n, True)


@kernel
def forward(mlp: Mlp, inputs: Matrix, n: int, first: int) -> None:
    """Fill ``mlp.outputs[:n]``, from the inputs of layer number ``first``."""
    for index in range(first, count(mlp.layers)):
        layer = item(mlp.layers, index)
        weight, outputs, n_in, n_out = layer.weight, layer.outputs, inputs.shape[1], len(layer.bias)
        if n_out == 1 or (layer.by_output and n <= FEW_ROWS):
            rows = weight.reshape(n_out, n_in)
            for i in range(n):
                for j in range(n_out):
                    total = ZERO
                    for k in range(n_in):
                        total += inputs[i, k] * rows[j, k]
                    outputs[i, j] = total
        else:
            multiply(inputs, PLAIN, weight, layer.by_output, outputs, n, n_out, n_in)
        activate(layer, n)
        inputs = outputs


@routine
def activate(layer: Layer, n: int) -> None:
    """Add the bias to ``layer.outputs[:n]``, and apply the activation."""
    outputs, bias = layer.outputs, layer.bias
    for i in range(n):
        if layer.activation == RELU:
            for j in range(len(bias)):
                value = outputs[i, j] + bias[j]
                outputs[i, j] = ZERO if value < ZERO else value
        else:
            for j in range(len(bias)):
                outputs[i, j] += bias[j]
    if layer.activation == TANH:
        values = outputs.ravel()
        for i in range(n * len(bias)):
            values[i] = tanh(values[i])


@kernel
def backward(mlp: Mlp, inputs: Matrix, n: int, for_weights: bool) -> None:
    """
    Carry ``mlp.deltas[:n]`` back to the first layer's ``deltas``, which are then by its values before the activation.

    :param inputs: What the first layer multiplied. It may be the first few of that layer's inputs.
    :param for_weights: Whether to fill the weights' gradients.
    """
    for index in range(count(mlp.layers) - 1, -1, -1):
        layer = item(mlp.layers, index)
        deltas, n_out = layer.deltas, len(layer.bias)
        if index > 0:
            _carry_back(layer, item(mlp.layers, index - 1), n)
        if for_weights:
            below = item(mlp.layers, index - 1).outputs if index > 0 else inputs
            left, right = (deltas, below) if layer.by_output else (below, deltas)
            multiply(left, FLIPPED, right, PLAIN, layer.weight_gradient, left.shape[1], right.shape[1], n)
            total = layer.bias_gradient
            for j in range(n_out):
                total[j] = ZERO
            for i in range(n):
                for j in range(n_out):
                    total[j] += deltas[i, j]


@routine
def _carry_back(layer: Layer, below: Layer, n: int) -> None:
    n_out, n_in = len(layer.bias), len(below.bias)
    if n_out == 1:
        weight = layer.weight.ravel()
        for i in range(n):
            delta = layer.deltas[i, 0]
            for j in range(n_in):
                below.deltas[i, j] = delta * weight[j]
    else:
        multiply(layer.deltas, PLAIN, layer.weight, 1 - layer.by_output, below.deltas, n, n_in, n_out)
    deltas, outputs = below.deltas.ravel(), below.outputs.ravel()
    if below.activation == TANH:
        for i in range(n * n_in):
            deltas[i] *= ONE - outputs[i] * outputs[i]
    else:
        for i in range(n * n_in):
            deltas[i] *= ONE if outputs[i] > ZERO else ZERO
