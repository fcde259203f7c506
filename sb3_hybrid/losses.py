"""Losses as pure functions of tensors."""

import torch as th

MIN_TEMPERATURE = 1e-8


def clipped_surrogate(log_ratio: th.Tensor, advantages: th.Tensor, clip_range: float) -> th.Tensor:
    """
    PPO's policy loss, -mean(min(r·A, clip(r, 1 - ε, 1 + ε)·A)). Schulman et al., https://arxiv.org/abs/1707.06347

    :param log_ratio: ``(batch,)``, the log of r = π(a|s) / π_old(a|s).
    :param advantages: ``(batch,)``.
    :param clip_range: ε.
    """
    assert log_ratio.shape == advantages.shape
    ratio = log_ratio.exp()
    return -th.minimum(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages).mean()


def value_loss(values: th.Tensor, old_values: th.Tensor, returns: th.Tensor, clip_range: float | None) -> th.Tensor:
    """The mean squared error of values that are first kept within ``clip_range`` of the old ones, if it is given."""
    assert values.shape == returns.shape
    if clip_range is not None:
        values = old_values + (values - old_values).clamp(-clip_range, clip_range)
    return (values - returns).square().mean()


def critic_loss(values: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """
    The mean squared error of each critic, summed over critics.

    :param values: ``(n_critics, batch)``.
    :param targets: ``(batch,)``.
    """
    assert values.shape[1:] == targets.shape
    return (values - targets).square().sum() / len(targets)


def ranking_loss(scores: th.Tensor, values: th.Tensor, weights: th.Tensor) -> th.Tensor:
    """
    Σ w·(Q* - Q)·max(0, 1 - (s* - s)) for each row, where * marks the candidate of highest value.

    It teaches a deterministic actor its choice: the best candidate should outscore each other by 1, and a mistake
    costs the value that it loses. Unlike an expectation under a softmax, it keeps its gradient when the actor is
    sure and wrong. No gradient reaches ``values``.

    :param scores: ``(batch, n_candidates)``, the actor's s.
    :param values: The critic's Q, of the same shape.
    :param weights: w, of the same shape. A candidate with weight 0 takes no part.
    """
    assert scores.shape == values.shape == weights.shape
    values = values.detach()
    best_value, best = values.masked_fill(weights == 0, -th.inf).max(1, keepdim=True)
    return (weights * (best_value - values) * (1 + scores - scores.gather(1, best)).relu()).sum(1)


def soft_choice_loss(log_probs: th.Tensor, values: th.Tensor, temperature: float, legal: th.Tensor) -> th.Tensor:
    """
    SAC's loss for the choices, -Σ π·(Q - α·log π) for each row, over all candidates. No gradient reaches ``values``.

    Its true gradient weights each candidate by π, so one that the policy has given up stays given up however good it
    becomes. Here the weight is the mean of π and the loss's minimiser, softmax(Q / α). They agree at the minimum.

    :param log_probs: ``(batch, n_candidates)``, log π.
    :param values: Q, of the same shape.
    :param temperature: α.
    :param legal: Which candidates take part, of the same shape.
    """
    assert log_probs.shape == values.shape == legal.shape
    with th.no_grad():
        probs, soft_values = log_probs.exp(), values - temperature * log_probs
        ideal = (values / max(temperature, MIN_TEMPERATURE)).masked_fill(~legal, -th.inf).softmax(1)
        blend = (probs + ideal) / 2
        slope = blend * ((blend * soft_values).sum(1, keepdim=True) - soft_values)
    return (slope * (log_probs - log_probs.detach()) - probs * soft_values).sum(1)


def sampled_choice_loss(log_probs: th.Tensor, values: th.Tensor, temperature: float) -> th.Tensor:
    """
    The same loss, for candidates drawn from π. Its gradient is the score-function estimate, with the mean of the other
    candidates as each one's baseline.

    :param log_probs: ``(batch, n_candidates)``, log π.
    :param values: Q, of the same shape.
    :param temperature: α.
    """
    assert log_probs.shape == values.shape
    soft_values = (values - temperature * log_probs).detach()
    mean = soft_values.mean(1, keepdim=True)
    slope = (mean - soft_values) / (values.shape[1] - 1)
    return (slope * (log_probs - log_probs.detach())).sum(1) - mean.squeeze(1)
