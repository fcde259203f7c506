"""Actors and critics made of entity networks, for the policies that take ``entities``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.distributions.followers import RowFollowerNet
from sb3_hybrid.policies.entity_network import EntityNetwork
from sb3_hybrid.policies.extractors import ConstraintExtractor
from sb3_hybrid.policies.wiring import Place, Wiring, head_places, option_places

# An output that should start near a value varies by this much of a hidden layer's spread
SMALL_GAIN = 0.01


def wire(extractor: BaseFeaturesExtractor, constraints: Constraints, space: Any, extra: Sequence[Place] = ()) -> Wiring:
    """The wiring for the features that ``extractor`` gives."""
    inner = extractor.inner if isinstance(extractor, ConstraintExtractor) else extractor
    if isinstance(inner, CombinedExtractor):
        widths = {
            key: getattr(part, "features_dim", None) or spaces.flatdim(space[key])
            for key, part in inner.extractors.items()
        }
    elif isinstance(inner, FlattenExtractor):
        widths = {OBSERVATION_KEY: inner.features_dim}
    else:
        raise ValueError(
            f"A {type(inner).__name__} would mix the rows of this env's entities. Leave features_extractor_class "
            "unset, or take the entities declaration out."
        )
    return Wiring(space, constraints, widths, extra)


def make_actor(
    wiring: Wiring,
    starts: Sequence[th.Tensor],
    widths: Sequence[int],
    activation_fn: type[nn.Module],
    network_class: type[EntityNetwork] = EntityNetwork,
) -> tuple[EntityNetwork, RowFollowerNet | None]:
    """
    :param starts: The values near which each group of outputs starts: one an option, and then groups of one a head.
    :return: The network, whose last outputs are the followers' context if there are any, and what reads that.
    """
    layout = wiring.layout
    options, heads = option_places(layout), head_places(layout)
    places: list[Place] = [(rows, ("option", name)) for rows, name in options]
    places += [(rows, ("head", group, name)) for group in range(1, len(starts)) for rows, name in heads]
    for choice in range(layout.tree.n_visible, len(layout.tree.choices)):  # the mask alone decides a hidden bit
        places[layout.options_of(choice)] = [((), None)] * 2
    gains, followers = [SMALL_GAIN] * len(places), None
    if layout.has_followers:
        followers = RowFollowerNet(layout)
        vectors = [("leader", option, 1.0) for option in followers.leading]
        vectors += [("follower", option, SMALL_GAIN) for option in followers.following]
        for role, option, gain in [*vectors, ("context", None, 1.0)]:
            rows, name = ((), None) if option is None else options[option]
            places += [(rows, (role, name, unit)) for unit in range(followers.width)]
            gains += [gain] * followers.width
    network = network_class(wiring, places, widths, activation_fn, alone=layout.entities.is_team)
    routing = layout.routing
    placeholders = [routing.head_slot == layout.n_slots] * (len(starts) - 1)
    network.unused[: sum(map(len, starts))] = np.concatenate(
        [routing.choice_size[routing.option_choice] == 1, *placeholders]
    )
    values = th.cat(list(starts))
    network.start_near(nn.functional.pad(values, (0, len(places) - len(values))), th.tensor(gains))
    return network, followers


def rewarded_rows(layout: Layout) -> np.ndarray:
    """The rows that have rewards of their own."""
    has_reward = np.array([kind.reward is not None for kind in layout.entities.kinds.values()], bool)
    return np.flatnonzero(has_reward[layout.entities.row_kind])


class EntityCritic(nn.Module):
    """:class:`~sb3_hybrid.policies.critic.HybridCritic` for entities. Each row also sees its part of the action."""

    optimizer: th.optim.Optimizer

    def __init__(
        self,
        features_extractor: BaseFeaturesExtractor,
        constraints: Constraints,
        space: spaces.Space,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        n_critics: int,
        parameter_gain: float,
    ):
        super().__init__()
        self.features_extractor, self.parameter_gain = features_extractor, parameter_gain
        options, heads = option_places(constraints.layout), head_places(constraints.layout)
        # A pair that is chosen links its rows. A parameter is seen by its own row, or by the row that it is for.
        actions = [(rows, ("option", name)) for rows, name in options] + [
            (rows[:1], ("head", name, rows[1:] and "pair")) for rows, name in heads
        ]
        inputs = {place: index for index, place in enumerate(dict.fromkeys(actions))}
        self._input_of, self._n_options = np.array([inputs[place] for place in actions]), len(options)
        self._n_inputs, wiring = len(inputs), wire(features_extractor, constraints, space, list(inputs))
        # Each row adds a value of its own, which makes its action's part in the sum easy to learn
        terms: list[Place] = [((), "value"), *(((row,), "value") for row in range(constraints.layout.entities.n_rows))]
        self.networks = nn.ModuleList(
            EntityNetwork(wiring, terms, net_arch, activation_fn, False) for _ in range(n_critics)
        )

    def forward(
        self, features: th.Tensor, candidates: Any, parameters: th.Tensor, first_only: bool = False
    ) -> th.Tensor:
        shape = (*parameters.shape[:2], -1)
        index = th.cat([candidates.option, candidates.head + self._n_options], 2).expand(shape)
        values = th.cat(
            [candidates.option_active.expand(shape), parameters * (self.parameter_gain * candidates.head_active)], 2
        )
        actions = features.new_zeros(*shape[:2], self._n_inputs)
        actions = actions.scatter_add(2, th.as_tensor(self._input_of, device=index.device)[index], values)
        inputs = th.cat([features[:, None].expand(shape), actions], 2).flatten(0, 1)
        terms = th.stack([network(inputs) for network in list(self.networks)[: 1 if first_only else None]])
        return (terms[..., 0] + terms[..., 1:].mean(2)).view(len(terms), -1, shape[1])
