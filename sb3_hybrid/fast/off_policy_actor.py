"""Choosing the actions of the off-policy policies."""

from typing import Any

import numpy as np

from sb3_hybrid.fast.actor import BEST, CLAMPED, EVEN, GIVEN, SAMPLED, SQUASHED, Actor
from sb3_hybrid.fast.candidates import EVERY, Candidates, best_candidates, fill, take_parameters
from sb3_hybrid.fast.network import memory
from sb3_hybrid.fast.q_networks import QNetworks
from sb3_hybrid.policies.off_policy import ActorCriticPair, PDQNPolicy


class Td3Actor(Actor):
    """Acts as ``HybridTD3Policy``, and is the base of the others."""

    def __init__(self, policy: ActorCriticPair, n: int):
        actor = policy.actor
        super().__init__(policy, actor.layers, actor.features_extractor, actor.followers, n)
        self.draws.prior = memory(policy.random_logits)

    def act(self, observations: Any, deterministic: bool) -> None:
        self.explore(observations, 0.0, 0.0)

    def explore(self, observations: Any, random_share: float, noise: float) -> None:
        """Draw actions with ε-greedy choices, and with noise of this standard deviation on parameters."""
        self._see(observations)
        self._draw(BEST, random_share, CLAMPED, noise)

    def warm_up(self, observations: Any) -> None:
        """Draw legal options from the prior, and parameters from their whole ranges."""
        self._see(observations)
        self._draw(GIVEN, 1.0, EVEN, 0.0)


class SacActor(Td3Actor):
    """Acts as ``HybridSACPolicy``, whose noise is its own."""

    def act(self, observations: Any, deterministic: bool) -> None:
        self._see(observations)
        self._draw(BEST if deterministic else SAMPLED, 0.0, SQUASHED, 1.0 - deterministic)

    def explore(self, observations: Any, random_share: float, noise: float) -> None:
        self._see(observations)
        self._draw(SAMPLED, random_share, SQUASHED, 1.0)


class PdqnActor(Td3Actor):
    """Acts as ``PDQNPolicy``, whose critic chooses."""

    def __init__(self, policy: PDQNPolicy, n: int):
        super().__init__(policy, n)
        self.draws.first_mean = 0
        assert policy.source.settings is not None
        self._candidates = Candidates(self.tables, n, len(policy.source.settings), policy.source.settings)
        self._critic = QNetworks(policy.critic, self.inputs.features, self._candidates.capacity)
        self._everyone = np.ones(n, np.float32)

    def explore(self, observations: Any, random_share: float, noise: float) -> None:
        self._see(observations)
        candidates = self._candidates
        n = fill(candidates, self.draws.distribution, self._everyone, EVERY, len(candidates.settings), False)
        take_parameters(candidates, self.network, 0, n, 0.0, 0.0)
        candidates.values[:n] = self._critic.values(candidates, n).sum(0)
        self.draws.actions.choices[:] = candidates.actions.choices[best_candidates(candidates)]
        self._draw(GIVEN, random_share, CLAMPED, noise)
