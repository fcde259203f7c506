"""ReLU networks and their gradients in NumPy, on the memory of torch's own weights, and a lean step of Adam."""

from typing import Any

import numpy as np
import torch as th

from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.critic import HybridCritic


class Mlp:
    """
    A view of an actor, or of a stack of critics. Activations are ``(rows, width)``, or a stack of such.

    It must not outlive a change of the weights' device, or a gradient that is set to None.
    """

    def __init__(self, network: HybridActor | HybridCritic):
        weights = list(network.parameters())
        for weight in weights:
            if weight.requires_grad and weight.grad is None:
                weight.grad = th.zeros_like(weight)
        # A Linear keeps its matrix as (out, in)
        transpose = isinstance(network, HybridActor)
        self._layers = _pairs([weight.detach() for weight in weights], transpose)
        self._gradients = _pairs([weight.grad for weight in weights if weight.grad is not None], transpose)
        self._inputs: list[np.ndarray] = []
        self._zeros: np.ndarray = np.zeros(0, np.float32)

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        self._inputs = []
        for matrix, bias in self._layers:
            if self._inputs:
                if self._zeros.shape != inputs.shape:  # several times faster to compare with than a scalar
                    self._zeros = np.zeros(inputs.shape, np.float32)
                np.maximum(inputs, self._zeros, out=inputs)
            self._inputs.append(inputs)
            inputs = inputs @ matrix
            inputs += bias
        return inputs

    def weight_gradients(self, gradient: np.ndarray) -> None:
        """Fill the weights' ``grad``, given the gradient of the last ``forward``'s output."""
        ones = np.ones((1, gradient.shape[-2]), np.float32)
        for layer in reversed(range(len(self._layers))):
            for_matrix, for_bias = self._gradients[layer]
            np.matmul(self._inputs[layer].swapaxes(-1, -2), gradient, out=for_matrix)
            np.matmul(ones, gradient, out=for_bias)
            if layer:
                gradient = self._back(layer, gradient)

    def input_gradient(self, gradient: np.ndarray, first_input: int) -> np.ndarray:
        """The gradient of the last ``forward``'s inputs from ``first_input`` on, given that of its output."""
        for layer in range(len(self._layers) - 1, 0, -1):
            gradient = self._back(layer, gradient)
        return gradient @ self._layers[0][0][..., first_input:, :].swapaxes(-1, -2)

    def _back(self, layer: int, gradient: np.ndarray) -> np.ndarray:
        matrix = self._layers[layer][0].swapaxes(-1, -2)
        gradient = gradient * matrix if gradient.shape[-1] == 1 else gradient @ matrix
        gradient *= self._inputs[layer] > 0
        return gradient


def _pairs(tensors: list[th.Tensor], transpose: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    arrays = [tensor.numpy() for tensor in tensors]
    pairs = zip(arrays[::2], arrays[1::2], strict=True)
    return [(matrix.T, bias[None]) if transpose else (matrix, bias) for matrix, bias in pairs]


def adam_step(optimizer: th.optim.Optimizer) -> None:
    """Step a fused Adam with one group, without the bookkeeping that costs more than the step on small networks."""
    (group,) = optimizer.param_groups
    weights: list[Any] = group["params"]
    if not optimizer.state:  # its first step creates the state
        optimizer.step()
        return
    states = [optimizer.state[weight] for weight in weights]
    first, second, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
    th._foreach_add_(steps, 1)
    beta1, beta2 = group["betas"]
    tensors = [weight.data for weight in weights], [weight.grad for weight in weights], first, second
    plain: dict[str, Any] = {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
    th._fused_adam_(*tensors, [], steps, lr=group["lr"], beta1=beta1, beta2=beta2, eps=group["eps"], **plain)
