"""What HybridPPO logs of an update."""

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import explained_variance

from sb3_hybrid.algorithms.option_usage import log_option_usage
from sb3_hybrid.backends.ppo import Report, Settings
from sb3_hybrid.buffers.rollout import HybridRolloutBuffer, merge_steps
from sb3_hybrid.policies.on_policy import HybridPolicy


def log_update(
    logger: Logger,
    buffer: HybridRolloutBuffer,
    policy: HybridPolicy,
    settings: Settings,
    means: Report,
    last_epoch: list[Report],
) -> None:
    """Under SB3's names. As there, KL covers the last epoch, and loss the last minibatch."""
    layout, last = buffer.action_space.layout, last_epoch[-1]
    figures = means._asdict()
    figures |= {name: np.mean([getattr(each, name) for each in last_epoch]) for name in figures if "kl" in name}
    bonus = settings.ent_coef_discrete * last.entropy_discrete + settings.ent_coef_continuous * last.entropy_continuous
    figures["loss"] = last.policy_gradient_loss + settings.vf_coef * last.value_loss - bonus
    figures["entropy_loss"] = -means.entropy_discrete - means.entropy_continuous
    figures["explained_variance"] = explained_variance(buffer.values.ravel(), buffer.returns.ravel())
    if layout.routing.option_head_count.any():
        figures["std"] = policy.log_std.detach().exp().mean().item()
    for name in ("clip_range", "clip_range_vf", "ent_coef_discrete", "ent_coef_continuous"):
        if getattr(settings, name) is not None:
            figures[name] = getattr(settings, name)
    for name, value in figures.items():
        logger.record(f"train/{name}", float(value))
    log_option_usage(logger, layout, merge_steps(buffer.choices))
