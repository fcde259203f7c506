"""The actor of HybridSAC, HybridTD3, HybridDDPG and PDQN, and the two ways it keeps parameters in range."""

import math
from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn
from torch.nn import functional as F

from sb3_hybrid.distributions.followers import CONTEXT_SIZE, FollowerNet
from sb3_hybrid.distributions.hybrid import LOG_SQRT_2PI
from sb3_hybrid.policies.entity_parts import make_actor
from sb3_hybrid.policies.wiring import Wiring

LOG_STD_RANGE = (-10.0, 2.0)


class HybridActor(nn.Module):
    """
    An MLP with several groups of outputs, such as a logit an option and a mean a head.

    :param features_extractor: Turns observations into features.
    :param starts: For each group, the values near which its outputs start.
    :param net_arch: The widths of the hidden layers.
    :param activation_fn: Their activation.
    :param followers: For a layout with ``drawn_after``. Its context is then a last group of outputs.
    :param wiring: For a layout with entities, which get an entity network in place of the MLP.
    :param layer_norm: Whether the MLP has a layer norm before each activation.
    """

    optimizer: th.optim.Optimizer

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        starts: list[th.Tensor],
        net_arch: list[int],
        activation_fn: type[nn.Module],
        followers: FollowerNet | None = None,
        wiring: Wiring | None = None,
        layer_norm: bool = False,
    ):
        super().__init__()
        self.features_extractor = features_extractor
        self.layers: Any
        self.followers: Any
        if wiring is not None:
            self.layers, self.followers = make_actor(wiring, starts, net_arch, activation_fn)
            self._sizes = [*map(len, starts), *([] if self.followers is None else [self.followers.n_outputs])]
            return
        starts = starts if followers is None else [*starts, th.zeros(CONTEXT_SIZE)]
        self._sizes = [len(start) for start in starts]
        sizes = features_extractor.features_dim, sum(self._sizes)
        *hidden, output = create_mlp(
            *sizes, net_arch, activation_fn, post_linear_modules=[nn.LayerNorm] if layer_norm else []
        )
        assert isinstance(output, nn.Linear)
        output.weight.data *= 0.1
        output.bias.data = th.cat(starts)
        self.layers = nn.Sequential(*hidden, output)
        self.followers = followers

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, ...]:
        return self.layers(features).split(self._sizes, 1)


def squashed_gaussian(mean: th.Tensor, log_std: th.Tensor, noise: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """Return tanh(mean + std · noise) and its log-density, element by element, for standard normal ``noise``."""
    # The gradient passes through the limits: a log_std that drifted beyond one could otherwise never return
    log_std = log_std + (log_std.clamp(*LOG_STD_RANGE) - log_std).detach()
    unbounded = mean.addcmul(log_std.exp(), noise)
    # -log(1 - tanh²u) = 2·(softplus(2u) - u - log 2), which stays finite where tanh rounds to 1
    constant = -0.5 * noise.square() - (LOG_SQRT_2PI + math.log(4))
    return unbounded.tanh(), (constant - log_std).add(F.softplus(2 * unbounded) - unbounded, alpha=2)


class _InvertingClamp(th.autograd.Function):
    @staticmethod
    def forward(context: Any, values: th.Tensor) -> th.Tensor:
        context.save_for_backward(values)
        return values.clamp(-1, 1)

    @staticmethod
    def backward(context: Any, gradient: th.Tensor) -> th.Tensor:
        return gradient.addcmul(gradient.abs(), context.saved_tensors[0]) / 2


def inverting_clamp(values: th.Tensor) -> th.Tensor:
    """
    Clamp to [-1, 1], scaling each gradient by the share of the range that is left in the direction it pushes.

    Past a bound the push turns back. So a deterministic parameter can reach a bound and still leave it, which behind
    a tanh it cannot. Hausknecht and Stone's "inverting gradients", https://arxiv.org/abs/1511.04143
    """
    return _InvertingClamp.apply(values) if values.requires_grad else values.clamp(-1, 1)
