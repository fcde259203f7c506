"""The network for entities: each row goes through its kind's weights, and sees the other rows."""

import math
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_hybrid.policies.wiring import Link, Place, Wiring, group_places

DEFAULT_WIDTHS = [32, 32, 32]
# Below any activation, so that a maximum passes over what is absent
ABSENT = -1e9
# What a row sees of its place in a list: how near the start it is, how near the end, and how far along
N_PLACE_FEATURES, PLACE_GAIN = 3, 3.0
# What its first layer sees of each feature of its pairs: the greatest and the least. A sum misleads at other sizes.
N_EXTREMES = 2


class Edges(NamedTuple):
    """A :class:`Link` for a batch. ``features`` and ``linked`` have an axis for each kind, or one for the edges."""

    features: th.Tensor
    linked: th.Tensor
    ends: th.Tensor | None
    n_targets: int

    def total(self, values: th.Tensor) -> th.Tensor:
        """
        The mean over each row's pairs, of values that are 0 where there is no link. It holds best at other sizes.

        In a graph the number of edges matters, so their sum is divided by its root only.
        """
        degree = self._reduce(self.linked, "sum", 0.0).clamp(min=1)
        return self._reduce(values, "sum", 0.0) / (degree if self.ends is None else degree.sqrt())

    def greatest(self, values: th.Tensor) -> th.Tensor:
        """The maximum over each row's pairs, or 0 if it has none."""
        highest = self._reduce(th.where(self.linked != 0, values, ABSENT), "amax", ABSENT)
        return highest * (highest > ABSENT)

    def _reduce(self, values: th.Tensor, how: str, start: float) -> th.Tensor:
        if self.ends is None:
            return values.sum(2) if how == "sum" else values.max(2).values
        result = values.new_full((values.shape[0], self.n_targets, values.shape[2]), start)
        return result.scatter_reduce(1, self.ends[..., :1].expand_as(values), values, how)


class NormedActivation(nn.Module):
    """A layer norm with no weights, which therefore fits any width, and then an activation."""

    def __init__(self, activation_fn: type[nn.Module]):
        super().__init__()
        self.activation = activation_fn()

    def forward(self, values: th.Tensor) -> th.Tensor:
        return self.activation(F.layer_norm(values, values.shape[-1:]))


class RowLayer(nn.Module):
    """``own @ row + shared @ summary``, for the rows of one kind. ``identity`` is a bias for each row."""

    def __init__(self, n_own: int, n_shared: int, width: int, n_identities: int):
        super().__init__()
        self.own = _linear(n_own, width, bias=False)
        self.shared = _linear(n_shared, width, 4 * (n_own + n_shared))
        self.identity = nn.Parameter(0.5 * th.randn(n_identities, width)) if n_identities else None

    def forward(self, rows: th.Tensor, summary: th.Tensor) -> th.Tensor:
        result = self.own(rows) + self.shared(summary)[:, None]
        return result if self.identity is None else result + self.identity


class MessageLayer(nn.Module):
    """
    What each row hears from the rows that it is linked to.

    A pair's features give a number for each channel. The first ``n_summed`` channels add up the others' values times
    that number, as interference or load does. The rest take the greatest of the value plus that number, as in choosing
    the best offer. Links without features have only those.
    """

    def __init__(self, link: Link, width: int, n_sources: int):
        super().__init__()
        self.n_summed = width // 2 if link.features.size else 0
        self.weight = _edge_weight(link.features.shape[1], width) if link.features.size else None
        if self.weight is not None and link.ends is None:
            self.weight.data[:, : self.n_summed] *= math.sqrt(n_sources)  # or a mean of many would start near 0

    def forward(self, rows: th.Tensor, edges: Edges) -> th.Tensor:
        ends, split = edges.ends, self.n_summed
        others = rows[:, None] if ends is None else rows.gather(1, ends[..., 1:].expand(-1, -1, rows.shape[2]))
        if self.weight is None:
            return edges.greatest(others)
        terms = edges.features @ self.weight
        sums = edges.total(others[..., :split] * terms[..., :split])
        return th.cat([sums, edges.greatest(others[..., split:] + terms[..., split:])], 2)


class PairLayer(nn.Module):
    """A hidden layer for each pair of a row of one kind and a row of another, with the features of each link."""

    def __init__(self, width: int, n_features: Sequence[int]):
        super().__init__()
        self.first, self.second = _linear(width, width, 2 * width), _linear(width, width, 2 * width)
        self.edges = nn.ParameterList(_edge_weight(n, width) for n in n_features)

    def forward(self, first: th.Tensor, second: th.Tensor, links: Sequence[Edges]) -> th.Tensor:
        pairs = (self.first(first)[:, :, None] + self.second(second)[:, None]).flatten(1, 2)
        for (features, _, ends, _), weight in zip(links, self.edges, strict=True):
            terms = features @ weight
            if ends is None:
                pairs = pairs + terms.flatten(1, 2)
            else:
                pairs = pairs.scatter_add(1, (ends[..., :1] * second.shape[1] + ends[..., 1:]).expand_as(terms), terms)
        return pairs


class EntityNetwork(nn.Module):
    """
    From a policy's flat features to flat outputs.

    The summary holds the features of all, and each kind's mean and maximum over the rows that are there. Between two
    layers, messages pass along each link. Outputs of no row come from an MLP over the last summary.

    :param outputs: The place of each output. Those without a name are always 0.
    :param widths: Those of the hidden layers.
    :ivar unused: Outputs that can have no effect, which the engine need not compute.
    :param alone: Leave the summary and the links out, so that a row's outputs depend on its own features only.
    """

    def __init__(
        self,
        wiring: Wiring,
        outputs: Sequence[Place],
        widths: Sequence[int],
        activation_fn: type[nn.Module],
        alone: bool,
    ):
        super().__init__()
        if not widths:
            raise ValueError("net_arch has no hidden layer, which entities need. Give at least one: [32, 32].")
        self.wiring, self.alone, self.activation = wiring, alone, activation_fn()
        self.links, self.unused = [] if alone else wiring.links, np.zeros(len(outputs), bool)
        n_counts = sum(flags is not None for flags in wiring.present)
        n_common = 0 if alone else len(wiring.shared) + n_counts
        summary_sizes = [n_common + 2 * len(wiring.kinds) * width * (not alone) for width in (0, *widths)]
        self.layers = nn.ModuleList()
        for kind, features in enumerate(wiring.rows):
            n_links = sum(link.target == kind for link in self.links)
            n_features = features.shape[1] + N_PLACE_FEATURES * wiring.kinds[kind].ordered
            n_features += N_EXTREMES * sum(link.features.shape[1] for link in self.links if link.target == kind)
            n_own = [n_features, *(width * (1 + n_links) for width in widths)]
            identities = [wiring.kinds[kind].count * wiring.kinds[kind].identity] + [0] * len(widths)
            self.layers.append(nn.ModuleList(map(RowLayer, n_own, summary_sizes, widths, identities)))
        self.messages = nn.ModuleList(
            nn.ModuleList(MessageLayer(link, width, wiring.kinds[link.source].count) for link in self.links)
            for width in widths[:-1]
        )

        named = [index for index, (_, name) in enumerate(outputs) if name is not None]
        self.groups = list(group_places(wiring.layout, [outputs[index] for index in named]).values())
        self.hidden, self.heads, self.width = nn.ModuleList(), nn.ModuleList(), (width := widths[-1])
        for kinds, names, *_ in self.groups:
            sizes = pairwise([summary_sizes[-1], 2 * width, 2 * width])
            mlp = [] if kinds else [part for n_in, n_out in sizes for part in (_linear(n_in, n_out), activation_fn())]
            n_seen = [self.links[link].features.shape[1] for link in self.links_seen_by(kinds)]
            self.hidden.append(PairLayer(width, n_seen) if len(kinds) == 2 else nn.Sequential(*mlp))
            self.heads.append(_linear(width if kinds else 2 * width, len(names)))
        #: For each head, which output each of its rows gives under each name, or -1.
        self.places = [np.array([*named, -1])[group.indices] for group in self.groups]
        #: Where each output is among those of all heads, side by side; or -1.
        self.sources, start = np.full(len(outputs), -1), 0
        for group in self.groups:
            self.sources[np.array(named)[group.numbers]] = start + group.positions
            start += group.indices.size
        self.shapes = [tuple(weight.shape) for weight in self.parameters()]

    def links_seen_by(self, kinds: tuple[int, ...]) -> list[int]:
        """The links whose features the head for these kinds sees."""
        return [n for n, link in enumerate(self.links) if (link.target, link.source) == kinds and link.features.size]

    @th.no_grad()
    def start_near(self, values: th.Tensor, gains: Any) -> None:
        """Start each output near a value, and multiply the weights that it varies by. Shared outputs take the mean."""
        for head, places in zip(self.heads, self.places, strict=True):
            assert isinstance(head, nn.Linear)
            bias, gain = (
                (each[places] * th.tensor(places >= 0)).sum(0) / th.tensor(places >= 0).sum(0)
                for each in (values, th.ones_like(values) * gains)
            )
            head.bias.copy_(bias)
            head.weight *= gain[:, None]

    def forward(self, features: th.Tensor) -> th.Tensor:
        wiring, padded = self.wiring, th.cat([features, features.new_tensor([1, 0]).expand(features.shape[0], 2)], 1)
        present = [None if flags is None else _take(padded, flags)[..., None] for flags in wiring.present]
        counts = [flags.sum(1).log1p() for flags in present if flags is not None]
        summary = common = features[:, :0] if self.alone else th.cat([_take(padded, wiring.shared), *counts], 1)
        inputs = [_take(padded, own) for own in wiring.rows]
        for kind, flags in enumerate(present):
            if wiring.kinds[kind].ordered and flags is not None:
                inputs[kind] = th.cat([inputs[kind], _places_in_list(flags)], 2)
        edges = [self._edges(link, padded, present) for link in self.links]
        for link, own in ((link, own) for link, own in zip(self.links, edges, strict=True) if link.features.size):
            extremes = own.greatest(own.features), own.greatest(-own.features)
            inputs[link.target] = th.cat([inputs[link.target], *extremes], 2)
        stacks: Any = self.layers
        messages: Any
        for layers, messages in zip_longest(zip(*stacks, strict=True), self.messages):
            rows = [self.activation(layer(own, summary)) for layer, own in zip(layers, inputs, strict=True)]
            rows = self.mix(rows, present) if messages is None else rows
            if not self.alone:
                summary = th.cat([common, *map(_pool, rows, present)], 1)
            inputs = list(rows)
            for link, message, own in zip(self.links, messages or (), edges, strict=False):
                inputs[link.target] = th.cat([inputs[link.target], message(rows[link.source], own)], 2)

        outputs = []
        for (kinds, *_), hidden, head in zip(self.groups, self.hidden, self.heads, strict=True):
            if len(kinds) == 2:
                pairs = hidden(rows[kinds[0]], rows[kinds[1]], [edges[link] for link in self.links_seen_by(kinds)])
                outputs.append(head(self.activation(pairs)).flatten(1))
            else:
                outputs.append(head(rows[kinds[0]]).flatten(1) if kinds else head(hidden(summary)))
        return _take(F.pad(th.cat(outputs, 1), (0, 1)), self.sources)

    def mix(self, rows: list[th.Tensor], present: list[Any]) -> list[th.Tensor]:
        """For a subclass to change each kind's last layer, ``(batch, count, width)``, before it is read."""
        return rows

    def _edges(self, link: Link, padded: th.Tensor, present: list[Any]) -> Edges:
        shape = self.wiring.kinds[link.target].count, self.wiring.kinds[link.source].count
        if link.ends is not None:
            ends = _take(padded, link.ends).long()
            linked = (ends.amin(2, keepdim=True) >= 0).to(padded.dtype)
            return Edges(_take(padded, link.features) * linked, linked, ends.clamp(min=0), shape[0])
        linked = (_take(padded, link.flags.reshape(*shape, 1)) != 0).to(padded.dtype)
        for axis, flags in (2, present[link.target]), (1, present[link.source]):
            linked = linked if flags is None else linked * flags.unsqueeze(axis)
        features = link.features.reshape(*shape, link.features.shape[1])
        return Edges(_take(padded, features) * linked if features.size else linked, linked, None, shape[0])


def _places_in_list(present: th.Tensor) -> th.Tensor:
    place, length = th.ones_like(present).cumsum(1), present.sum(1, keepdim=True).clamp(min=1)
    return PLACE_GAIN * th.cat([1 / place, 1 / (length - place + 1).clamp(min=1), place / length], 2) * present


def _edge_weight(n_features: int, width: int) -> nn.Parameter:
    return nn.Parameter(th.randn(n_features, width) / math.sqrt(n_features))


def _linear(n_inputs: int, n_outputs: int, fan_in: int | None = None, bias: bool = True) -> nn.Linear:
    """With He's initialisation, which also serves a layer that has no inputs."""
    layer = nn.Linear(1, n_outputs, bias=bias)
    layer.in_features = n_inputs
    layer.weight = nn.Parameter(th.randn(n_outputs, n_inputs) * math.sqrt(2 / max(fan_in or n_inputs, 1)))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def _take(values: th.Tensor, indices: np.ndarray) -> th.Tensor:
    taken = values.index_select(1, th.as_tensor(indices.ravel() % values.shape[1], device=values.device))
    return taken.reshape(values.shape[0], *indices.shape)


def _pool(rows: th.Tensor, present: th.Tensor | None) -> th.Tensor:
    if present is None:
        return th.cat([rows.mean(1), rows.max(1).values], 1)
    n_present, highest = present.sum(1), th.where(present != 0, rows, ABSENT).max(1).values
    return th.cat([(rows * present).sum(1) / n_present.clamp(min=1), highest * (n_present > 0)], 1)
