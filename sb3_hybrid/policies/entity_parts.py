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
