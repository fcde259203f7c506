"""Losses as pure functions of tensors."""

import math

import torch as th

MIN_TEMPERATURE = 1e-8
LARGEST_RATIO = 3.0
# Finite, so that a group of which nothing takes part gives no NaN
ABSENT = -1e30


def clipped_surrogate(log_ratio: th.Tensor, advantages: th.Tensor, clip_range: float) -> th.Tensor:
    """
    PPO's policy loss, -mean(min(r·A, clip(r, 1 - ε, 1 + ε)·A)). Schulman et al., https://arxiv.org/abs/1707.06347

    :param log_ratio: ``(batch,)``, the log of r = π(a|s) / π_old(a|s). With a column for each of several factors of
        the action, their losses are added up, as in H-PPO: Fan et al., https://arxiv.org/abs/1903.01344
    :param advantages: Of the same shape.
    :param clip_range: ε.
    """
    assert log_ratio.shape == advantages.shape
    ratio = log_ratio.exp()
    return -th.minimum(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages).mean(0).sum()


def penalized_surrogate(log_ratio: th.Tensor, advantages: th.Tensor, kl_coef: float) -> th.Tensor:
    """
    The same paper's loss with a penalty in place of clipping: mean(β·(r - 1 - log r) - r·A), where β weighs the KL.

    An action then moves by more for a larger advantage, where clipping moves all alike. Past ``LARGEST_RATIO``, r goes
    on along its tangent in log r, so that no one sample outweighs the batch.
    """
    assert log_ratio.shape == advantages.shape
    capped = log_ratio.clamp(max=math.log(LARGEST_RATIO))
    ratio = capped.exp() + LARGEST_RATIO * (log_ratio - capped)
    return (kl_coef * (ratio - 1 - log_ratio) - ratio * advantages).mean(0).sum()


def value_loss(values: th.Tensor, old_values: th.Tensor, returns: th.Tensor, clip_range: float | None) -> th.Tensor:
    """Each column's mean squared error, for values that are first kept within any ``clip_range`` of the old ones."""
    assert values.shape == returns.shape
    if clip_range is not None:
        values = old_values + (values - old_values).clamp(-clip_range, clip_range)
    return (values - returns).square().mean(0)


def critic_loss(errors: th.Tensor, group_size: int = 1, shared_weight: float | th.Tensor = 1.0) -> th.Tensor:
    """
    The mean squared TD error, summed over critics and their outputs, with less weight on what a group has in common.

    If the steps of a group share their luck, that is mostly their mean error, and their differences are due to their
    actions. This is generalised least squares: the true values minimise it for any weight above 0.

    :param errors: ``(n_critics, batch, n_outputs)``. Each run of ``group_size`` rows is a group.
    :param shared_weight: The weight of a group's mean, or one for each output.
    """
    size = errors.shape[1]
    means = errors[:, : size - size % group_size].unflatten(1, (-1, group_size)).mean(2)
    return (errors.square().sum() - group_size * ((1 - shared_weight) * means.square()).sum()) / size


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
    SAC's loss for one choice, -Σ π·(Q - α·log π) for each row, over its options. No gradient reaches ``values``.

    Its true gradient weights each option by π, so one that the policy has given up stays given up however good it
    becomes. Here the weight is the mean of π and the loss's minimiser, softmax(Q / α). They agree at the minimum.

    :param log_probs: ``(batch, n_options)``, log π.
    :param values: Q, of the same shape.
    :param temperature: α.
    :param legal: Which options take part, of the same shape.
    """
    assert log_probs.shape == values.shape == legal.shape
    with th.no_grad():
        probs, soft_values = log_probs.exp() * legal, values - temperature * log_probs
        ideal = (values / max(temperature, MIN_TEMPERATURE)).masked_fill(~legal, ABSENT).softmax(1) * legal
        blend = (probs + ideal) / 2
        slope = blend * ((blend * soft_values).sum(1, keepdim=True) - soft_values)
    return (slope * (log_probs - log_probs.detach()) - probs * soft_values).sum(1)


def soft_choices_loss(
    log_probs: th.Tensor,
    values: th.Tensor,
    temperature: float,
    made: th.Tensor,
    places: th.Tensor,
    shape: tuple[int, int],
) -> th.Tensor:
    """
    The sum of :func:`soft_choice_loss` over several choices, each judged with the others following the policy.

    Independent choices cannot make every distribution over their combinations, so a softmax over those is the wrong
    ideal. Choice by choice it is the right one: the gradient vanishes where that of SAC's own loss does.

    :param log_probs: ``(batch, n_candidates, n_choices)``, log π of each choice, and 0 where it is inactive.
    :param values: Q, ``(batch, n_candidates)``.
    :param temperature: α.
    :param made: Shaped like ``log_probs``: whether the candidate is legal, and the choice active.
    :param places: ``(n_candidates, n_choices)``, the option's place in a table with a row for each decision. A choice
        is one decision, or one for each setting of its leaders.
    :param shape: That table's shape.
    """
    places, size = places.flatten().expand(len(values), -1), shape[0] * shape[1]

    def by_option(each: th.Tensor) -> th.Tensor:
        return each.new_zeros(len(values), size).scatter_add(1, places, each.flatten(1)).view(-1, shape[1])

    with th.no_grad():
        others = log_probs.sum(2, keepdim=True) - log_probs
        chances = _shares(others.masked_fill(~made, ABSENT).flatten(1), places, size).view_as(made) * made
        option_values = by_option(chances * (values[..., None] - temperature * others))
    losses = soft_choice_loss(by_option(chances * log_probs), option_values, temperature, by_option(chances) > 0)
    return losses.view(len(values), -1).sum(1)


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


@th.no_grad()
def parameter_weights(
    even: th.Tensor, preferences: th.Tensor, heads: th.Tensor, active: th.Tensor, n_heads: int, greedy: bool = False
) -> th.Tensor:
    """
    How much each parameter of each candidate counts in an actor's loss, ``(batch, n_candidates, n_columns)``.

    A head's total is its chance of being active when choices are even, so an unlikely option's parameters still learn.
    The candidates that share a head split that total by the policy, so it learns what suits those that are played.

    :param even: ``(batch, n_candidates)``, each candidate's chance when choices are even among legal options.
    :param preferences: The policy's log-probabilities, of the same shape.
    :param heads: Each candidate's heads, with a batch of 1 if all observations have the same.
    :param active: Whether they count, of the same shape.
    :param greedy: Give all to the most preferred candidate, as a deterministic policy does.
    """
    own = even[..., None] * active
    own, heads = own.expand(len(preferences), -1, -1), heads.flatten(1).expand(len(preferences), -1)
    totals = own.new_zeros(len(own), n_heads).scatter_add(1, heads, own.flatten(1)).gather(1, heads)
    shares = _shares(th.where(own > 0, preferences[..., None], ABSENT).flatten(1), heads, n_heads, greedy)
    return (totals * shares).view_as(own) * (own > 0)


def _shares(scores: th.Tensor, groups: th.Tensor, n_groups: int, greedy: bool = False) -> th.Tensor:
    """In each row, the softmax among the scores of each group, or equal shares for its highest."""
    blank = scores.new_zeros(len(scores), n_groups)
    behind = scores - blank.scatter_reduce(1, groups, scores, "amax", include_self=False).gather(1, groups)
    weights = (behind == 0).float() if greedy else behind.exp()
    return weights / blank.scatter_add(1, groups, weights).gather(1, groups)
