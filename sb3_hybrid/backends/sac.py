"""HybridSAC's losses."""

from dataclasses import dataclass
from typing import NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_hybrid.backends.off_policy import AutogradBackend, Settings
from sb3_hybrid.backends.temperatures import Temperatures
from sb3_hybrid.distributions.losses import parameter_weights, sampled_choice_loss, soft_choices_loss
from sb3_hybrid.policies.actor import squashed_gaussian
from sb3_hybrid.policies.candidates import Candidates, CandidateSource
from sb3_hybrid.policies.off_policy import HybridSACPolicy

# Past this mean, or a standard deviation of 1, tanh puts most draws at a bound, where no gradient reaches
FARTHEST_MEAN = 3.0


@dataclass(frozen=True)
class SacSettings(Settings):
    entropy_in_target: bool
    exact_target: bool
    deterministic_target: bool
    unplayed_option_weight: float
    bounds_coef: float
    target_entropies: tuple[float, float]
    progress_remaining: float


class Entropies(NamedTuple):
    """Means over a batch: the choices' entropy and its greatest value, and the parameters' entropy and number."""

    discrete: float
    greatest: float
    continuous: float
    n_parameters: float


def entropy_excess(
    temperatures: Temperatures, settings: SacSettings, entropies: Entropies, figures: dict[str, list[float]]
) -> list[float]:
    """Add both entropies and their weights to ``figures``, and return how far each is above its target."""
    for part, weight in zip(("discrete", "continuous"), temperatures.values(settings.progress_remaining), strict=True):
        figures[f"ent_coef_{part}"].append(weight)
        figures[f"entropy_{part}"].append(getattr(entropies, part))
    share, each = settings.target_entropies
    return [entropies.discrete - share * entropies.greatest, entropies.continuous - each * entropies.n_parameters]


class _Draw(NamedTuple):
    """Actions that stand for the policy's distribution. Tensors start with ``(batch, n_candidates)``."""

    candidates: Candidates
    parameters: th.Tensor
    log_probs: th.Tensor  # of each choice, and 0 where it is inactive
    log_densities: th.Tensor  # of each column's parameter, likewise
    saturation: th.Tensor  # how far its mean and its log standard deviation are past their limits, squared
    shares: th.Tensor  # the weights of an expectation under the policy


class SacBackend(AutogradBackend[SacSettings]):
    def __init__(self, policy: HybridSACPolicy, source: CandidateSource, temperatures: Temperatures):
        super().__init__(policy, source)
        self.temperatures = temperatures

    def _draw(self, obs: PyTorchObs, exact: bool, n_sampled: int) -> _Draw:
        logits, mean, log_std = self.policy.scores_and_outputs(obs, self.policy.actor)
        candidates = self.source.every(mean.device) if exact else Candidates.sampled(logits, n_sampled)
        # The same noise for all candidates, so that less of the difference between them is luck
        noise = th.randn(len(mean), 1, candidates.head.shape[2], device=mean.device)
        mean, log_std = candidates.columns(mean), candidates.columns(log_std)
        parameters, log_densities = squashed_gaussian(mean, log_std, noise)
        saturation = (mean.abs() - FARTHEST_MEAN).relu().square() + log_std.relu().square()
        log_probs = candidates.log_probs(logits)
        shares = log_probs.detach().sum(2).exp() if exact else mean.new_full(log_probs.shape[:2], 1 / n_sampled)
        return _Draw(candidates, parameters, log_probs, log_densities * candidates.head_active, saturation, shares)

    def next_values(self, obs: PyTorchObs) -> th.Tensor:
        if self.settings.deterministic_target:
            scores, per_head = self.policy.propose(obs, deterministic=True)
            best = Candidates.of(scores.layout, scores.pick()[:, None])
            return self._values(self.policy.critic_target, obs, best, best.columns(per_head)).squeeze(1)
        exact = self.source.exact and self.settings.exact_target
        candidates, parameters, log_probs, log_densities, _, shares = self._draw(obs, exact, n_sampled=1)
        values = self._values(self.policy.critic_target, obs, candidates, parameters)
        if self.settings.entropy_in_target:
            discrete, continuous = self.temperatures.values(self.settings.progress_remaining)
            values = values - discrete * log_probs.sum(2) - continuous * log_densities.sum(2)
        return (shares * values).sum(1)

    def actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        source, (discrete, continuous) = self.source, self.temperatures.values(self.settings.progress_remaining)
        drawn = self._draw(obs, source.exact, source.n_sampled)
        candidates, parameters, log_probs, log_densities, saturation, shares = drawn
        values, slopes = self._values_and_slopes(obs, candidates, parameters)
        even_log_prob = candidates.log_probs(source.even_scores(obs, values.device, len(values))).sum(2)

        # The parameters' entropy stays out of the choice, which it would bias by how many parameters an option has
        if source.exact:
            even, n_heads = even_log_prob.exp(), self.policy.spaces.layout.routing.n_heads
            weights = parameter_weights(even, log_probs.sum(2), candidates.head, candidates.head_active, n_heads)
            weights = th.lerp(shares[..., None] * candidates.head_active, weights, self.settings.unplayed_option_weight)
            made = (even[..., None] * candidates.option_active) > 0
            choice_loss = soft_choices_loss(log_probs, values, discrete, made, *source.places(values.device))
        else:
            even, weights = shares, shares[..., None] * candidates.head_active
            choice_loss = sampled_choice_loss(log_probs.sum(2), values, discrete)
        gains = slopes * (parameters - parameters.detach()) - continuous * log_densities
        gains = gains - self.settings.bounds_coef * saturation
        parameter_loss = -(even * values + (weights * gains).sum(2)).sum(1)

        with th.no_grad():
            of_choices = [shares * -log_probs.sum(2), shares * -even_log_prob]
            of_parameters = [(weights * -log_densities).sum(2), weights.sum(2)]
            entropies = Entropies(*th.stack(of_choices + of_parameters).sum(2).mean(1).tolist())
            self.temperatures.adapt(entropy_excess(self.temperatures, self.settings, entropies, self.figures))
        return (choice_loss + parameter_loss).mean()
