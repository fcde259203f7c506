"""
The policy's two MLPs and its Adam, in NumPy, on one flat vector.

Activations are ``(features, batch)``, so that a sum over a few options runs along long rows. Their last row is all
ones and each weight matrix ends with its bias, so one matrix product is a whole layer, forward or backward.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_hybrid.policies.on_policy import HybridPolicy


def constant(value: float) -> np.ndarray:
    """A number as an array, which NumPy need not convert on each use."""
    return np.array(value, np.float32)


ZERO, ONE, TWO = constant(0), constant(1), constant(2)
# With AVX2 and no more, NumPy's tanh takes twice as long as its exp
SLOW_TANH = th.backends.cpu.get_cpu_capability() == "AVX2"


def _tanh(x: np.ndarray) -> None:
    if SLOW_TANH and x.size >= 8192:
        with np.errstate(over="ignore"):
            np.subtract(ONE, np.divide(TWO, np.add(np.exp(np.add(x, x, x), x), ONE, x), x), x)
    else:
        np.tanh(x, x)


class Activation(NamedTuple):
    apply: Callable[[np.ndarray], Any]  # in place
    slope: Callable[[np.ndarray], np.ndarray]  # from the output, which it may overwrite


ACTIVATIONS: dict[type, Activation] = {
    nn.Tanh: Activation(_tanh, lambda y: np.subtract(ONE, np.square(y, y), y)),
    nn.ReLU: Activation(lambda x: np.maximum(x, ZERO, out=x), lambda y: y > ZERO),
}


def _layers(policy: HybridPolicy) -> tuple[list[Any], list[Any]]:
    mlps = policy.mlp_extractor
    return [*mlps.policy_net, policy.action_net], [*mlps.value_net, policy.value_net]


def trained_weights(policy: HybridPolicy) -> list[nn.Parameter]:
    linears = [layer for layers in _layers(policy) for layer in layers[::2]]
    return [weight for layer in linears for weight in (layer.weight, layer.bias)] + [policy.log_std]


class Mlp:
    """One network, on views of the flat weights and gradients."""

    def __init__(self, weights: list[np.ndarray], gradients: list[np.ndarray], activations: list[Activation]):
        self.weights, self.gradients, self.activations = weights, gradients, activations
        self._batch_size = 0

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """``(features + 1, batch)`` to ``(outputs, batch)``."""
        if inputs.shape[1] != self._batch_size:
            self._batch_size = inputs.shape[1]
            padded = [np.ones((len(weight) + 1, self._batch_size), np.float32) for weight in self.weights[:-1]]
            self._hidden = [(w, a, x, x[:-1]) for w, a, x in zip(self.weights, self.activations, padded, strict=False)]
        self._inputs = inputs
        for weight, activation, padded_output, output in self._hidden:
            activation.apply(weight.dot(inputs, output))
            inputs = padded_output
        return self.weights[-1].dot(inputs)

    def backward(self, gradient: np.ndarray) -> None:
        """Fill ``gradients``, given the gradient of the last ``forward``'s output. It uses the activations up."""
        for layer in range(len(self._hidden), 0, -1):
            _, activation, padded_output, output = self._hidden[layer - 1]
            gradient.dot(padded_output.T, self.gradients[layer])
            gradient = self.weights[layer].T.dot(gradient)[:-1]
            gradient *= activation.slope(output)
        gradient.dot(self._inputs.T, self.gradients[0])


class FlatPolicy:
    """A copy of a policy's weights, with its actor and critic."""

    def __init__(self, policy: HybridPolicy):
        self.policy = policy
        networks = _layers(policy)
        self._shapes = [(len(layer.weight), layer.weight.shape[1] + 1) for net in networks for layer in net[::2]]
        self.weights = np.empty(sum(map(math.prod, self._shapes)) + len(policy.log_std), np.float32)
        self.gradient = np.empty_like(self.weights)
        for weight, view in self.views(self.weights):
            view[...] = weight.detach().numpy()

        *matrices, self.log_std = self._split(self.weights)
        *gradients, self.log_std_gradient = self._split(self.gradient)
        n = len(networks[0][::2])
        actor, critic = ([ACTIVATIONS[type(layer)] for layer in net[1::2]] for net in networks)
        self.actor = Mlp(matrices[:n], gradients[:n], actor)
        self.critic = Mlp(matrices[n:], gradients[n:], critic)

        space = policy.observation_space
        self._keys = list(space.spaces) if isinstance(space, spaces.Dict) else None
        leaves = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
        self._plain = all(isinstance(x, spaces.Box | spaces.MultiBinary) and not is_image_space(x) for x in leaves)

    def views(self, flat: np.ndarray) -> list[tuple[nn.Parameter, np.ndarray]]:
        """Each torch weight, with its part of a vector that is laid out like ``weights``."""
        *matrices, log_std = self._split(flat)
        parts = [part for matrix in matrices for part in (matrix[:, :-1], matrix[:, -1])]
        return list(zip(trained_weights(self.policy), [*parts, log_std], strict=True))

    def inputs(self, observations: Any, out: np.ndarray | None = None) -> np.ndarray:
        """A batch of observations as ``(batch, features + 1)``. ``out`` is an earlier result to write over."""
        if not self._plain:  # one-hot codes and pixel scaling are left to SB3
            features = self.policy._features(obs_as_tensor(observations, self.policy.device))[0].flatten(1).numpy()
        elif self._keys is None:
            features = observations.reshape(len(observations), -1)
        else:
            features = np.concatenate([observations[key].reshape(len(observations[key]), -1) for key in self._keys], 1)
        if out is None:
            out = np.ones((len(features), features.shape[1] + 1), np.float32)
        out[:, :-1] = features
        return out

    def _split(self, flat: np.ndarray) -> list[np.ndarray]:
        views, start = [], 0
        for rows, columns in self._shapes:
            views.append(flat[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return [*views, flat[start:]]


class FlatAdam:
    """The policy's own Adam, continued on the flat vector."""

    def __init__(self, network: FlatPolicy):
        self.network, optimizer = network, network.policy.optimizer
        self.rates, self.first, self.second, self._scratch = np.zeros((4, len(network.weights)), np.float32)
        self.moments = {"exp_avg": self.first, "exp_avg_sq": self.second}
        (self.beta1, self.beta2), self.eps = optimizer.param_groups[0]["betas"], optimizer.param_groups[0]["eps"]
        self.steps = int(optimizer.state.get(network.policy.log_std, {}).get("step", 0))

        rates = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
        for weight, view in network.views(self.rates):
            view[...] = rates[weight]
        for name, moment in self.moments.items() if self.steps else ():
            for weight, view in network.views(moment):
                view[...] = optimizer.state[weight][name].numpy()

    def step(self, max_grad_norm: float) -> None:
        """Clip the gradient's norm as torch does, and take one step."""
        gradient, scratch = self.network.gradient, self._scratch
        clip = min(1.0, max_grad_norm / (math.sqrt(gradient.dot(gradient)) + 1e-6))
        self.steps += 1
        self.first *= self.beta1
        self.first += np.multiply(gradient, clip * (1 - self.beta1), scratch)
        self.second *= self.beta2
        np.square(scratch, scratch)
        scratch *= (1 - self.beta2) / (1 - self.beta1) ** 2
        self.second += scratch

        correction = math.sqrt(1 - self.beta2**self.steps)
        np.sqrt(self.second, scratch)
        scratch += self.eps * correction
        np.divide(self.first, scratch, scratch)
        scratch *= self.rates
        scratch *= correction / (1 - self.beta1**self.steps)
        self.network.weights -= scratch
        if self.steps % 32 == 0:
            # The moments of an unused weight decay into subnormal numbers, on which processors are very slow
            self.first[np.abs(self.first) < 1e-30] = 0
            self.second[self.second < 1e-36] = 0

    def write_back(self) -> None:
        """Copy the weights and the optimiser's state into torch."""
        state = self.network.policy.optimizer.state
        for weight, view in self.network.views(self.network.weights):
            weight.detach().copy_(th.from_numpy(view))
            state[weight]["step"] = th.tensor(float(self.steps))
        for name, moment in self.moments.items():
            for weight, view in self.network.views(moment):
                state[weight][name] = th.from_numpy(view.copy())
