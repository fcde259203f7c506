"""What the off-policy updates share: a batch, the critics' step, and the target networks."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch as th

from sb3_hybrid.backends.off_policy import Backend, OwnSettings
from sb3_hybrid.buffers.replay import HybridReplaySamples
from sb3_hybrid.fast import adam
from sb3_hybrid.fast.actor import compiled_network
from sb3_hybrid.fast.candidates import Candidates
from sb3_hybrid.fast.distribution import Categorical
from sb3_hybrid.fast.inputs import Encoding, Inputs
from sb3_hybrid.fast.network import Gradients
from sb3_hybrid.fast.off_policy_actor import Td3Actor
from sb3_hybrid.fast.q_networks import QNetworks
from sb3_hybrid.fast.routing import Tables, look_up_all
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.off_policy import ActorCriticPair


class CompiledBackend(Backend[OwnSettings]):
    """
    The engine's implementation of ``AutogradBackend``, for batches of one size.

    :param next_actor: The actor that acts on next observations.
    """

    explorer_class: type[Td3Actor]

    def __init__(
        self, policy: ActorCriticPair, source: CandidateSource, next_actor: HybridActor, batch_size: int, n_envs: int
    ):
        super().__init__(policy, source)
        self.explorer, self.size, self.gradients = self.explorer_class(policy, n_envs), batch_size, Gradients()
        self.tables = tables = Tables(policy.spaces.layout)
        encoding = Encoding(policy, policy.critic.features_extractor)
        self.inputs, self.next_inputs = Inputs(encoding, batch_size), Inputs(encoding, batch_size)
        self.everyone = np.ones(batch_size, np.float32)

        #: How many candidates an observation has in the actor's update.
        self.n_each = source.n_sampled if source.settings is None else len(source.settings)
        self.taken = Candidates(tables, batch_size, 1, None)
        self.taken.owner[:] = np.arange(batch_size)
        self.candidates, self.next_candidates = (
            Candidates(tables, batch_size, self.n_each, source.settings) for _ in "ab"
        )
        self.next_candidates.generator = self.candidates.generator

        self.actor = compiled_network(policy.actor.layers, self.inputs, self.gradients)
        self.next_actor = compiled_network(next_actor.layers, self.next_inputs)
        self.distribution = Categorical(tables, self.actor, self.inputs, policy.actor.followers, self.gradients)
        self.next_distribution = Categorical(tables, self.next_actor, self.next_inputs, next_actor.followers)
        self.critic = QNetworks(policy.critic, self.inputs.features, self.candidates.capacity, self.gradients)
        self.critic_target = QNetworks(policy.critic_target, self.next_inputs.features, self.candidates.capacity)
        self.actor_adam, self.critic_adam = (
            adam.Adam(net.optimizer, self.gradients) for net in (policy.actor, policy.critic)
        )
        self._targets, self._sources = (
            [weight.data for network in side for weight in network.parameters()]
            for side in zip(*policy.targets(), strict=True)
        )

    def begin(self, settings: OwnSettings) -> None:
        super().begin(settings)
        self.actor_adam.read_settings()
        self.critic_adam.read_settings()
        self.candidates.generator.reseed()

    def explore(self, obs: Any, warming_up: bool, epsilon: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
        self.explorer.reseed()
        if warming_up:
            self.explorer.warm_up(obs)
        else:
            self.explorer.explore(obs, float(epsilon), noise)
        return self.explorer.compact.choices.copy(), self.explorer.draws.flat.copy()

    def train_critics(self, batch: HybridReplaySamples) -> bool:
        if not (
            self.inputs.read(_arrays(batch.observations)) and self.next_inputs.read(_arrays(batch.next_observations))
        ):
            raise ValueError("The replay buffer holds an observation that is NaN, infinite or outside its space.")
        self.figures["critic_loss"].append(self._critic_loss(batch))
        return adam.step(self.critic_adam, math.inf)

    def train_actor(self, batch: HybridReplaySamples) -> bool:
        self.distribution.clear_gradients()
        self.figures["actor_loss"].append(self._actor_loss())
        self.actor.backward(self.size)
        return adam.step(self.actor_adam, math.inf)

    def update_targets(self) -> None:
        th._foreach_lerp_(self._targets, self._sources, self.settings.tau)

    def _critic_loss(self, batch: HybridReplaySamples) -> float:
        discounts = (1 - batch.dones.numpy()) * (
            self.settings.gamma if batch.discounts is None else batch.discounts.numpy()
        )
        discounts, rewards = discounts.astype(np.float32), batch.rewards.numpy()
        future = discounts * self._next_values(discounts.ravel())[:, None]
        targets = np.hstack([rewards, future]) if self.policy.reward_head else rewards + future

        taken = self.taken.actions
        taken.choices[:], taken.parameters[:] = batch.actions.choices.numpy(), batch.actions.parameters.numpy()
        look_up_all(taken, self.size)
        self.errors = errors = (self.critic.terms(self.taken, self.size) - targets) / self.critic.stretch
        slopes, group_size = errors.copy(), self.settings.group_size
        groups = slopes[:, : self.size - self.size % group_size].reshape(len(slopes), -1, group_size, slopes.shape[2])
        groups -= (1 - self.settings.shared_error_weights) / group_size * groups.sum(2, keepdims=True)
        self.critic.fill_gradients(self.taken, slopes * (2 / self.size))
        return float(np.vdot(errors, slopes)) / self.size

    def _judge_candidates(self, n: int, first_only: bool = False) -> np.ndarray:
        """Fill their ``values`` for the actor, and return the gradient of each by the critics' own values."""
        each_critic = self.critic.values(self.candidates, n, first_only)
        values, heads = self._combine(each_critic), self.policy.critic.heads
        self.candidates.values[:n] = heads.compress(np, values)
        counted = each_critic == values if self.settings.critic_reduction == "min" else np.ones_like(each_critic)
        shares = counted / counted.sum(0, dtype=np.float32)
        return shares / np.hypot(1, values.clip(None, 0) / heads.knee) if heads.log_scale else shares

    def _combine(self, values: np.ndarray) -> np.ndarray:
        if len(values) == 1:
            return values[0]
        return values.min(0) if self.settings.critic_reduction == "min" else values.sum(0) / len(values)

    @abstractmethod
    def _next_values(self, wanted: np.ndarray) -> np.ndarray:
        """What each next observation is worth. Where ``wanted`` is 0, any finite number will do."""

    @abstractmethod
    def _actor_loss(self) -> float:
        """Return the actor's loss, and add its gradient to ``actor.output_gradients``."""


def _arrays(tensors: Any) -> Any:
    return {key: part.numpy() for key, part in tensors.items()} if isinstance(tensors, dict) else tensors.numpy()
