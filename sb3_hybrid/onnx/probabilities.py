"""The probability of each option, from whichever kind of policy."""

from typing import Any

import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Bernoulli, Categorical

from sb3_hybrid.policies.base import ConstrainedPolicy


def option_probabilities(
    policy: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], choices: th.Tensor, counts: list[int]
) -> list[th.Tensor]:
    """
    Return ``(batch, n_options)`` for each choice, given the options that its leaders took.

    A policy with no distribution over options gives 1 to its pick.

    :param arguments: What the policy's ``_predict`` took: the observation, and an LSTM's state.
    :param keywords: What else it took: MaskablePPO's masks.
    :param choices: The option that each choice took.
    :param counts: How many options each has.
    """
    if isinstance(policy, ConstrainedPolicy) and policy.samples_choices:
        return list(policy.outputs(*arguments).scores.log_probs(choices)[:, : sum(counts)].exp().split(counts, 1))
    if isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):  # one of SB3's own
        result: Any = policy.get_distribution(*arguments, **keywords)
        distribution = result[0] if isinstance(policy, RecurrentActorCriticPolicy) else result
        parts = getattr(distribution, "distributions", None) or distribution.distribution
        if isinstance(parts, Bernoulli):
            return list(th.stack([1 - parts.probs, parts.probs], 2).unbind(1))
        if isinstance(parts, Categorical | list):
            return [part.probs for part in (parts if isinstance(parts, list) else [parts])]
    return [(choices[:, index, None] == th.arange(count)).float() for index, count in enumerate(counts)]
