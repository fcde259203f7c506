"""The network for entities: each row goes through its kind's weights, and sees a summary of all the rows."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_hybrid.policies.wiring import Place, Wiring, group_places

DEFAULT_WIDTHS = [32, 32, 32]
# Below any activation, so that a maximum passes over what is absent
ABSENT = -1e9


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


class PairLayer(nn.Module):
    """A hidden layer for each pair of a row of one kind and a row of another."""

    def __init__(self, width: int):
        super().__init__()
        self.first, self.second = _linear(width, width, 2 * width), _linear(width, width, 2 * width)

    def forward(self, first: th.Tensor, second: th.Tensor) -> th.Tensor:
        return (self.first(first)[:, :, None] + self.second(second)[:, None]).flatten(1, 2)


class EntityNetwork(nn.Module):
    """
    From a policy's flat features to flat outputs.

    The summary holds the features of all, and each kind's mean and maximum over the rows that are there. A row also
    sees the maximum over the rows that a mask links it to. Outputs of no row come from an MLP over the last summary.

    :param outputs: The place of each output. Those without a name are always 0.
    :param widths: Those of the hidden layers.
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
        self.links = [] if alone else wiring.links
        n_counts = sum(flags is not None for flags in wiring.present)
        n_common = 0 if alone else len(wiring.shared) + n_counts
        summary_sizes = [n_common + 2 * len(wiring.kinds) * width * (not alone) for width in (0, *widths)]
        self.layers = nn.ModuleList()
        for kind, features in enumerate(wiring.rows):
            n_links = sum(link.target == kind for link in self.links)
            n_own = [features.shape[1], *(width * (1 + n_links) for width in widths)]
            identities = [wiring.kinds[kind].count * wiring.kinds[kind].identity] + [0] * len(widths)
            self.layers.append(nn.ModuleList(map(RowLayer, n_own, summary_sizes, widths, identities)))

        named = [index for index, (_, name) in enumerate(outputs) if name is not None]
        self.groups = list(group_places(wiring.layout, [outputs[index] for index in named]).values())
        self.hidden, self.heads, width = nn.ModuleList(), nn.ModuleList(), widths[-1]
        for kinds, names, _ in self.groups:
            sizes = pairwise([summary_sizes[-1], 2 * width, 2 * width])
            mlp = [] if kinds else [part for n_in, n_out in sizes for part in (_linear(n_in, n_out), activation_fn())]
            self.hidden.append(PairLayer(width) if len(kinds) == 2 else nn.Sequential(*mlp))
            self.heads.append(_linear(width if kinds else 2 * width, len(names)))
        #: For each head, which output each of its rows gives under each name, or -1.
        self.places = [np.array([*named, -1])[group.indices] for group in self.groups]
        given = np.concatenate([places.ravel() for places in self.places])
        #: Where each output is among those of all heads, side by side; or -1.
        self.sources = np.full(len(outputs), -1)
        self.sources[given[given >= 0]] = np.flatnonzero(given >= 0)
        self.shapes = [tuple(weight.shape) for weight in self.parameters()]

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
        wiring, padded = self.wiring, F.pad(features, (0, 1))
        present = [None if flags is None else _take(padded, flags)[..., None] for flags in wiring.present]
        counts = [flags.sum(1).log1p() for flags in present if flags is not None]
        summary = common = features[:, :0] if self.alone else th.cat([_take(padded, wiring.shared), *counts], 1)
        rows = inputs = [_take(padded, own) for own in wiring.rows]
        stacks: Any = self.layers
        for depth, layers in enumerate(zip(*stacks, strict=True), start=1):
            rows = inputs = [self.activation(layer(own, summary)) for layer, own in zip(layers, inputs, strict=True)]
            if not self.alone:
                summary = th.cat([common, *map(_pool, rows, present)], 1)
            if self.links and depth < len(stacks[0]):
                inputs = [th.cat([own, *self._linked(kind, rows, present, padded)], 2) for kind, own in enumerate(rows)]

        outputs = []
        for (kinds, *_), hidden, head in zip(self.groups, self.hidden, self.heads, strict=True):
            if len(kinds) == 2:
                outputs.append(head(self.activation(hidden(rows[kinds[0]], rows[kinds[1]]))).flatten(1))
            else:
                outputs.append(head(rows[kinds[0]]).flatten(1) if kinds else head(hidden(summary)))
        return _take(F.pad(th.cat(outputs, 1), (0, 1)), self.sources)

    def _linked(self, kind: int, rows: list[th.Tensor], present: list[Any], padded: th.Tensor) -> list[th.Tensor]:
        result = []
        for _, source, flags in (link for link in self.links if link.target == kind):
            linked = _take(padded, flags)[..., None]
            linked = linked if present[source] is None else linked * present[source][:, None]
            result.append(_maximum(rows[source][:, None], linked, 2))
        return result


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
    return th.cat([(rows * present).sum(1) / present.sum(1).clamp(min=1), _maximum(rows, present, 1)], 1)


def _maximum(values: th.Tensor, counted: th.Tensor, axis: int) -> th.Tensor:
    """Over those that count, or 0 if none does."""
    return th.where(counted != 0, values, ABSENT).max(axis).values * (counted.abs().sum(axis) > 0)
