"""Several settings of the choices for each observation, for a critic to compare."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.distributions.followers import OptionScores, gumbel_noise
from sb3_hybrid.distributions.tensor_layout import TensorLayout
from sb3_hybrid.policies.base import PolicySpaces

# A lead in score that Gumbel noise cannot overturn
CERTAIN = 100.0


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

    @classmethod
    def sampled(cls, logits: OptionScores, n: int) -> "Candidates":
        """``n`` samples for each observation."""
        repeated = logits.repeat(n)
        return cls.of(logits.layout, repeated.pick(gumbel_noise(repeated.scores)).view(len(logits.scores), n, -1))

    def log_probs(self, logits: OptionScores) -> th.Tensor:
        """Each choice's log-probability, given its leaders, and 0 where it is inactive."""
        if not logits.layout.draws_in_turn:  # one softmax serves all candidates
            return _take(logits.log_probs(self.choices[:, 0]), self.option) * self.option_active
        size = logits.scores.shape[0]
        choices, option = (each.expand(size, -1, -1).flatten(0, 1) for each in (self.choices, self.option))
        repeated = logits.repeat(self.choices.shape[1])
        per_option = repeated.log_probs(repeated.settle(choices))
        return per_option.gather(1, option).view(-1, *self.choices.shape[1:]) * self.option_active

    def best(self, values: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """The choices of the candidate of highest value, among those with a weight, ``(batch, n_choices)``."""
        best = values.masked_fill(weights == 0, -th.inf).argmax(1)
        return self.choices.expand(len(best), -1, -1)[th.arange(len(best)), best]

    def leads(self, scores: OptionScores, best: th.Tensor) -> th.Tensor:
        """
        By how much each candidate outscores the ``best`` choices.

        Choices are made one at a time, so only those count that both make, after the same options of their leaders.
        """
        layout, per_option = scores.layout, replace(scores, mask=None, tables=None).given(best)
        best_scores = per_option.gather(1, best + layout.routing.choice_first_option)
        comparable = self.option_active * layout.routing.active_choices(best)[:, None]
        if layout.followers is not None:
            differs = (self.choices != best[:, None]) & (comparable > 0)
            differs = differs[..., layout.followers.leaders] & layout.followers.is_leader
            comparable[..., layout.source.draw_order.followers] *= ~differs.any(3)
        return ((_take(per_option, self.option) - best_scores[:, None]) * comparable).sum(2)

    def total(self, per_option: th.Tensor) -> th.Tensor:
        """Sum ``(batch, n_options)`` values over each candidate's active choices, as for a joint score."""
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
    :ivar settings: If ``exact``, all settings, ``(n_settings, n_choices)``.
    :ivar decisions: For each of their entries, a number for that choice after those options of its leaders.
    """

    def __init__(self, spaces: PolicySpaces, max_exact: int = 16, n_sampled: int = 4):
        if n_sampled < 2:
            raise ValueError(f"n_sampled_options is {n_sampled}, and options are learned by comparison. Use 2 or more.")
        self._spaces = spaces
        self.n_sampled = n_sampled
        self.settings = list_settings(spaces.layout, max(max_exact, 1))
        self.exact = self.settings is not None
        self._every: Candidates | None = None
        if self.settings is not None:
            self.decisions = _number_decisions(spaces.layout, self.settings)
            self.every(th.device("cpu"))  # now, so that tracing a policy finds constants

    def every(self, device: th.device) -> Candidates:
        """All settings, legal or not. Only for an ``exact`` source."""
        if self._every is None or self._every.choices.device != device:
            self._every = Candidates.of(self._spaces.tensors(device), th.as_tensor(self.settings, device=device)[None])
        return self._every

    def places(self, device: th.device) -> tuple[th.Tensor, tuple[int, int]]:
        """The place of each entry of ``settings`` in a table with a row for each decision, and that table's shape."""
        width = int(self._spaces.layout.routing.choice_size.max())
        return th.as_tensor(self.decisions * width + self.settings, device=device), (self.decisions.max() + 1, width)

    def even_scores(self, obs: Any, device: th.device, batch_size: int = 1) -> OptionScores:
        """Logits that are even among legal options. With no masks, ``batch_size`` rows will do for all observations."""
        mask, n_options = self._spaces.mask(obs), self._spaces.layout.routing.n_options
        zeros = th.zeros(batch_size if mask is None else mask.shape[0], n_options, device=device)
        return self._spaces.option_scores(obs, zeros)

    def even_weights(self, obs: Any, device: th.device) -> th.Tensor:
        """For :meth:`every` setting, its chance when choices are even among legal options. 0 marks a masked one."""
        return self.every(device).log_probs(self.even_scores(obs, device)).sum(2).exp()

    def rivals(self, choices: th.Tensor, obs: Any) -> tuple[Candidates, th.Tensor]:
        """
        Candidates that include ``(batch, n_choices)`` choices, and ``(batch, n_candidates)`` weights for them.

        The weights sum to 1, favour no option, and leave out what is masked.
        """
        if self.exact:
            return self.every(choices.device), self.even_weights(obs, choices.device).expand(len(choices), -1)
        even = self.even_scores(obs, choices.device, len(choices)).repeat(self.n_sampled)
        layout, shape = even.layout, (len(choices), self.n_sampled, choices.shape[1])
        # Redraw about two choices of each rival, so that a difference in value can be put down to them
        kept = th.rand(shape, device=choices.device) >= 2 / layout.n_choices
        kept[:, 0] = True
        options = (choices + layout.routing.choice_first_option).repeat_interleave(self.n_sampled, 0)
        rivals = replace(even, scores=even.scores.scatter(1, options, CERTAIN * kept.flatten(0, 1)))
        candidates = Candidates.of(layout, rivals.pick(gumbel_noise(even.scores)).view(shape))
        return candidates, even.scores.new_full(shape[:2], 1 / self.n_sampled)


def list_settings(layout: Layout, limit: int) -> np.ndarray | None:
    """Each distinct setting of the choices, with 0 for inactive ones; None if there are more than ``limit``."""
    settings = np.zeros((1, layout.routing.n_choices), np.int64)
    if layout.tree.hidden or layout.sets or layout.all_different:  # most of the settings listed would be illegal
        return None
    # Varying one choice can make another active, so go round until nothing is new
    while True:
        known = len(settings)
        for choice, size in enumerate(layout.routing.choice_size):
            active = settings[layout.active_choices(settings)[:, choice]]
            if len(active) and size > limit:
                return None
            varied = active.repeat(size, 0)
            varied[:, choice] = np.tile(np.arange(size), len(active))
            settings = np.unique(np.vstack([settings, varied * layout.active_choices(varied)]), axis=0)
            if len(settings) > limit:
                return None
        if len(settings) == known:
            return settings


def _number_decisions(layout: Layout, settings: np.ndarray) -> np.ndarray:
    numbers: dict[tuple[int, ...], int] = {}
    leaders = [list(layout.draw_order.leaders_of.get(choice, ())) for choice in range(settings.shape[1])]
    keys = [(choice, *setting[own]) for setting in settings for choice, own in enumerate(leaders)]
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys]).reshape(settings.shape)
