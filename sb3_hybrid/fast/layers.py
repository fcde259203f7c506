"""Which stacks of torch modules the engine's MLP stands for."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import Any

from torch import nn

from sb3_hybrid.policies.normalizer import ValueHead


def is_activation(module: nn.Module) -> bool:
    return type(module).__module__ == nn.ReLU.__module__


def _is_norm(below: object, module: object) -> bool:
    """Whether a module is a layer norm with torch's defaults, on the outputs of a linear layer."""
    if not isinstance(module, nn.LayerNorm) or not isinstance(below, nn.Linear) or module.bias is None:
        return False
    return module.eps == 1e-5 and module.weight.shape == module.bias.shape == below.weight.shape[:1]


def mlp_faults(layers: Sequence[Any], n_features: int) -> Iterator[str]:
    """Why these modules, in this order, are not an MLP on that many features."""
    is_normed = [_is_norm(below, layer) for below, layer in pairwise([None, *layers[:-1]])]
    layers = [layer for layer, is_norm in zip_longest(layers, is_normed) if not is_norm]
    linears = layers[::2]
    if (
        len(layers) % 2 == 0
        or not all(isinstance(layer, nn.Linear) and layer.bias is not None for layer in linears)
        or not all(map(is_activation, layers[1::2]))
        or any(type(layer) is ValueHead for layer in layers[:-1])
    ):
        yield "the networks are not plain MLPs"
    # Kernels check no index, so a layer that does not fit must stop here
    widths = [n_features, *(len(layer.bias) for layer in linears)]
    if [tuple(layer.weight.shape) for layer in linears] != list(zip(widths[1:], widths, strict=False)):
        yield "the networks' layers do not fit each other"
