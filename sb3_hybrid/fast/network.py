"""MLPs on the memory of torch's own weights. Activations are ``(rows, width)``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.maths import FLIPPED, ONE, PLAIN, ZERO, exp, multiply, tanh
from sb3_hybrid.fast.simd import product
from sb3_hybrid.fast.structs import Matrix, Struct, Vector, count, item

LINEAR, TANH, RELU, SILU = range(4)
ACTIVATIONS = {nn.Tanh: TANH, nn.ReLU: RELU, nn.SiLU: SILU}
NORM_EPSILON = np.float32(1e-5)  # torch's default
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
    """``activation(norm(inputs @ weight + bias))``. ``output_gradients`` is the loss's gradient by the outputs."""

    weight: Matrix
    bias: Vector
    by_output: bool  # the weight is (outputs, inputs), as in nn.Linear
    activation: int
    weight_gradient: Matrix
    bias_gradient: Vector
    scale: Vector  # of the layer norm, and empty without one
    shift: Vector
    scale_gradient: Vector
    shift_gradient: Vector
    outputs: Matrix
    output_gradients: Matrix
    normalized: Matrix
    inverse_std: Matrix
    gates: Matrix  # the sigmoids of a SiLU

    def bind(self, gradients: Gradients | None, index: int | None = None, **weights: th.Tensor) -> None:
        """Use these weights, by field. With ``index``, each is a stack of several networks' own."""
        for name, weight in weights.items():
            arrays = {name: memory(weight)} | ({} if gradients is None else {f"{name}_gradient": gradients[weight]})
            for field, array in arrays.items():
                array = array if index is None else array[index]
                setattr(self, field, array if name == "weight" else array.ravel())


class Mlp(Struct):
    """
    Layers, with room for the activations of ``capacity`` rows.

    :param trains: Whether to make room for the way back too.
    """

    layers: list[Layer]
    outputs: Matrix
    output_gradients: Matrix

    def __init__(self, layers: list[Layer], capacity: int, trains: bool):
        for layer in layers:
            width, has_norm = len(layer.bias), hasattr(layer, "scale")
            layer.outputs, layer.output_gradients = zeros(capacity, width), zeros(capacity * trains, width)
            layer.normalized, layer.inverse_std = zeros(capacity, width * has_norm), zeros(capacity, int(has_norm))
            layer.gates = zeros(capacity, width * (layer.activation == SILU))
        #: The multiplications for one observation.
        self.work = sum(layer.weight.size for layer in layers)
        super().__init__(layers=layers, outputs=layers[-1].outputs, output_gradients=layers[-1].output_gradients)

    @classmethod
    def of(cls, modules: Sequence[Any], capacity: int, gradients: Gradients | None = None) -> "Mlp":
        """From ``nn.Linear`` modules, each but the last followed by an activation, and perhaps first a layer norm."""
        layers: list[Layer] = []
        for module in modules:
            if isinstance(module, nn.Linear):
                layers.append(Layer(by_output=True, activation=LINEAR))
                layers[-1].bind(gradients, weight=module.weight, bias=module.bias)
            elif isinstance(module, nn.LayerNorm):
                layers[-1].bind(gradients, scale=module.weight, shift=module.bias)
            else:
                layers[-1].activation = ACTIVATIONS[type(module)]
        return cls(layers, capacity, trains=gradients is not None)

    def run(self, features: np.ndarray, n: int) -> None:
        """Fill ``outputs[:n]``."""
        forward(self, features, n, 0)

    def backward(self, features: np.ndarray, n: int) -> None:
        """Fill the weights' gradients, from ``output_gradients[:n]``."""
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
        elif layer.by_output:
            multiply(inputs, PLAIN, weight, FLIPPED, outputs, n, n_out, n_in)
        else:
            product(inputs, PLAIN, weight, outputs, n, n_out, n_in, False)
        activate(layer, n)
        inputs = outputs


@routine
def activate(layer: Layer, n: int) -> None:
    """Add the bias to ``layer.outputs[:n]``, and apply any layer norm and the activation."""
    outputs, bias, values = layer.outputs, layer.bias, layer.outputs.ravel()
    for i in range(n):
        for j in range(len(bias)):
            outputs[i, j] += bias[j]
    if len(layer.scale):
        _normalize(layer, n)
    if layer.activation == RELU:
        for i in range(n * len(bias)):
            values[i] = ZERO if values[i] < ZERO else values[i]
    elif layer.activation == TANH:
        for i in range(n * len(bias)):
            values[i] = tanh(values[i])
    elif layer.activation == SILU:
        gates = layer.gates.ravel()
        for i in range(n * len(bias)):
            gates[i] = gate = ONE / (ONE + exp(-values[i]))
            values[i] *= gate


@routine
def _normalize(layer: Layer, n: int) -> None:
    outputs, normalized, width = layer.outputs, layer.normalized, len(layer.bias)
    for i in range(n):
        mean, variance = ZERO, ZERO
        for j in range(width):
            mean += outputs[i, j]
        mean /= np.float32(width)
        for j in range(width):
            variance += (outputs[i, j] - mean) * (outputs[i, j] - mean)
        layer.inverse_std[i, 0] = inverse_std = ONE / np.sqrt(variance / np.float32(width) + NORM_EPSILON)
        for j in range(width):
            normalized[i, j] = value = (outputs[i, j] - mean) * inverse_std
            outputs[i, j] = value * layer.scale[j] + layer.shift[j]


@kernel
def backward(mlp: Mlp, inputs: Matrix, n: int, for_weights: bool) -> None:
    """
    Carry ``mlp.output_gradients[:n]`` back to the first layer's, which are then by its product's result.

    :param inputs: What the first layer multiplied. It may be the first few of that layer's inputs.
    :param for_weights: Whether to fill the weights' gradients.
    """
    for index in range(count(mlp.layers) - 1, -1, -1):
        layer = item(mlp.layers, index)
        output_gradients, n_out = layer.output_gradients, len(layer.bias)
        if len(layer.scale):
            _backward_through_norm(layer, n, for_weights)
        if index > 0:
            _backward_to_inputs(layer, item(mlp.layers, index - 1), n)
        if for_weights:
            below = item(mlp.layers, index - 1).outputs if index > 0 else inputs
            if layer.by_output:
                multiply(output_gradients, FLIPPED, below, PLAIN, layer.weight_gradient, n_out, below.shape[1], n)
            else:
                product(below, FLIPPED, output_gradients, layer.weight_gradient, below.shape[1], n_out, n, False)
            total = layer.bias_gradient
            for j in range(n_out):
                total[j] = ZERO
            for i in range(n):
                for j in range(n_out):
                    total[j] += output_gradients[i, j]


@routine
def _backward_to_inputs(layer: Layer, below: Layer, n: int) -> None:
    n_out, n_in = len(layer.bias), len(below.bias)
    if n_out == 1:
        weight = layer.weight.ravel()
        for i in range(n):
            gradient = layer.output_gradients[i, 0]
            for j in range(n_in):
                below.output_gradients[i, j] = gradient * weight[j]
    else:
        multiply(
            layer.output_gradients, PLAIN, layer.weight, 1 - layer.by_output, below.output_gradients, n, n_in, n_out
        )
    output_gradients, outputs = below.output_gradients.ravel(), below.outputs.ravel()
    if below.activation == TANH:
        for i in range(n * n_in):
            output_gradients[i] *= ONE - outputs[i] * outputs[i]
    elif below.activation == SILU:
        gates = below.gates.ravel()
        for i in range(n * n_in):
            output_gradients[i] *= gates[i] + outputs[i] * (ONE - gates[i])
    else:
        for i in range(n * n_in):
            output_gradients[i] *= ONE if outputs[i] > ZERO else ZERO


@routine
def _backward_through_norm(layer: Layer, n: int, for_weights: bool) -> None:
    output_gradients, normalized, width = layer.output_gradients, layer.normalized, len(layer.bias)
    if for_weights:
        for j in range(width):
            layer.scale_gradient[j], layer.shift_gradient[j] = ZERO, ZERO
    for i in range(n):
        for j in range(width if for_weights else 0):
            layer.scale_gradient[j] += output_gradients[i, j] * normalized[i, j]
            layer.shift_gradient[j] += output_gradients[i, j]
        mean, along = ZERO, ZERO
        for j in range(width):
            output_gradients[i, j] = gradient = output_gradients[i, j] * layer.scale[j]
            mean += gradient
            along += gradient * normalized[i, j]
        mean, along, inverse_std = mean / np.float32(width), along / np.float32(width), layer.inverse_std[i, 0]
        for j in range(width):
            output_gradients[i, j] = (output_gradients[i, j] - mean - along * normalized[i, j]) * inverse_std
