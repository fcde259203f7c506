"""Exact expectations over choices that depend on each other, for the entropy and KL of a layout with followers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch as th

from sb3_hybrid.distributions.followers import OptionScores
from sb3_hybrid.distributions.tensor_layout import MASKED

Conditions = Mapping[int, Sequence[int]]


class Enumeration:
    """
    Each choice's distribution for every combination of its leaders. Time and memory grow with their product.

    :ivar log_probs: For each choice, ``(batch, *its leaders' sizes, its size)``.
    """

    def __init__(self, scores: OptionScores):
        self._layout, self._device = scores.layout.source, scores.scores.device
        self._order = self._layout.draw_order
        self._order.check_size("an exact entropy or KL")
        masked = scores.layout.apply_mask(scores.scores, scores.mask)
        self.log_probs = [masked[:, self._layout.options_of(c)] for c in range(len(self._layout.tree.choices))]
        for row, follower in enumerate(self._order.followers.tolist()):
            self.log_probs[follower] = self._table(scores, row, follower)
        self.log_probs = [logits.log_softmax(-1) for logits in self.log_probs]
        self.probs = [log_probs.exp() for log_probs in self.log_probs]

    def sum_over_choices(self, values: Sequence[th.Tensor]) -> th.Tensor:
        """The expected sum over active choices of ``values``, each ``(batch, *the choice's leaders' sizes)``."""
        terms = []
        for choice, value in enumerate(values):
            weights = self._probability(self._layout.rules.conditions(choice), self._order.leaders_of.get(choice, ()))
            terms.append((weights * value).reshape(len(value), -1).sum(1))
        return th.stack(terms).sum(0)

    def head_weights(self) -> th.Tensor:
        """Each head's probability of being active, ``(batch, n_heads)``."""
        routing = self._layout.routing
        weights = self.probs[0].new_zeros(len(self.probs[0]), routing.n_heads)
        if not routing.option_head_count.any():
            return weights
        owner = np.append(routing.option_choice, -1)[routing.head_option]
        for choice, rule in np.unique(np.stack([owner, routing.head_rule], 1), axis=0).tolist():
            heads = np.flatnonzero((owner == choice) & (routing.head_rule == rule))
            if choice < 0:
                weights[:, heads] = self._probability(routing.conditions(rule), ())[:, None]
            else:
                options = routing.head_option[heads] - routing.choice_first_option[choice]
                weights[:, heads] = self._probability(routing.conditions(rule), (choice,))[:, options]
        return weights

    def _table(self, scores: OptionScores, row: int, follower: int) -> th.Tensor:
        """A follower's masked logits."""
        layout, leaders = self._layout, self._order.leaders_of[follower]
        shape, own = self._order.table_shape(follower), layout.options_of(follower)
        settings = np.indices(shape[:-1]).reshape(len(leaders), -1).T
        logits = scores.scores[:, None, own].expand(-1, len(settings), -1)
        if scores.net is not None:
            active = np.ones(settings.shape, bool)
            for column, leader in enumerate(leaders):
                # A condition on any other choice holds whenever the follower is active
                for other, options in layout.rules.conditions(leader).items():
                    if other in leaders:
                        active[:, column] &= np.isin(settings[:, leaders.index(other)], options)
            taken = settings + layout.routing.choice_first_option[list(leaders)]
            inputs = (th.as_tensor(each, device=self._device)[None] for each in (taken, active, np.r_[own]))
            logits = logits + scores.net(scores.context, *inputs)
        if scores.mask is not None and own.stop <= scores.mask.shape[1]:
            logits = logits.masked_fill(scores.mask[:, None, own] == 0, MASKED)
        if scores.tables is not None:
            start, size = int(self._order.offsets[row]) // 8, math.prod(shape)
            packed = scores.tables[:, start : start + (size + 7) // 8, None].to(th.uint8)
            flags = (packed >> th.arange(8, dtype=th.uint8, device=self._device)) & 1
            logits = logits.masked_fill(flags.flatten(1)[:, :size].reshape(logits.shape) == 0, MASKED)
        return logits.reshape(-1, *shape)

    def _probability(self, conditions: Conditions, keep: Sequence[int]) -> th.Tensor:
        """P(the conditions hold, and the choices in ``keep`` take each combination), by variable elimination."""
        leaders_of, needed = self._order.leaders_of, {*conditions, *keep}
        for follower in reversed(leaders_of):
            if follower in needed:
                needed.update(leaders_of[follower])
        choices = [choice for choice in self._order.order.tolist() if choice in needed]
        joint = self.probs[0].new_ones(len(self.probs[0]))
        axes: list[int] = []
        for step, choice in enumerate(choices):
            factor = self.probs[choice]
            if choice in conditions:
                factor = factor * factor.new_tensor(np.isin(np.arange(factor.shape[-1]), conditions[choice]))
            still_needed = set(keep).union(*(leaders_of.get(later, ()) for later in choices[step + 1 :]))
            label = {each: index for index, each in enumerate([*axes, choice])}
            before, own = list(range(len(axes))), [label[each] for each in (*leaders_of.get(choice, ()), choice)]
            axes = [each for each in label if each in still_needed]
            joint = th.einsum(joint, [..., *before], factor, [..., *own], [..., *map(label.get, axes)])
        return joint
