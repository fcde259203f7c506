"""The updates of HybridTD3, HybridDDPG and PDQN, with each derivative written out."""

import numpy as np

from sb3_hybrid.backends.deterministic import DeterministicSettings
from sb3_hybrid.fast import distribution as categorical
from sb3_hybrid.fast.candidates import EVERY, RIVALS, Candidates, best_candidates, fill, share_heads, take_parameters
from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.distribution import Categorical
from sb3_hybrid.fast.maths import ONE, ZERO
from sb3_hybrid.fast.network import Network
from sb3_hybrid.fast.off_policy import CompiledBackend
from sb3_hybrid.fast.off_policy_actor import PdqnActor, Td3Actor
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.off_policy import DeterministicPolicy


class CompiledPdqn(CompiledBackend[DeterministicSettings]):
    """PDQN's update, and the base of HybridTD3's."""

    explorer_class: type[Td3Actor] = PdqnActor

    def __init__(self, policy: DeterministicPolicy, source: CandidateSource, batch_size: int, n_envs: int):
        super().__init__(policy, source, policy.actor_target, batch_size, n_envs)
        self.first_mean = self.explorer.draws.first_mean
        self.origin = EVERY if source.exact else RIVALS
        self.next_origin, self.n_next = (RIVALS, 1) if policy.scores_options else (EVERY, self.n_each)

    def _next_values(self, wanted: np.ndarray) -> np.ndarray:
        candidates = self.next_candidates
        self.next_actor.run(self.size)
        n = fill(candidates, self.next_distribution, wanted, self.next_origin, self.n_next, False)
        noise, limit = self.settings.target_policy_noise, self.settings.target_noise_clip
        take_parameters(candidates, self.next_actor, self.first_mean, n, noise, limit)
        candidates.values[:n] = self._combine(self.critic_target.values(candidates, n))
        return candidates.values[best_candidates(candidates)]

    def _actor_loss(self) -> float:
        candidates = self.candidates
        self.actor.run(self.size)
        n = fill(candidates, self.distribution, self.everyone, self.origin, self.n_each, False)
        take_parameters(candidates, self.actor, self.first_mean, n, 0.0, 0.0)
        shares = self._judge_candidates(n, first_only=True)
        share_heads(candidates, candidates.values, True)
        self.critic.fill_slopes(candidates, shares)
        _parameter_loss(candidates, self.actor, self.first_mean, n)
        return -float(candidates.even[:n] @ candidates.values[:n]) / self.size


class CompiledTd3(CompiledPdqn):
    """The actor also scores the options, and its target's best are the next choices."""

    explorer_class = Td3Actor

    def _actor_loss(self) -> float:
        loss = super()._actor_loss()
        return loss + _ranking_loss(self.candidates, self.distribution, best_candidates(self.candidates)) / self.size


@kernel
def _parameter_loss(candidates: Candidates, actor: Network, first_mean: int, n: int) -> None:
    """Add the gradient of -w·Q, through ``inverting_clamp``."""
    actions, output_gradients, n_rows = candidates.actions, actor.output_gradients, len(candidates.start) - 1
    for i in range(n):
        for column in range(actions.tables.n_columns):
            head = actions.heads[i, column]
            if head >= 0:
                slope = candidates.weights[i, column] * candidates.slopes[i, column]
                output_gradients[candidates.owner[i], first_mean + head] -= slope / n_rows
    for row in range(n_rows):
        for j in range(first_mean, first_mean + actions.tables.n_heads):
            output_gradients[row, j] = (
                output_gradients[row, j] + abs(output_gradients[row, j]) * actor.outputs[row, j]
            ) * np.float32(0.5)


@kernel
def _ranking_loss(candidates: Candidates, distribution: Categorical, best: np.ndarray) -> float:
    """Add the gradient of :func:`sb3_hybrid.distributions.losses.ranking_loss`, and return the losses' sum."""
    actions, tables, loss = candidates.actions, distribution.tables, 0.0
    scores, slopes = distribution.log_probs, distribution.slopes
    for row in range(len(best)):
        top = best[row]
        for choice in range(tables.n_choices):
            categorical.read_logits(distribution, row, choice, actions, top)
        for option in range(tables.n_options):
            slopes[option] = ZERO
        for i in range(candidates.start[row], candidates.start[row + 1]):
            cost, margin = candidates.even[i] * (candidates.values[top] - candidates.values[i]), ONE
            for stage in range(2):
                for choice in range(tables.n_choices):
                    if _same_decision(candidates, choice, i, top):
                        first = tables.choice_first_option[choice]
                        own, better = first + actions.choices[i, choice], first + actions.choices[top, choice]
                        if stage == 0:
                            margin += scores[own] - scores[better]
                        elif margin > 0 and own != better:
                            slopes[own] += cost / len(best)
                            slopes[better] -= cost / len(best)
            loss += cost * max(margin, ZERO)
        for choice in range(tables.n_choices):
            categorical.add_slopes(distribution, row, choice, actions, top)
    return loss


@routine
def _same_decision(candidates: Candidates, choice: int, first: int, second: int) -> bool:
    """Whether two candidates both make this choice, and after the same options of its active leaders."""
    active, choices, tables = candidates.actions.active, candidates.actions.choices, candidates.actions.tables
    same, follower = active[first, choice] != 0 and active[second, choice] != 0, tables.choice_follower[choice]
    for k in range(tables.n_leaders[follower] if follower >= 0 else 0):
        leader = tables.leaders[follower, k]
        if active[first, leader] and active[second, leader]:
            same &= choices[first, leader] == choices[second, leader]
    return same
