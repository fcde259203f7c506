"""What ``network_class`` may be: the part of an actor-critic policy between its features and its distribution."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_hybrid.distributions.followers import FollowerNet, RowFollowerNet
from sb3_hybrid.policies.entity_network import DEFAULT_WIDTHS, EntityNetwork
from sb3_hybrid.policies.entity_parts import make_actor, rewarded_rows
from sb3_hybrid.policies.wiring import Place, Wiring


class NetworkSpec(NamedTuple):
    """
    What a network is built from.

    :param net_arch: The policy's argument, as widths for ``"pi"`` and for ``"vf"``.
    :param starts: The values near which each group of the actor's outputs should start.
    :param wire: Says which features belong to which row, if there are entities.
    """

    features_dim: int
    net_arch: dict[str, list[int]]
    activation_fn: type[nn.Module]
    starts: list[th.Tensor]
    wire: Callable[[], Wiring]


class OutputLayers(NamedTuple):
    """
    What a policy puts after its network, and which linear layers give the final outputs.

    :param actor: Each layer's path in the policy, with the output that each row gets from each of its units, or -1.
    :param critic: The same for the value of each stream of reward.
    """

    action_net: nn.Module
    value_net: nn.Module
    actor: dict[str, np.ndarray]
    critic: dict[str, np.ndarray]


class Network(nn.Module):
    """
    Takes the place of SB3's ``MlpExtractor``, and has its interface.

    A subclass is built from a :class:`NetworkSpec`, sets the two sizes, and has ``forward_actor`` and
    ``forward_critic``. Name the critic's own layers ``value_net``, for ``critic_learning_rate`` to find them.
    """

    latent_dim_pi: int
    latent_dim_vf: int
    #: The ``net_arch`` if none is given, or None for SB3's.
    default_arch: ClassVar[list[int] | None] = None
    #: Otherwise the policy applies ``ortho_init``, and starts the outputs.
    initializes_itself: ClassVar[bool] = False
    follower_class: ClassVar[Any] = FollowerNet

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        raise NotImplementedError

    def forward_critic(self, features: th.Tensor) -> th.Tensor:
        raise NotImplementedError

    @staticmethod
    def output_layers(network: Any, n_outputs: int) -> OutputLayers:
        """It is static to serve a policy that builds its own module, in SB3's ``_build_mlp_extractor``."""
        layers = nn.Linear(network.latent_dim_pi, n_outputs), nn.Linear(network.latent_dim_vf, 1)
        return OutputLayers(*layers, {"action_net": np.arange(n_outputs)[None]}, {"value_net": np.zeros((1, 1), int)})


class MlpNetwork(MlpExtractor, Network):
    """Two MLPs: the default."""

    def __init__(self, spec: NetworkSpec):
        MlpExtractor.__init__(self, spec.features_dim, spec.net_arch, spec.activation_fn, "cpu")


class SumOfStreams(nn.Module):
    def forward(self, streams: th.Tensor) -> th.Tensor:
        return streams.sum(1, keepdim=True)


class EntityNetworks(Network):
    """
    The default for entities: an actor and a critic of ``part_class``, which give the final outputs themselves.

    The critic values each *stream* of reward: first what belongs to all, and then that of each row that has its own.
    """

    default_arch, initializes_itself, follower_class = DEFAULT_WIDTHS, True, RowFollowerNet
    part_class: ClassVar[type[EntityNetwork]] = EntityNetwork

    def __init__(self, spec: NetworkSpec):
        super().__init__()
        wiring, (actor_widths, critic_widths) = spec.wire(), (spec.net_arch.get(key, []) for key in ("pi", "vf"))
        if not wiring.kinds:
            raise ValueError(f"{type(self).__name__} needs an env with entities. Declare them, or unset network_class.")
        streams: list[Place] = [((), "value"), *(((row,), "value") for row in rewarded_rows(wiring.layout).tolist())]
        self.policy_net = make_actor(wiring, spec.starts, actor_widths, spec.activation_fn, self.part_class)[0]
        self.value_net = self.part_class(wiring, streams, critic_widths, spec.activation_fn, alone=False)
        self.value_net.start_near(th.zeros(len(streams)), 0.1)

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        return self.policy_net(features)

    def forward_critic(self, features: th.Tensor) -> th.Tensor:
        return self.value_net(features)

    @staticmethod
    def output_layers(network: Any, n_outputs: int) -> OutputLayers:
        actor, critic = (
            {f"mlp_extractor.{name}.heads.{number}": places for number, places in enumerate(part.places)}
            for name, part in (("policy_net", network.policy_net), ("value_net", network.value_net))
        )
        return OutputLayers(nn.Identity(), SumOfStreams(), actor, critic)
