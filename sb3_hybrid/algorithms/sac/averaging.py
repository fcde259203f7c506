"""The mean of a network's weights over part of a run."""

import torch as th
from torch import nn


class WeightAverage:
    """A running mean of a network's weights. Unlike torch's ``AveragedModel``, it does not copy the network."""

    def __init__(self, network: nn.Module):
        self._pairs = [(weight, weight.detach().clone()) for weight in network.parameters()]
        self._count = 0

    @th.no_grad()
    def update(self) -> None:
        """Take in the weights as they are now."""
        self._count += 1
        for weight, mean in self._pairs:
            mean.lerp_(weight, 1 / self._count)

    @th.no_grad()
    def apply(self) -> None:
        """Give the network the mean."""
        for weight, mean in self._pairs:
            weight.copy_(mean)
