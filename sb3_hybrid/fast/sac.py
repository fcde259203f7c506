"""HybridSAC's update, as in ``backends/sac.py``, with each derivative written out."""

import math

import numpy as np

from sb3_hybrid.backends.sac import FARTHEST_MEAN, Entropies, SacSettings, entropy_excess
from sb3_hybrid.backends.temperatures import Temperatures
from sb3_hybrid.distributions.losses import MIN_TEMPERATURE
from sb3_hybrid.fast import adam
from sb3_hybrid.fast import distribution as categorical
from sb3_hybrid.fast.actor import HIGHEST_LOG_STD, LOG_SQRT_2PI, LOWEST_LOG_STD
from sb3_hybrid.fast.candidates import EVERY, RIVALS, SAMPLES, Candidates, fill, share_heads
from sb3_hybrid.fast.compiler import kernel, routine
from sb3_hybrid.fast.distribution import Categorical
from sb3_hybrid.fast.maths import HALF, ONE, TWO, ZERO, clip, exp, normal, tanh
from sb3_hybrid.fast.network import zeros
from sb3_hybrid.fast.off_policy import CompiledBackend
from sb3_hybrid.fast.off_policy_actor import SacActor
from sb3_hybrid.fast.structs import DoubleMatrix, IndexMatrix, Matrix, Struct
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.off_policy import HybridSACPolicy

LOG_4 = np.float32(math.log(4))


class Squashed(Struct):
    """Parameters that were drawn for candidates. Those of one observation have the same standard normal ``noise``."""

    candidates: Candidates
    distribution: Categorical
    noise: Matrix
    deviations: Matrix
    log_densities: Matrix

    def __init__(self, candidates: Candidates, distribution: Categorical):
        shape = candidates.weights.shape
        super().__init__(candidates=candidates, distribution=distribution, noise=zeros(distribution.inputs.n, shape[1]))
        self.deviations, self.log_densities = zeros(*shape), zeros(*shape)


class CompiledSac(CompiledBackend[SacSettings]):
    explorer_class = SacActor

    def __init__(
        self, policy: HybridSACPolicy, source: CandidateSource, temperatures: Temperatures, batch_size: int, n_envs: int
    ):
        super().__init__(policy, source, policy.actor, batch_size, n_envs)
        self.drawn = Squashed(self.candidates, self.distribution)
        self.next_drawn = Squashed(self.next_candidates, self.next_distribution)
        self.temperatures, self.temperatures_adam = temperatures, adam.Adam(temperatures.optimizer, self.gradients)
        self.exact = source.exact
        if self.exact:
            self._decisions = np.ascontiguousarray(source.decisions)
            self._sums = np.zeros((self._decisions.max() + 1, self.tables.choice_size.max(), 4))

    def begin(self, settings: SacSettings) -> None:
        super().begin(settings)
        self.temperatures_adam.read_settings()

    def _draw(self, drawn: Squashed, wanted: np.ndarray, exact: bool, n_each: int) -> tuple[int, np.ndarray]:
        """Return the number of candidates, and their weights in an expectation under the policy."""
        distribution = drawn.distribution
        distribution.actor.run(self.size)
        n = fill(drawn.candidates, distribution, wanted, EVERY if exact else SAMPLES, n_each, True)
        _draw_parameters(drawn, False)
        return n, np.exp(drawn.candidates.log_probs[:n]) if exact else drawn.candidates.even[:n]

    def _next_values(self, wanted: np.ndarray) -> np.ndarray:
        settings, candidates = self.settings, self.next_candidates
        if settings.deterministic_target:
            self.next_actor.run(self.size)
            n = fill(candidates, self.next_distribution, wanted, RIVALS, 1, False)
            _draw_parameters(self.next_drawn, True)
            values = self._combine(self.critic_target.values(candidates, n))
            return np.bincount(candidates.owner[:n], values, self.size).astype(np.float32)
        exact = self.exact and settings.exact_target
        n, shares = self._draw(self.next_drawn, wanted, exact, self.n_each if exact else 1)
        values = self._combine(self.critic_target.values(candidates, n))
        if settings.entropy_in_target:
            discrete, continuous = self.temperatures.values(settings.progress_remaining)
            values = (
                values - discrete * candidates.log_probs[:n] - continuous * self.next_drawn.log_densities[:n].sum(1)
            )
        return np.bincount(candidates.owner[:n], shares * values, self.size).astype(np.float32)

    def _actor_loss(self) -> float:
        settings, candidates, size = self.settings, self.candidates, self.size
        discrete, continuous = self.temperatures.values(settings.progress_remaining)
        n, shares = self._draw(self.drawn, self.everyone, self.exact, self.n_each)
        by_critic, values = self._judge_candidates(n), candidates.values[:n]
        if self.exact:
            share_heads(candidates, candidates.log_probs, False)
            played = shares[:, None] * (candidates.actions.heads[:n] >= 0)
            candidates.weights[:n] = played + settings.unplayed_option_weight * (candidates.weights[:n] - played)
            choice_loss = _soft_choice_loss(candidates, self.distribution, self._decisions, self._sums, discrete)
        else:
            candidates.weights[:n] = (candidates.actions.heads[:n] >= 0) / self.n_each
            choice_loss = _sampled_choice_loss(candidates, self.distribution, discrete)
        self.critic.fill_slopes(candidates, by_critic)
        bounds_loss = _parameter_loss(self.drawn, n, continuous, settings.bounds_coef)

        weights = candidates.weights[:n]
        entropy = -float(np.vdot(weights, self.drawn.log_densities[:n])) / size
        of_choices = -float(shares @ candidates.log_probs[:n]) / size, float(shares @ candidates.surprise[:n]) / size
        entropies = Entropies(*of_choices, entropy, float(weights.sum()) / size)
        excess = entropy_excess(self.temperatures, settings, entropies, self.figures)
        self.gradients[self.temperatures.log_values][:] = self.temperatures.gradient(excess)
        adam.step(self.temperatures_adam, math.inf)
        return (choice_loss + bounds_loss - float(candidates.even[:n] @ values)) / size - continuous * entropy


@kernel
def _draw_parameters(drawn: Squashed, deterministic: bool) -> None:
    candidates, outputs, tables = drawn.candidates, drawn.distribution.actor.outputs, drawn.distribution.tables
    actions = candidates.actions
    for row in range(len(drawn.noise)):
        for column in range(tables.n_columns):
            drawn.noise[row, column] = noise = ZERO if deterministic else normal(candidates.generator)
            for i in range(candidates.start[row], candidates.start[row + 1]):
                head, log_density = actions.heads[i, column], ZERO
                if head >= 0:
                    log_std = outputs[row, tables.n_options + tables.n_heads + head]
                    log_std = clip(log_std, LOWEST_LOG_STD, HIGHEST_LOG_STD)
                    drawn.deviations[i, column] = deviation = exp(log_std) * noise
                    unbounded = outputs[row, tables.n_options + head] + deviation
                    actions.parameters[i, column] = tanh(unbounded)
                    stretch = TWO * (abs(unbounded) + math.log(ONE + exp(-TWO * abs(unbounded)))) - LOG_4
                    log_density = stretch - HALF * noise * noise - log_std - LOG_SQRT_2PI  # stretch is -log(1 - tanh²)
                drawn.log_densities[i, column] = log_density


@kernel
def _parameter_loss(drawn: Squashed, n: int, temperature: float, bounds_coef: float) -> float:
    """Add the gradient of w·(α·log density - Q + the bounds' penalty), and return the sum of that last term."""
    candidates, distribution, tables = drawn.candidates, drawn.distribution, drawn.distribution.tables
    actions, actor, loss = candidates.actions, distribution.actor, 0.0
    for i in range(n):
        row = candidates.owner[i]
        for column in range(tables.n_columns):
            head = actions.heads[i, column]
            if head >= 0:
                # With a = tanh(u): da/du = 1 - a², and the log-density's slope in u is 2a
                weight, value = candidates.weights[i, column] / len(drawn.noise), actions.parameters[i, column]
                by_mean = weight * (2 * temperature * value - candidates.slopes[i, column] * (1 - value * value))
                by_log_std = by_mean * drawn.deviations[i, column] - weight * temperature
                mean, log_std = tables.n_options + head, tables.n_options + tables.n_heads + head
                too_far = actor.outputs[row, mean] - min(max(actor.outputs[row, mean], -FARTHEST_MEAN), FARTHEST_MEAN)
                too_wide = max(actor.outputs[row, log_std], ZERO)
                loss += bounds_coef * candidates.weights[i, column] * (too_far**2 + too_wide**2)
                actor.output_gradients[row, mean] += by_mean + 2 * bounds_coef * weight * too_far
                actor.output_gradients[row, log_std] += by_log_std + 2 * bounds_coef * weight * too_wide
    return loss


@kernel
def _soft_choice_loss(
    candidates: Candidates, distribution: Categorical, decisions: IndexMatrix, sums: np.ndarray, temperature: float
) -> float:
    """
    Add the gradient of ``losses.soft_choice_loss`` for each decision, and return the losses' sum.

    :param decisions: As in ``CandidateSource``.
    :param sums: For each option of each decision: its candidates' highest log-chance given the option, the sum of
        their chances, the sum of their values by chance, and its own log-probability.
    """
    actions, tables, n_rows, loss = candidates.actions, distribution.tables, len(candidates.start) - 1, 0.0
    for row in range(n_rows):
        for stage in range(4):
            for i in range(candidates.start[row], candidates.start[row + 1]):
                for choice in range(tables.n_choices):
                    if not actions.active[i, choice]:
                        continue
                    options, taken = sums[decisions[candidates.number[i], choice]], actions.choices[i, choice]
                    others = candidates.log_probs[i] - candidates.choice_log_probs[i, choice]
                    if stage == 0 and options[0, 1] >= 0:
                        for option in range(tables.choice_size[choice]):
                            options[option, 0], options[option, 1], options[option, 2] = -math.inf, -1.0, 0.0
                    elif stage == 1:
                        options[taken, 0], options[taken, 1] = max(options[taken, 0], others), 0.0
                    elif stage == 2:
                        chance = exp(np.float32(others - options[taken, 0]))
                        options[taken, 1] += chance
                        options[taken, 2] += chance * (candidates.values[i] - temperature * others)
                        options[taken, 3] = candidates.choice_log_probs[i, choice]
                    elif stage == 3 and options[taken, 1] > 0:
                        loss += _decide(distribution, choice, options, temperature, n_rows)
                        categorical.add_slopes(distribution, row, choice, actions, i)
    return loss


@routine
def _decide(distribution: Categorical, choice: int, options: DoubleMatrix, temperature: float, n_rows: int) -> float:
    """Fill a choice's ``slopes`` from its options' sums, which this uses up."""
    first, stop = categorical.span(distribution.tables, choice)
    highest, total, mean, loss = -math.inf, 0.0, 0.0, 0.0
    for option in range(stop - first):
        if options[option, 1] > 0:
            options[option, 2] /= options[option, 1]
            highest = max(highest, options[option, 2])
    for option in range(stop - first):
        lead = (options[option, 2] - highest) / max(temperature, MIN_TEMPERATURE)
        options[option, 0] = exp(np.float32(lead)) if options[option, 1] > 0 else 0.0
        total += options[option, 0]
    for option in range(stop - first):  # now the blend of the policy and the ideal, and the soft value
        probability = exp(np.float32(options[option, 3])) if options[option, 1] > 0 else 0.0
        options[option, 0] = (probability + options[option, 0] / total) / 2
        options[option, 2] -= temperature * options[option, 3]
        mean += options[option, 0] * options[option, 2]
        loss -= probability * options[option, 2]
    for option in range(stop - first):
        distribution.slopes[first + option] = options[option, 0] * (mean - options[option, 2]) / n_rows
        options[option, 1] = 0.0
    return loss


@kernel
def _sampled_choice_loss(candidates: Candidates, distribution: Categorical, temperature: float) -> float:
    """Add the gradient of :func:`sb3_hybrid.distributions.losses.sampled_choice_loss`, and return the losses' sum."""
    actions, tables, n_rows, loss = candidates.actions, distribution.tables, len(candidates.start) - 1, 0.0
    for row in range(n_rows):
        start, stop, mean = candidates.start[row], candidates.start[row + 1], 0.0
        for i in range(start, stop):
            mean += (candidates.values[i] - temperature * candidates.log_probs[i]) / (stop - start)
        loss -= mean
        for i in range(start, stop):
            slope = (mean - candidates.values[i] + temperature * candidates.log_probs[i]) / (stop - start - 1) / n_rows
            for choice in range(tables.n_choices):
                first, last = categorical.span(tables, choice)
                if tables.choice_follower[choice] < 0 and tables.choice_rule[choice] == 0:
                    # The slopes add up to 0, so their terms in the probabilities cancel
                    option = first + actions.choices[i, choice]
                    distribution.actor.output_gradients[row, option] += slope
                elif actions.active[i, choice]:
                    categorical.normalize(distribution, row, choice, actions, i)
                    for option in range(first, last):
                        distribution.slopes[option] = -slope * distribution.probs[option]
                    distribution.slopes[first + actions.choices[i, choice]] += slope
                    categorical.add_slopes(distribution, row, choice, actions, i)
    return loss
