"""Several settings of the choices for each observation, for a critic to compare."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_hybrid.actions.routing import Routing
from sb3_hybrid.policies.base import PolicySpaces
from sb3_hybrid.tensor_layout import TensorLayout


class Candidates(NamedTuple):
    """
    Settings of all the choices, with the heads that they make active.

    Tensors are ``(batch, n_candidates, n_choices or n_columns)``. A batch of 1 serves every observation.
    """

    choices: th.Tensor
    option: th.Tensor
    option_active: th.Tensor
    head: th.Tensor
    head_active: th.Tensor

    @classmethod
    def of(cls, layout: TensorLayout, choices: th.Tensor) -> "Candidates":
        """Look up ``(batch, n_candidates, n_choices)`` option indices."""
        routing, rows, shape = layout.routing, choices.flatten(0, 1), (*choices.shape[:2], -1)
        head, active = routing.heads(rows)
        return cls(
            choices,
            choices + routing.choice_first_option,
            routing.active_choices(rows).float().view(shape),
            head.view(shape),
            active.float().view(shape),
        )

    def total(self, per_option: th.Tensor) -> th.Tensor:
        """Sum ``(batch, n_options)`` values over each candidate's active choices, as for a joint log-probability."""
        return (_take(per_option, self.option) * self.option_active).sum(2)

    def columns(self, per_head: th.Tensor) -> th.Tensor:
        """Lay ``(batch, n_heads)`` values out in each candidate's columns. Inactive columns hold any of them."""
        return _take(per_head, self.head)


def _take(values: th.Tensor, index: th.Tensor) -> th.Tensor:
    return values.gather(1, index.flatten(1).expand(values.shape[0], -1)).view(-1, *index.shape[1:])


class CandidateSource:
    """
    Gives every distinct setting of the choices when they are few, and a sample of them otherwise.

    :param spaces: The policy's spaces.
    :param max_exact: The most settings to list.
    :param n_sampled: How many to sample when there are more.
    """

    def __init__(self, spaces: PolicySpaces, max_exact: int = 16, n_sampled: int = 4):
        if n_sampled < 2:
            raise ValueError(f"n_sampled_options is {n_sampled}, and options are learned by comparison. Use 2 or more.")
        self._spaces = spaces
        self.n_sampled = n_sampled
        self._table = list_settings(spaces.layout.routing, max(max_exact, 1))
        self.exact = self._table is not None
        self._every: Candidates | None = None
        if self.exact:
            self.every(th.device("cpu"))  # now, so that tracing a policy finds constants

    def every(self, device: th.device) -> Candidates:
        """All settings, legal or not. Only for an ``exact`` source."""
        if self._every is None or self._every.choices.device != device:
            self._every = Candidates.of(self._spaces.tensors(device), th.as_tensor(self._table, device=device)[None])
        return self._every

    def even_weights(self, mask: th.Tensor | None, device: th.device) -> th.Tensor:
        """For :meth:`every` setting, its chance when choices are even among legal options. 0 marks a masked one."""
        return self.every(device).total(uniform_log_probs(self._spaces.tensors(device), mask)).exp()

    def rivals(self, choices: th.Tensor, mask: th.Tensor | None) -> tuple[Candidates, th.Tensor]:
        """
        Candidates that include ``(batch, n_choices)`` choices, and ``(batch, n_candidates)`` weights for them.

        The weights sum to 1, favour no option, and leave out what is masked.
        """
        if self.exact:
            return self.every(choices.device), self.even_weights(mask, choices.device).expand(len(choices), -1)
        layout = self._spaces.tensors(choices.device)
        uniform = uniform_log_probs(layout, mask).expand(len(choices), -1)
        # Redraw about two choices of each rival, so that a difference in value can be put down to them
        redrawn = draw_choices(layout, uniform, self.n_sampled)
        kept = th.rand(redrawn.shape, device=choices.device) >= 2 / layout.n_choices
        kept[:, 0] = True
        candidates = Candidates.of(layout, th.where(kept, choices[:, None], redrawn))
        return candidates, uniform.new_full(redrawn.shape[:2], 1 / self.n_sampled)


def uniform_log_probs(layout: TensorLayout, mask: th.Tensor | None) -> th.Tensor:
    """Per-option log-probabilities of choosing evenly among legal options. With no mask, a batch of 1."""
    zeros = th.zeros(1 if mask is None else mask.shape[0], layout.n_options, device=layout.device)
    return layout.log_softmax(layout.apply_mask(zeros, mask))


def perturb(logits: th.Tensor) -> th.Tensor:
    """Add Gumbel noise, after which each choice's highest score is a sample from its softmax."""
    return logits - th.rand_like(logits).clamp_min_(1e-20).log_().neg_().log_()


def draw_choices(layout: TensorLayout, logits: th.Tensor, n: int) -> th.Tensor:
    """Sample ``(batch, n, n_choices)`` option indices from masked logits."""
    return layout.best_options(perturb(logits.detach().repeat_interleave(n, 0))).view(len(logits), n, -1)


def list_settings(routing: Routing[np.ndarray], limit: int) -> np.ndarray | None:
    """Each distinct setting of the choices, with 0 for inactive ones; None if there are more than ``limit``."""
    settings = np.zeros((1, routing.n_choices), np.int64)
    # Varying one choice can make another active, so go round until nothing is new
    while True:
        known = len(settings)
        for choice, size in enumerate(routing.choice_size):
            active = settings[routing.active_choices(settings)[:, choice]]
            if len(active) and size > limit:
                return None
            varied = active.repeat(size, 0)
            varied[:, choice] = np.tile(np.arange(size), len(active))
            settings = np.unique(np.vstack([settings, varied * routing.active_choices(varied)]), axis=0)
            if len(settings) > limit:
                return None
        if len(settings) == known:
            return settings
