"""What the off-policy algorithms ask of their networks, by autograd. The engine must match this reference."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor, polyak_update

from sb3_hybrid.actions.layout.routing import CompactActions
from sb3_hybrid.buffers.replay import HybridReplaySamples
from sb3_hybrid.distributions.losses import critic_loss
from sb3_hybrid.policies.candidates import Candidates, CandidateSource
from sb3_hybrid.policies.critic import Critic
from sb3_hybrid.policies.off_policy import ActorCriticPair


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of one call to ``train``, with schedules evaluated."""

    gamma: float
    tau: float
    critic_reduction: str
    group_size: int
    shared_error_weights: np.ndarray  # for each of a critic's outputs


OwnSettings = TypeVar("OwnSettings", bound=Settings)


class Backend(ABC, Generic[OwnSettings]):
    """Explores with a policy, and trains it. A step of training returns False if its gradient is not finite."""

    #: The last batch's TD errors, ``(n_critics, batch, n_outputs)``.
    errors: np.ndarray

    def __init__(self, policy: ActorCriticPair, source: CandidateSource):
        self.policy, self.source = policy, source

    def begin(self, settings: OwnSettings) -> None:
        """Start a call to ``train``."""
        self.settings = settings
        #: What each update had to log, by name.
        self.figures: dict[str, list[float]] = defaultdict(list)

    @abstractmethod
    def explore(self, obs: Any, warming_up: bool, epsilon: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """Each env's choices and flat action: at random, or else ε-greedy and with this noise on parameters."""

    @abstractmethod
    def train_critics(self, batch: HybridReplaySamples) -> bool:
        """Take a step towards the batch's targets."""

    @abstractmethod
    def train_actor(self, batch: HybridReplaySamples) -> bool:
        """Take a step on the batch that the critics have just had."""

    @abstractmethod
    def update_targets(self) -> None:
        """Move the target networks."""


class AutogradBackend(Backend[OwnSettings]):
    """A subclass gives a next observation's value, and its actor's loss."""

    def begin(self, settings: OwnSettings) -> None:
        super().begin(settings)
        self.policy.set_training_mode(True)

    @th.no_grad()
    def explore(self, obs: Any, warming_up: bool, epsilon: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
        policy, obs = self.policy, obs_as_tensor(obs, self.policy.device)
        actions = policy.random_actions(obs) if warming_up else policy.act(obs, False, epsilon, noise)
        choices, parameters = (part.cpu().numpy() for part in actions)
        return choices, policy.spaces.layout.expand(CompactActions(choices, parameters))

    def train_critics(self, batch: HybridReplaySamples) -> bool:
        return self._descend(self.policy.critic.optimizer, self.critic_loss(batch), "critic_loss")

    def train_actor(self, batch: HybridReplaySamples) -> bool:
        return self._descend(self.policy.actor.optimizer, self.actor_loss(batch.observations), "actor_loss")

    @th.no_grad()
    def update_targets(self) -> None:
        for target, network in self.policy.targets():
            polyak_update(network.parameters(), target.parameters(), self.settings.tau)
            for copy, statistic in zip(target.buffers(), network.buffers(), strict=True):
                copy.copy_(statistic)

    @th.no_grad()
    def targets(self, batch: HybridReplaySamples) -> th.Tensor:
        """r + γ·V(next observation), or its two terms for a critic with a reward head: ``(batch, n_outputs)``."""
        discounts = (1 - batch.dones) * (self.settings.gamma if batch.discounts is None else batch.discounts)
        future = discounts * self.next_values(batch.next_observations)[:, None]
        return th.cat([batch.rewards, future], 1) if self.policy.reward_head else batch.rewards + future

    def critic_loss(self, batch: HybridReplaySamples) -> th.Tensor:
        """What the critics minimise."""
        policy, (choices, parameters) = self.policy, batch.actions
        taken = Candidates.of(policy.spaces.tensors(choices.device), choices[:, None])
        features = policy.critic_features(batch.observations, policy.critic)
        terms, stretch = policy.critic.heads.terms(
            th, policy.critic.outputs(features, taken, parameters[:, None])[:, :, 0]
        )
        # The weights depend on the prediction alone, so they favour no outcome
        errors = (terms - self.targets(batch)) / stretch.detach()
        self.errors = errors.numpy(force=True)
        return critic_loss(errors, self.settings.group_size, errors.new_tensor(self.settings.shared_error_weights))

    @abstractmethod
    def next_values(self, obs: PyTorchObs) -> th.Tensor:
        """What each next observation is worth, ``(batch,)``."""

    @abstractmethod
    def actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        """What the actor minimises."""

    def _values(
        self,
        critic: Critic,
        obs: PyTorchObs,
        candidates: Candidates,
        parameters: th.Tensor,
        first_only: bool = False,
    ) -> th.Tensor:
        """The critics' combined values, ``(batch, n_candidates)``, with a gradient for the parameters."""
        with th.no_grad():
            features = self.policy.critic_features(obs, critic)
        values = critic(features, candidates, parameters, first_only)
        return values.amin(0) if self.settings.critic_reduction == "min" and len(values) > 1 else values.mean(0)

    def _values_and_slopes(
        self, obs: PyTorchObs, candidates: Candidates, parameters: th.Tensor, first_only: bool = False
    ) -> tuple[th.Tensor, th.Tensor]:
        """The values that an actor climbs, and their gradients by the parameters, which its loss weights one by one."""
        parameters = parameters.detach().requires_grad_()
        values = self._values(self.policy.critic, obs, candidates, parameters, first_only)
        values = self.policy.critic.heads.compress(th, values)
        return values.detach(), th.autograd.grad(values.sum(), parameters)[0]

    def _descend(self, optimizer: th.optim.Optimizer, loss: th.Tensor, name: str) -> bool:
        weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
        for weight in weights:
            weight.grad = None
        loss.backward(inputs=weights)  # so the actor's step computes no gradients for the critics' weights
        self.figures[name].append(loss.item())
        if is_finite := math.isfinite(self.figures[name][-1]):
            optimizer.step()
        return is_finite
