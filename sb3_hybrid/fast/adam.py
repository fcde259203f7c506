"""Adam, continued in place on a torch optimiser's own state."""

import math

import numpy as np
import torch as th

from sb3_hybrid.fast.compiler import kernel
from sb3_hybrid.fast.maths import ZERO
from sb3_hybrid.fast.network import Gradients, memory
from sb3_hybrid.fast.structs import DoubleMatrix, Struct, Vector, count, item

# The moments of an unused weight would decay into subnormal numbers, on which processors are very slow
SMALLEST_FIRST, SMALLEST_SECOND = np.float32(1e-30), np.float32(1e-36)


class _Weight(Struct):
    values: Vector
    gradient: Vector
    first_moment: Vector
    second_moment: Vector
    steps: Vector
    group: int


class Adam(Struct):
    """Continues a ``torch.optim.Adam``, for gradients that kernels have written into ``gradients``."""

    weights: list[_Weight]
    settings: DoubleMatrix  # for each group: the rate, the two betas and epsilon

    def __init__(self, optimizer: th.optim.Optimizer, gradients: Gradients):
        self._groups = optimizer.param_groups
        weights = []
        for number, group in enumerate(self._groups):
            for weight in group["params"]:
                state = optimizer.state[weight]
                if not state:
                    state["step"] = th.zeros((), dtype=th.float32, device="cpu")
                    state["exp_avg"], state["exp_avg_sq"] = th.zeros_like(weight), th.zeros_like(weight)
                tensors = {"values": weight, "first_moment": state["exp_avg"], "second_moment": state["exp_avg_sq"]}
                arrays = {name: memory(each).ravel() for name, each in (tensors | {"steps": state["step"]}).items()}
                weights.append(_Weight(gradient=gradients[weight].ravel(), group=number, **arrays))
        super().__init__(weights=weights, settings=np.zeros((len(self._groups), 4)))

    def read_settings(self) -> None:
        """Take up the optimiser's current rates."""
        self.settings[:] = [(group["lr"], *group["betas"], group["eps"]) for group in self._groups]


@kernel
def step(adam: Adam, max_grad_norm: float) -> bool:
    """Clip the gradient's norm as torch does, and take one step. If the gradient is not finite, return False."""
    squares = np.float64(0)
    for index in range(count(adam.weights)):
        gradient, total = item(adam.weights, index).gradient, ZERO
        for i in range(len(gradient)):
            total += gradient[i] * gradient[i]
        squares += total
    if not squares < math.inf:
        return False
    shrink = np.float32(min(1.0, max_grad_norm / (math.sqrt(squares) + 1e-6)))

    for index in range(count(adam.weights)):
        weight = item(adam.weights, index)
        values, gradient, first, second = weight.values, weight.gradient, weight.first_moment, weight.second_moment
        settings, group = adam.settings, weight.group
        rate, beta1, beta2, eps = settings[group, 0], settings[group, 1], settings[group, 2], settings[group, 3]
        weight.steps[0] += 1
        correction = math.sqrt(1 - beta2 ** weight.steps[0])
        size, floor = np.float32(rate * correction / (1 - beta1 ** weight.steps[0])), np.float32(eps * correction)
        share1, share2 = np.float32(1 - beta1), np.float32(1 - beta2)
        for i in range(len(values)):
            slope = gradient[i] * shrink
            mean, square = first[i] + share1 * (slope - first[i]), second[i] + share2 * (slope * slope - second[i])
            first[i] = ZERO if abs(mean) < SMALLEST_FIRST else mean
            second[i] = ZERO if square < SMALLEST_SECOND else square
            values[i] -= size * mean / (math.sqrt(square) + floor)
    return True
