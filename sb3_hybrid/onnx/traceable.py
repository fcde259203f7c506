"""A copy of a policy that ``torch.export`` can follow: on the CPU, and with no branch on a tensor's values."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import BasePolicy
from torch import nn


def cpu_copy(policy: BasePolicy) -> BasePolicy:
    """A copy for acting, on the CPU."""
    known: dict[int, Any] = {}
    for value in (value for module in policy.modules() for value in vars(module).values()):
        # SB3's distributions keep their last result, which deepcopy refuses if it has gradients
        if isinstance(value, Distribution | MaskableDistribution):
            known[id(value)] = copy.copy(value)
        elif isinstance(value, th.optim.Optimizer):
            known[id(value)] = None
    return copy.deepcopy(policy, known).cpu().requires_grad_(False)


def traceable_copy(policy: BasePolicy) -> Any:
    """Tracing leaves placeholders wherever a policy keeps a tensor, so it needs a copy of its own."""
    traceable: Any = cpu_copy(policy)
    traceable.set_training_mode(False)
    if hasattr(traceable, "spaces"):
        traceable.spaces.tensors(traceable.device)  # now, rather than while tracing
    if hasattr(traceable, "lstm_actor"):
        traceable._process_sequence = _lstm_step
    return traceable


@contextmanager
def unchecked_distributions() -> Iterator[None]:
    """torch's distributions check their arguments by branching on them."""
    before = th.distributions.Distribution._validate_args
    th.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        th.distributions.Distribution.set_default_validate_args(before)


def _lstm_step(features: th.Tensor, state: Any, episode_starts: Any, lstm: nn.LSTM) -> tuple[th.Tensor, Any]:
    """One step of each sequence. The graph's caller starts an episode by passing a state of zeros."""
    hidden, cells = [], []
    for layer, weights in enumerate(lstm.all_weights):
        features, cell = th.lstm_cell(features, (state[0][layer], state[1][layer]), *weights)
        hidden.append(features)
        cells.append(cell)
    return features, (th.stack(hidden), th.stack(cells))
