"""The critic of HybridSAC, HybridTD3, HybridDDPG and PDQN."""

from itertools import pairwise

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

from sb3_hybrid.actions.layout.routing import Routing
from sb3_hybrid.policies.candidates import Candidates

# With this many action inputs for each one in use, looking rows of weights up beats multiplying by zeros
SPARSE_RATIO = 32


class HybridCritic(nn.Module):
    """
    Independent Q-networks, stacked so that a layer of all of them is one batched product.

    After the features come an input for each option, 1 if it is chosen, and one for each head, holding its parameter.
    Whatever is inactive is 0, so the value of one option never depends on the parameters of another.

    :param features_extractor: Turns observations into features, for all the networks.
    :param routing: The layout's tables.
    :param net_arch: The widths of the hidden layers.
    :param activation_fn: Their activation.
    :param n_critics: The number of networks.
    :param parameter_gain: Multiplies the parameters on their way in.
    """

    optimizer: th.optim.Optimizer

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        routing: Routing,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        n_critics: int,
        parameter_gain: float,
    ):
        super().__init__()
        self.features_extractor = features_extractor
        self.activation = activation_fn()
        self.n_critics = n_critics
        self.parameter_gain = parameter_gain
        self._n_features = features_extractor.features_dim
        self._n_options = routing.n_options
        self._n_action_inputs = routing.n_options + routing.n_heads
        n_in_use = routing.n_choices + routing.n_columns
        self.sparse = self._n_action_inputs > SPARSE_RATIO * n_in_use

        self._names = [(f"weight_{i}", f"bias_{i}") for i in range(len(net_arch) + 1)]
        widths = [self._n_features + self._n_action_inputs, *net_arch, 1]
        fan_ins = [self._n_features + n_in_use, *net_arch]
        for names, (n_in, n_out), fan_in in zip(self._names, pairwise(widths), fan_ins, strict=True):
            for name, n_rows in zip(names, (n_in, 1), strict=True):
                values = th.empty(n_critics, n_rows, n_out).uniform_(-(fan_in**-0.5), fan_in**-0.5)
                self.register_parameter(name, nn.Parameter(values))

    def layers(self) -> list[tuple[th.Tensor, th.Tensor]]:
        """Each layer's weights, ``(n_critics, inputs, outputs)``, and biases, ``(n_critics, 1, outputs)``."""
        return [(getattr(self, weight), getattr(self, bias)) for weight, bias in self._names]

    def forward(
        self, features: th.Tensor, candidates: Candidates, parameters: th.Tensor, first_only: bool = False
    ) -> th.Tensor:
        """
        Return values, ``(n_critics, batch, n_candidates)``.

        :param features: ``(batch, features_dim)``.
        :param candidates: The choices to value.
        :param parameters: Their parameters, ``(batch, n_candidates, n_columns)``.
        :param first_only: Run only the first network.
        """
        layers = self.layers()
        if first_only and self.n_critics > 1:
            layers = [(weight[:1], bias[:1]) for weight, bias in layers]
        hidden = self._first_layer(*layers[0], features, candidates, parameters)
        for weight, bias in layers[1:]:
            hidden = th.baddbmm(bias, self.activation(hidden), weight)
        return hidden.view(hidden.shape[0], -1, parameters.shape[1])

    def _first_layer(
        self, weight: th.Tensor, bias: th.Tensor, features: th.Tensor, candidates: Candidates, parameters: th.Tensor
    ) -> th.Tensor:
        shape = (*parameters.shape[:2], -1)
        index = th.cat([candidates.option, candidates.head + self._n_options], 2) + self._n_features
        parameters = parameters * (self.parameter_gain * candidates.head_active)
        values = th.cat([candidates.option_active.expand(shape), parameters], 2)
        if self.sparse:
            from_features = features @ weight[:, : self._n_features] + bias
            rows = weight.index_select(1, index.flatten()).view(weight.shape[0], *index.shape, -1)
            return (from_features[:, :, None] + (rows * values[..., None]).sum(3)).flatten(1, 2)
        inputs = F.pad(features, (0, self._n_action_inputs))[:, None].expand(shape)
        inputs = inputs.scatter_add(2, index.expand(shape), values).flatten(0, 1)
        return th.baddbmm(bias, inputs.expand(weight.shape[0], -1, -1), weight)
