"""The critic of HybridSAC, HybridTD3, HybridDDPG and PDQN."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.layout.routing import Routing
from sb3_hybrid.actions.layout.sums import EDGE, POWER
from sb3_hybrid.policies.candidates import Candidates
from sb3_hybrid.policies.entity_network import EntityNetwork
from sb3_hybrid.policies.entity_parts import wire
from sb3_hybrid.policies.wiring import Place, head_places, option_places

# With this many action inputs for each one in use, looking rows of weights up beats multiplying by zeros
SPARSE_RATIO = 32
# The future's output is multiplied by this, as it varies more than one step's reward
FUTURE_GAIN = 4.0
# The log scale sets in near minus the first. Below the second, a value of -6e6, it goes on as a straight line.
KNEE, LOWEST_OUTPUT = 4.0, -60.0
# Added to the weights of a sums_to, which may all be 0
LEAST_TOTAL = 1e-6


class ValueHeads(NamedTuple):
    """
    How a Q-network's outputs make up a value. ``xp`` is torch or NumPy.

    :param split: There are two outputs, for this step's reward and for the future.
    :param log_scale: A negative output goes through sinh. Targets do not, so the fit is still to their mean.
    """

    split: bool = False
    log_scale: bool = False

    @property
    def gains(self) -> list[float]:
        return [1.0, FUTURE_GAIN] if self.split else [1.0]

    @property
    def knee(self) -> float:
        """The size of the value at which the log scale sets in."""
        return KNEE * self.gains[-1]

    def terms(self, xp: Any, outputs: Any) -> tuple[Any, Any]:
        """The terms of the value, on the last axis, and how much the log scale stretches each."""
        gains = xp.asarray(self.gains, dtype=outputs.dtype) if xp is np else outputs.new_tensor(self.gains)
        if not self.log_scale:
            return outputs * gains, xp.ones_like(outputs)
        bent = outputs.clip(LOWEST_OUTPUT, 0)
        stretch = xp.cosh(bent / KNEE)
        return (KNEE * xp.sinh(bent / KNEE) + stretch * (outputs - bent)) * gains, stretch

    def compress(self, xp: Any, values: Any) -> Any:
        """Values on the outputs' scale, in the same order. An actor then learns as much from good states as bad."""
        if not self.log_scale:
            return values
        costs = values.clip(None, 0)
        return values - costs + self.knee * xp.arcsinh(costs / self.knee)


class Critic(nn.Module):
    """
    Independent Q-networks.

    :param features_extractor: Turns observations into features, for all the networks.
    :param parameter_gain: Multiplies the parameters on their way in.
    """

    optimizer: th.optim.Optimizer

    def __init__(
        self, features_extractor: BaseFeaturesExtractor, n_critics: int, parameter_gain: float, heads: ValueHeads
    ):
        super().__init__()
        self.features_extractor, self.n_critics = features_extractor, n_critics
        self.parameter_gain, self.heads = parameter_gain, heads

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
        return self.heads.terms(th, self.outputs(features, candidates, parameters, first_only))[0].sum(3)

    def outputs(
        self, features: th.Tensor, candidates: Candidates, parameters: th.Tensor, first_only: bool = False
    ) -> th.Tensor:
        """What the values are made of, with an axis more."""
        raise NotImplementedError

    def _action_inputs(self, candidates: Candidates, parameters: th.Tensor, n_options: int) -> tuple[Any, Any]:
        """The places of the active inputs among the options and heads, and their values."""
        index = th.cat([candidates.option, candidates.head + n_options], 2)
        chosen = candidates.option_active.expand(*parameters.shape[:2], -1)
        return index, th.cat([chosen, parameters * (self.parameter_gain * candidates.head_active)], 2)


class HybridCritic(Critic):
    """
    MLPs, stacked so that a layer of all of them is one batched product.

    After the features come an input for each option, 1 if it is chosen, and one for each head, holding its parameter.
    Whatever is inactive is 0, so the value of one option never depends on the parameters of another.

    :param routing: The layout's tables.
    :param net_arch: The widths of the hidden layers.
    :param activation_fn: Their activation.
    :param layer_norm: Whether a layer norm comes before it.
    """

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        routing: Routing,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        n_critics: int,
        parameter_gain: float,
        heads: ValueHeads,
        layer_norm: bool,
    ):
        super().__init__(features_extractor, n_critics, parameter_gain, heads)
        self.activation = activation_fn()
        self._n_features = features_extractor.features_dim
        self._n_options = routing.n_options
        self._n_action_inputs = routing.n_options + routing.n_heads
        n_in_use = routing.n_choices + routing.n_columns
        self.sparse = self._n_action_inputs > SPARSE_RATIO * n_in_use

        self._names: list[dict[str, str]] = []
        widths = [self._n_features + self._n_action_inputs, *net_arch, len(heads.gains)]
        fan_ins = [self._n_features + n_in_use, *net_arch]
        for depth, ((n_in, n_out), fan_in) in enumerate(zip(pairwise(widths), fan_ins, strict=True)):
            weights = {
                name: th.empty(n_critics, n_rows, n_out).uniform_(-(fan_in**-0.5), fan_in**-0.5)
                for name, n_rows in (("weight", n_in), ("bias", 1))
            }
            if layer_norm and depth < len(net_arch):
                weights |= {"scale": th.ones(n_critics, 1, n_out), "shift": th.zeros(n_critics, 1, n_out)}
            elif layer_norm:  # its inputs are not small, as they are without the norm
                weights = {name: 0.1 * values for name, values in weights.items()}
            self._names.append({name: f"{name}_{depth}" for name in weights})
            for name, values in weights.items():
                self.register_parameter(f"{name}_{depth}", nn.Parameter(values))

    def layers(self) -> list[dict[str, th.Tensor]]:
        """
        Each layer's ``weight``, ``(n_critics, inputs, outputs)``, and its ``bias`` and any layer norm's ``scale`` and
        ``shift``, ``(n_critics, 1, outputs)``.
        """
        return [{role: getattr(self, name) for role, name in names.items()} for names in self._names]

    def outputs(
        self, features: th.Tensor, candidates: Candidates, parameters: th.Tensor, first_only: bool = False
    ) -> th.Tensor:
        layers = self.layers()
        if first_only and self.n_critics > 1:
            layers = [{role: values[:1] for role, values in layer.items()} for layer in layers]
        hidden = self._first_layer(layers[0]["weight"], layers[0]["bias"], features, candidates, parameters)
        for below, layer in pairwise(layers):
            if "scale" in below:
                hidden = F.layer_norm(hidden, below["scale"].shape[2:]) * below["scale"] + below["shift"]
            hidden = th.baddbmm(layer["bias"], self.activation(hidden), layer["weight"])
        return hidden.view(hidden.shape[0], -1, parameters.shape[1], hidden.shape[2])

    def _first_layer(
        self, weight: th.Tensor, bias: th.Tensor, features: th.Tensor, candidates: Candidates, parameters: th.Tensor
    ) -> th.Tensor:
        index, values = self._action_inputs(candidates, parameters, self._n_options)
        index, shape = index + self._n_features, (*parameters.shape[:2], -1)
        if self.sparse:
            from_features = features @ weight[:, : self._n_features] + bias
            rows = weight.index_select(1, index.flatten()).view(weight.shape[0], *index.shape, -1)
            return (from_features[:, :, None] + (rows * values[..., None]).sum(3)).flatten(1, 2)
        inputs = F.pad(features, (0, self._n_action_inputs))[:, None].expand(shape)
        inputs = inputs.scatter_add(2, index.expand(shape), values).flatten(0, 1)
        return th.baddbmm(bias, inputs.expand(weight.shape[0], -1, -1), weight)


class EntityCritic(Critic):
    """
    Entity networks, in which each row also sees its part of the action.

    :ivar input_of: For each option and then each head, its place among the ``n_inputs`` that follow the features.
    :ivar head_sum: For each head, the ``sums_to`` whose share it gets as one more input, at ``share_input``; or -1.
    """

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        constraints: Constraints,
        space: spaces.Space,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        n_critics: int,
        parameter_gain: float,
        value_heads: ValueHeads,
    ):
        super().__init__(features_extractor, n_critics, parameter_gain, value_heads)
        options, heads = option_places(constraints.layout), head_places(constraints.layout)
        # A pair that is chosen links its rows. A parameter is seen by its own row, or by the row that it is for.
        actions = [(rows, ("option", name)) for rows, name in options] + [
            (rows[:1], ("head", name, rows[1:] and "pair")) for rows, name in heads
        ]
        # What a slot gets of a total depends on all the others, which is hard to learn. So its share is an input too,
        # except for a critic with one output, which has the inputs that it was released with.
        layout = constraints.layout
        self.head_sum, self.share_input = np.full((2, len(heads)), -1)
        for number, total in enumerate(layout.sums if value_heads.split else ()):
            self.head_sum[np.isin(layout.routing.head_slot, layout.parameter_slot[total.columns])] = number
        summed = np.flatnonzero(self.head_sum >= 0)
        actions += [(rows, ("share", name)) for rows, name in (actions[len(options) + head] for head in summed)]
        inputs = {place: index for index, place in enumerate(dict.fromkeys(actions))}
        self.input_of, self._n_options = np.array([inputs[place] for place in actions]), len(options)
        self.share_input[summed] = self.input_of[len(options) + len(heads) :]
        self.n_inputs, wiring = len(inputs), wire(features_extractor, constraints, space, list(inputs))
        # Each row adds a value of its own, which makes its action's part in the sum easy to learn
        owners = [(), *((row,) for row in range(constraints.layout.entities.n_rows))]
        names = ["reward", "value"] if value_heads.split else ["value"]
        terms: list[Place] = [(rows, name) for rows in owners for name in names]
        networks = [EntityNetwork(wiring, terms, net_arch, activation_fn, False) for _ in range(n_critics)]
        for network in networks if value_heads.log_scale else ():
            network.start_near(th.zeros(len(terms)), 0.1)
        self.networks = nn.ModuleList(networks)

    def outputs(
        self, features: th.Tensor, candidates: Candidates, parameters: th.Tensor, first_only: bool = False
    ) -> th.Tensor:
        index, values = self._action_inputs(candidates, parameters, self._n_options)
        shape, input_of = (*parameters.shape[:2], -1), th.as_tensor(self.input_of, device=index.device)
        actions = features.new_zeros(*shape[:2], self.n_inputs).scatter_add(2, input_of[index].expand(shape), values)
        if len(summed := np.flatnonzero(self.head_sum >= 0)):
            actions = actions.index_add(2, input_of[-len(summed) :], self._shares(candidates, parameters)[..., summed])
        inputs = th.cat([features[:, None].expand(shape), actions], 2).flatten(0, 1)
        terms = th.stack([network(inputs) for network in list(self.networks)[: 1 if first_only else None]])
        terms = terms.view(len(terms), *shape, len(self.heads.gains))
        return terms[..., 0, :] + terms[..., 1:, :].mean(3)

    def _shares(self, candidates: Candidates, parameters: th.Tensor) -> th.Tensor:
        """For each head in a ``sums_to``, the root of its weight over the sum's mean, centred on an even share."""
        in_sums = parameters.new_tensor(self.head_sum == np.arange(self.head_sum.max() + 1)[:, None])
        heads = candidates.head.expand_as(parameters)
        roots = ((parameters / EDGE + 1) / 2).clip(0, 1) ** (POWER / 2) * candidates.head_active
        blank = parameters.new_zeros(*parameters.shape[:2], in_sums.shape[1])
        roots, active = (
            blank.scatter_add(2, heads, each.expand_as(parameters)) for each in (roots, candidates.head_active)
        )
        means = (roots.square() @ in_sums.T + LEAST_TOTAL) / (active @ in_sums.T).clip(min=1)
        return 2 * (roots * (means.rsqrt() @ in_sums) - active)
