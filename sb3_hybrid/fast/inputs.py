"""From observations to a network's inputs: SB3's preprocessing and the policy's normalizer, in one pass."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_hybrid.actions.constraints.masks import MASK_KEY, TABLES_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.actions.constraints.moving_totals import TOTALS_KEY
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.fast.compiler import kernel
from sb3_hybrid.fast.maths import ONE, ZERO
from sb3_hybrid.fast.network import memory, zeros
from sb3_hybrid.fast.structs import Bytes, DoubleMatrix, Doubles, Indices, Matrix, Struct
from sb3_hybrid.policies.extractors import ConstraintExtractor
from sb3_hybrid.policies.normalizer import CLIP
from sb3_hybrid.policies.wiring import ALWAYS_1, N_CONSTANTS


class Encoding(Struct):
    """
    What becomes of each number in an observation.

    :param extractor: The policy's features extractor, which only flattens.
    """

    n_features: int
    position: Indices  # its first feature
    n_classes: Indices  # the width of its one-hot code, or 0
    statistic: Indices  # its place in the normalizer, or -1
    offset: Doubles  # otherwise: what to subtract, what to multiply by, and where to clip
    gain: Doubles
    limit: Doubles
    centre: Doubles
    resolution: Doubles
    mean: Doubles
    scale: Doubles
    linking_bits: Indices  # of the followers' tables, which are the last features

    def __init__(self, policy: Any, extractor: Any):
        space, normalizer, bounds_scaling = policy.observation_space, policy.normalizer, None
        self.linking_bits = getattr(extractor, "linking_bits", np.zeros(0, np.int64))
        if isinstance(extractor, ConstraintExtractor):
            extractor, bounds_scaling = extractor.inner, extractor.bounds_scaling
        self.is_dict = isinstance(space, spaces.Dict)
        self.parts = {key: space[key] for key in extractor.extractors} if self.is_dict else {OBSERVATION_KEY: space}
        #: The size of each entry that the distribution reads.
        self.masks = {key: math.prod(space[key].shape) for key in policy.spaces.constraints.spaces if key != BOUNDS_KEY}
        rows = []
        for key, part in self.parts.items():
            statistic: Any = -1
            scaling: tuple[Any, ...] = (0.0, 1.0, np.inf)
            if normalizer is not None and key in normalizer.slices:
                statistic = np.arange(len(normalizer.mean))[normalizer.statistics_of(key)].reshape(part.shape)
            elif key == BOUNDS_KEY and bounds_scaling is not None:
                scaling = (*bounds_scaling, 1.0)
            elif policy.normalize_images and is_image_space(part):
                scaling = (0.0, 1 / 255, np.inf)
            rows.append([np.broadcast_to(row, part.shape).ravel() for row in (_n_classes(part), statistic, *scaling)])
        n_classes, statistics, self.offset, self.gain, self.limit = np.hstack(rows, dtype=np.float64)
        self.n_classes, self.statistic = n_classes.astype(np.int64), statistics.astype(np.int64)
        widths = np.maximum(self.n_classes, 1)
        self.position, self.n_features = np.cumsum(widths) - widths, int(widths.sum()) + len(self.linking_bits)
        if normalizer is not None:
            self.centre, self.resolution = memory(normalizer.centre), memory(normalizer.resolution)
            self.mean, self.scale = memory(normalizer.mean), memory(normalizer.scale)


def _n_classes(space: spaces.Space) -> Any:
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec
    return space.n if isinstance(space, spaces.Discrete) else 0


def padded_features(n: int, n_features: int) -> np.ndarray:
    """Room for features, and after them the constants that a ``Wiring`` may point to."""
    features = zeros(n, n_features + N_CONSTANTS)
    features[:, ALWAYS_1] = 1
    return features


class Inputs(Struct):
    """A batch of ``n`` observations as features, and as the flags of their action masks."""

    n: int
    encoding: Encoding
    numbers: DoubleMatrix
    features: Matrix
    flags: Bytes
    packed: Bytes  # the followers' tables
    totals: DoubleMatrix

    def __init__(self, encoding: Encoding, n: int):
        super().__init__(encoding=encoding, n=n, numbers=np.zeros((n, len(encoding.position))))
        self.features = padded_features(n, encoding.n_features)
        masks: dict[str, np.ndarray] = {
            key: np.zeros((n, encoding.masks.get(key, 0)), np.uint8) for key in (MASK_KEY, TABLES_KEY)
        }
        masks[TOTALS_KEY] = np.zeros((n, encoding.masks.get(TOTALS_KEY, 0)))
        self.flags, self.packed, self.totals = masks.values()
        ends = np.cumsum([math.prod(part.shape) for part in encoding.parts.values()])
        self._places = list(zip(encoding.parts, np.split(self.numbers, ends[:-1], 1), strict=True))
        self._places += [(key, masks[key]) for key in encoding.masks]

    def read(self, observations: Any) -> bool:
        """Take in ``n`` observations. Return whether all their numbers are finite, and their classes in range."""
        if self.encoding.is_dict:
            for key, place in self._places:
                place[...] = observations[key].reshape(place.shape)
        else:
            self.numbers[...] = observations.reshape(self.n, -1)
        return encode(self)


@kernel
def encode(inputs: Inputs) -> bool:
    encoding, numbers, features = inputs.encoding, inputs.numbers, inputs.features
    valid = True
    for i in range(numbers.shape[0]):
        for j in range(numbers.shape[1]):
            value, position, n_classes = numbers[i, j], encoding.position[j], encoding.n_classes[j]
            statistic = encoding.statistic[j]
            valid &= abs(value) < math.inf
            if n_classes:
                valid &= (value >= 0) & (value < n_classes)
                for k in range(n_classes):
                    features[i, position + k] = ONE if k == int(value) else ZERO
            elif statistic >= 0:
                if encoding.resolution[statistic] > 0:
                    value = math.asinh((value - encoding.centre[statistic]) / encoding.resolution[statistic])
                value = (value - encoding.mean[statistic]) * encoding.scale[statistic]
                features[i, position] = min(max(value, -CLIP), CLIP)
            else:
                value = (value - encoding.offset[j]) * encoding.gain[j]
                features[i, position] = min(max(value, -encoding.limit[j]), encoding.limit[j])
        for j, bit in enumerate(encoding.linking_bits):
            features[i, encoding.n_features - len(encoding.linking_bits) + j] = (
                inputs.packed[i, bit >> 3] >> (bit & 7)
            ) & 1
    return valid


@kernel
def gather(source: Inputs, rows: Indices, batch: Inputs) -> None:
    """Copy some rows of ``source`` to the start of ``batch``."""
    for i in range(len(rows)):
        row = rows[i]
        for j in range(source.features.shape[1]):
            batch.features[i, j] = source.features[row, j]
        for j in range(source.flags.shape[1]):
            batch.flags[i, j] = source.flags[row, j]
        for j in range(source.packed.shape[1]):
            batch.packed[i, j] = source.packed[row, j]
        for j in range(source.totals.shape[1]):
            batch.totals[i, j] = source.totals[row, j]
