"""Losses as pure functions of tensors."""

import torch as th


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
