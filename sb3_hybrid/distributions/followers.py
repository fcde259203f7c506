"""Choices that are drawn in turn (``drawn_after``), on torch tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch as th
from torch import nn

from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.distributions.sets import BitSet
from sb3_hybrid.distributions.tensor_layout import MASKED, TensorLayout

#: How many extra outputs an actor needs for a layout with followers.
CONTEXT_SIZE = 64


class FollowerNet(nn.Module):
    """
    What a follower adds to its ordinary scores, once its leaders are drawn::

        tanh(context + sum of embedding[option of each active leader]) @ readout[its options].T

    ``context`` is ``CONTEXT_SIZE`` outputs of the actor. The cost grows with the sum of the choices' sizes, and not
    with their product. The leaders are those of ``Layout.draw_order``. An inactive one adds nothing.
    """

    n_outputs = CONTEXT_SIZE

    def __init__(self, layout: Layout):
        super().__init__()
        n_options = layout.routing.n_options
        self.embedding = nn.Parameter(th.randn(n_options, CONTEXT_SIZE))
        # Small, like the output layer, so that a new policy is nearly uniform
        self.readout = nn.Parameter(0.001 * th.randn(n_options, CONTEXT_SIZE))

    def forward(self, context: th.Tensor, leaders: th.Tensor, active: th.Tensor, options: th.Tensor) -> th.Tensor:
        """
        :param context: ``(batch, CONTEXT_SIZE)``.
        :param leaders: The options that each follower's leaders took, ``(batch, n_followers, n_leaders)``.
        :param active: Which of those count, in the same shape.
        :param options: Each follower's own options, ``(n_followers, width)``.
        :return: ``(batch, n_followers, width)``.
        """
        seen = (nn.functional.embedding(leaders, self.embedding) * active[..., None]).sum(2)
        hidden, readout = th.tanh(context[:, None] + seen), nn.functional.embedding(options, self.readout)
        return hidden @ readout[0].T if options.shape[0] == 1 else th.einsum("bfd,fwd->bfw", hidden, readout)


class RowFollowerNet(nn.Module):
    """
    The same for entities, where an option's embedding and readout come from the row that it stands for or belongs to.

    It has no weights. ``context`` holds a vector for each option in ``leading`` and ``following``, then its own.
    """

    width = 16

    def __init__(self, layout: Layout):
        super().__init__()
        order, options = layout.draw_order, np.arange(layout.routing.n_options)
        leaders = sorted(set().union(*order.leaders_of.values()))
        self.leading, self.following = (
            options[np.isin(layout.routing.option_choice, own)] for own in (leaders, order.followers)
        )
        #: Each option's vectors, by number.
        self.embedding_at, self.readout_at = np.zeros((2, len(options)), np.int64)
        self.embedding_at[self.leading] = np.arange(len(self.leading))
        self.readout_at[self.following] = len(self.leading) + np.arange(len(self.following))
        self.n_outputs = self.width * (len(self.leading) + len(self.following) + 1)

    def forward(self, context: th.Tensor, leaders: th.Tensor, active: th.Tensor, options: th.Tensor) -> th.Tensor:
        vectors = context.reshape(context.shape[0], -1, self.width)

        def look_up(table: np.ndarray, which: th.Tensor) -> th.Tensor:
            index = th.as_tensor(table, device=which.device)[which].reshape(which.shape[0], -1, 1)
            return vectors.gather(1, index.expand(vectors.shape[0], -1, self.width)).reshape(
                -1, *which.shape[1:], self.width
            )

        hidden = th.tanh(vectors[:, -1:] + (look_up(self.embedding_at, leaders) * active[..., None]).sum(2))
        return (hidden[:, :, None] * look_up(self.readout_at, options[None])).sum(3)


@dataclass(frozen=True)
class OptionScores:
    """
    An actor's scores for a batch of observations, and all that rules options out. It serves any layout.

    Nothing here branches on a tensor's values, so it can be exported.

    :param scores: A logit or other score for each option, ``(batch, n_options)``.
    :param mask: The observations' ``"action_mask"``, if any.
    :param tables: Their ``"action_mask_tables"``, if any.
    :param context: The actor's extra outputs.
    :param net: Without it, followers keep their ordinary scores, and only their masks depend on their leaders.
    :param totals: The observations' ``"action_totals"``, if any.
    """

    layout: TensorLayout
    scores: th.Tensor
    mask: th.Tensor | None = None
    tables: th.Tensor | None = None
    context: th.Tensor | None = None
    net: nn.Module | None = None
    totals: th.Tensor | None = None

    def given(self, choices: th.Tensor) -> th.Tensor:
        """Each option's score when the choices before it are as in ``choices``. A masked option's is ``MASKED``."""
        scores = self.layout.mask_taken(self._given_leaders(choices), choices, self.mask)
        for columns, options, bits in self._sets(scores, choices):
            scores = scores.index_copy(1, options, bits.scores_given(choices[:, columns]))
        return scores

    def _sets(self, scores: th.Tensor, choices: th.Tensor) -> Iterator[tuple[slice, th.Tensor, BitSet]]:
        """Each set's choices, its options, and its distribution."""
        layout, routing = self.layout.source, self.layout.routing
        for index, bits in enumerate(layout.sets, start=len(layout.sums)):
            first, active = routing.choice_first_option[bits.columns], routing.active_choices(choices)[:, bits.columns]
            options, totals = th.stack([first, first + 1], 1).flatten(), self.layout.totals(self.totals)[:, :, index]
            yield bits.columns, options, BitSet.of(scores[:, options], active, totals, int(min(bits.most, bits.size)))

    def _given_leaders(self, choices: th.Tensor) -> th.Tensor:
        layout, followers, scores = self.layout, self.layout.followers, self.scores
        if followers is None:
            return layout.apply_mask(scores, self.mask)
        taken = choices[:, followers.leaders]
        if self.net is not None:
            active = followers.is_leader & layout.routing.active_choices(choices)[:, followers.leaders]
            extra = self.net(self.context, taken + followers.leader_first_option, active, followers.options)
            scores = scores + followers.per_option(extra)
        if self.tables is not None:
            bits = (followers.offsets + (taken * followers.strides).sum(2))[..., None] + followers.ranks
            scores = scores.masked_fill(followers.per_option(1 - read_bits(self.tables, bits)) == 1, MASKED)
        return layout.apply_mask(scores, self.mask)

    def log_probs(self, choices: th.Tensor) -> th.Tensor:
        """Each option's log-probability when the leaders take the options in ``choices``, ``(batch, n_options)``."""
        return self.layout.log_softmax(self.given(choices))

    def pick(self, noise: th.Tensor | None = None) -> th.Tensor:
        """
        Take each choice's best legal option in turn, then the best legal sets of bits: ``(batch, n_choices)``.

        :param noise: Added to the scores. With :func:`gumbel_noise`, the result is a sample from ``log_probs``.
        """
        layout = self.layout
        with th.no_grad():
            scores = layout.apply_mask(self.scores, self.mask)
            choices = layout.best_options(scores if noise is None else scores + noise)
            # Each round settles the next choice of every chain. The noise stays, so settled choices do too.
            for _ in range(0 if layout.followers is None else layout.followers.depth):
                scores = self._given_leaders(choices)
                choices = layout.best_options(scores if noise is None else scores + noise)
            if layout.all_different:
                choices = layout.fit_different(choices, scores if noise is None else scores + noise, self.mask)
            if noise is None:
                return layout.fit_sets(choices, scores, self.totals)
            for columns, options, bits in self._sets(scores, choices):
                choices[:, columns] = bits.sample(noise[:, options])
        return choices

    def settle(self, choices: th.Tensor) -> th.Tensor:
        """Give each inactive choice a legal option. A leader then has only one, which its followers' masks need."""
        layout = self.layout
        if layout.followers is None or self.tables is None:
            return choices
        active = layout.routing.active_choices(choices)
        even = replace(self, scores=th.zeros_like(self.scores), net=None)
        for _ in range(layout.followers.depth):
            choices = th.where(active, choices, layout.best_options(even.given(choices)))
        return choices

    def repeat(self, n: int) -> "OptionScores":
        """Each row ``n`` times in succession, to score ``n`` settings of the choices for each observation."""
        scores, mask, tables, context, totals = (
            None if rows is None else rows.repeat_interleave(n, 0)
            for rows in (self.scores, self.mask, self.tables, self.context, self.totals)
        )
        assert scores is not None
        return OptionScores(self.layout, scores, mask, tables, context, self.net, totals)


def gumbel_noise(like: th.Tensor) -> th.Tensor:
    """The argmax of logits plus this noise is a sample from their softmax."""
    return th.rand_like(like).clamp_min_(1e-20).log_().neg_().log_().neg_()


def read_bits(tables: th.Tensor, bits: th.Tensor) -> th.Tensor:
    """Flags of packed tables, 0 or 1, at positions ``(batch, ...)``. Arithmetic exports where shifts do not."""
    packed = tables.gather(1, bits.flatten(1) // 8).long().reshape(bits.shape)
    return packed // th.tensor([1, 2, 4, 8, 16, 32, 64, 128], device=bits.device)[bits % 8] % 2
