"""A layout's operations on torch tensors."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_hybrid.actions.layout.distinct import Distinct
from sb3_hybrid.actions.layout.layout import Layout
from sb3_hybrid.actions.layout.routing import CompactActions, Routing

# Finite, so that a masked option has probability 0 and still gives 0 * log(0) = 0, in gradients too
MASKED = -1e9


class FollowerTables:
    """A layout's ``DrawOrder`` as tensors. Each has a row for each follower, padded to the longest."""

    def __init__(self, layout: Layout, device: th.device | str):
        order, routing = layout.draw_order, layout.routing
        sizes = routing.choice_size[order.followers, None]
        ranks = np.minimum(np.arange(sizes.max()), sizes - 1)
        options = routing.choice_first_option[order.followers, None] + ranks
        place = np.full(routing.n_options, options.size)
        real = np.arange(sizes.max()) < sizes
        place[options[real]] = np.flatnonzero(real)

        def tensor(table: np.ndarray) -> th.Tensor:
            return th.as_tensor(table, device=device)

        self.depth = order.depth
        self.leaders, self.strides, self.offsets = tensor(order.leaders), tensor(order.strides), tensor(order.offsets)
        self.is_leader = tensor(np.arange(order.leaders.shape[1]) < order.n_leaders[:, None])
        self.leader_first_option = tensor(routing.choice_first_option[order.leaders])
        self.ranks, self.options, self._place = tensor(ranks), tensor(options), tensor(place)

    def per_option(self, values: th.Tensor) -> th.Tensor:
        """Spread ``(batch, n_followers, width)`` over ``(batch, n_options)``, with 0 for other choices' options."""
        return nn.functional.pad(values.flatten(1), (0, 1)).index_select(1, self._place)


class TensorLayout:
    """
    :class:`~sb3_hybrid.actions.layout.layout.Layout` for tensors on one device.

    "Per option" means ``(batch, n_options)``, with each choice's options side by side.

    :param env_masks: False if masks only say which entities are there, and so cannot lead to a dead end.
    """

    def __init__(self, layout: Layout, device: th.device | str = "cpu", env_masks: bool = True):
        self.source, self.env_masks = layout, env_masks
        self.all_different = [each.convert(lambda x: th.as_tensor(x, device=device)) for each in layout.all_different]
        self.followers = FollowerTables(layout, device) if layout.has_followers else None
        self.routing: Routing[th.Tensor] = layout.routing.convert(lambda table: th.as_tensor(table, device=device))
        self.device = self.routing.choice_size.device
        self.n_choices, self.n_options = layout.routing.n_choices, layout.routing.n_options
        first_option = self.routing.choice_first_option[self.routing.option_choice]
        self._option_rank = th.arange(self.n_options, device=device) - first_option
        self._declared_totals = th.tensor(layout.declared_totals[None], dtype=th.float32, device=device)
        #: Whether a choice's distribution may depend on those drawn before it.
        self.draws_in_turn = bool(layout.has_followers or layout.sets or layout.all_different)
        self._blank = th.full((1, layout.n_slots + 1), -1.0, device=device)
        self._blank[0, layout.parameter_slot] = 0

    def apply_mask(self, scores: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        """Rule out masked options. A choice with no legal option is left with equal scores."""
        if mask is None:
            return scores
        illegal = mask == 0
        n_bit_options = self.n_options - int(mask.shape[1])
        return scores.masked_fill(nn.functional.pad(illegal, (0, n_bit_options)) if n_bit_options else illegal, MASKED)

    def sum_by_choice(self, per_option: th.Tensor) -> th.Tensor:
        if self.routing.equal_choices:
            return self._stacked(per_option).sum(2)
        return self._reduce(per_option, "sum")

    def log_softmax(self, logits: th.Tensor) -> th.Tensor:
        """Normalise each choice's logits."""
        if self.n_choices == 1:
            return logits.log_softmax(1)
        if self.routing.equal_choices:
            return self._stacked(logits).log_softmax(2).flatten(1)
        shifted = logits - self._reduce(logits.detach(), "amax")[:, self.routing.option_choice]
        return shifted - self.sum_by_choice(shifted.exp()).log()[:, self.routing.option_choice]

    def best_options(self, scores: th.Tensor) -> th.Tensor:
        """Each choice's highest-scoring option. Ties go to the first."""
        if self.routing.equal_choices:
            return self._stacked(scores).argmax(2)
        best = self._reduce(scores, "amax")[:, self.routing.option_choice]
        return self._reduce(th.where(scores < best, self.n_options, self._option_rank), "amin")

    def choices(self, flat: th.Tensor, totals: th.Tensor | None = None) -> th.Tensor:
        """The option that each choice takes in flat actions."""
        scores = self.option_scores(flat)
        return self.fit_sets(self.fit_different(self.best_options(scores), scores), scores, totals)

    def fit_different(self, choices: th.Tensor, scores: th.Tensor, mask: th.Tensor | None = None) -> th.Tensor:
        """Give each entry of ``all_different``, in turn, the best legal option that is left."""
        for each in self.all_different:
            choices = choices.index_copy(1, each.choices, self._take_turns(each, choices, scores, mask)[0])
        return choices

    def mask_taken(self, scores: th.Tensor, choices: th.Tensor, mask: th.Tensor | None) -> th.Tensor:
        """Rule out for each entry of ``all_different`` what those before it took, and what the later ones need."""
        for each in self.all_different:
            taken = 1.0 * (self._option_rank == choices[:, self.routing.option_choice])
            legal, options = self._take_turns(each, choices, taken, mask)[1], each.options.flatten()
            scores = scores.index_copy(1, options, scores[:, options].masked_fill(~legal.flatten(1), MASKED))
        return scores

    def _take_turns(self, each: Distinct, choices: th.Tensor, scores: th.Tensor, mask: Any) -> tuple[Any, Any]:
        looks_ahead, unrolled = mask is not None and self.env_masks, th.compiler.is_compiling() or th.jit.is_tracing()
        return each.take_turns(th, choices, self.routing, scores.detach(), mask, looks_ahead, unrolled)

    def totals(self, moving: th.Tensor | None) -> th.Tensor:
        """The moving totals if there are any, and otherwise those declared, as a batch of one."""
        return self._declared_totals if moving is None else moving

    def fit_sets(self, choices: th.Tensor, scores: th.Tensor, totals: th.Tensor | None) -> th.Tensor:
        return self.source.fit_sets(choices, scores, self.totals(totals), th, self.routing)

    def option_scores(self, flat: th.Tensor) -> th.Tensor:
        """Each option's score in flat actions."""
        return flat.index_select(1, self.routing.option_score_slot) * self.routing.option_score_sign

    def compact(self, flat: th.Tensor) -> CompactActions:
        choices = self.choices(flat)
        head, active = self.routing.heads(choices)
        return CompactActions(choices, self.routing.column_values(flat, head, active) * active)

    def expand(self, actions: CompactActions, slots: th.Tensor | None = None) -> th.Tensor:
        """
        The flat actions for compact ones. Gradients reach the active parameters.

        :param slots: The parameters' slots, if the caller has looked them up already.
        """
        routing = self.routing
        if slots is None:
            slots = routing.parameter_slots(*routing.heads(actions.choices))
        chosen = routing.option_slot[actions.choices + routing.choice_first_option]
        flat = self._blank.expand(slots.shape[0], -1).scatter(1, chosen, 1.0)
        return flat.scatter(1, slots, actions.parameters)[:, :-1]

    def decode_arrays(
        self,
        flat: th.Tensor,
        bounds: th.Tensor | None = None,
        totals: th.Tensor | None = None,
        dtype: th.dtype = th.float64,
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        ``Layout.decode_arrays`` for an exported graph: option indices, and all parameters in native units.

        :param bounds: The current limits, ``(batch, 2, n_parameters)``. They are cut to the declared ranges, and
            rounded inward for integers.
        :param totals: The current totals, which are cut and rounded likewise.
        :param dtype: The precision to compute in.
        """

        def tensor(array: np.ndarray) -> th.Tensor:
            return th.as_tensor(array, dtype=dtype if array.dtype.kind == "f" else None, device=self.device)

        def within(limits: th.Tensor, low: np.ndarray, high: np.ndarray, is_integer: np.ndarray) -> th.Tensor:
            limits = th.minimum(th.maximum(limits.to(dtype), tensor(low)), tensor(high))
            return th.where(tensor(is_integer), th.stack([limits[:, 0].ceil(), limits[:, 1].floor()], 1), limits)

        layout = self.source
        if totals is not None:
            least, most = layout.declared_totals
            totals = within(totals, least, most, np.array([total.is_integer for total in layout.totals]))
        choices = self.choices(flat, totals)
        if bounds is not None:
            bounds = within(bounds, layout.low, layout.high, layout.is_integer)
        slots = flat.index_select(1, tensor(layout.parameter_slot)).to(dtype)
        return choices, layout.scaling.convert(tensor).decode(th, slots, choices, bounds, totals)

    def _stacked(self, per_option: th.Tensor) -> th.Tensor:
        return per_option.reshape(-1, self.n_choices, self.n_options // self.n_choices)

    def _reduce(self, per_option: th.Tensor, how: str) -> th.Tensor:
        # Each choice starts from a value of its own: ONNX has no reduction that ignores the starting value
        start = per_option[:, self.routing.choice_first_option]
        index = self.routing.option_choice.expand_as(per_option)
        if how == "sum":
            return th.zeros_like(start).scatter_add(1, index, per_option)
        return start.scatter_reduce(1, index, per_option, how)
