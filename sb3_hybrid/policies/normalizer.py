"""Running statistics of observations, kept inside a policy so that they are saved and exported with its weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.wrappers.observations import OBSERVATION_KEY
from sb3_hybrid.utils.glitches import GlitchGuard

CLIP = 10.0
# A lone value that is this many times as far out as any other stays out of the statistics
GLITCH = 1e3
# Among fewer observations than this, every value looks lone
LEAST_GUARDED = 64
# A feature is nearly linear over this many of its usual changes in a step, and of its usual distances at a reset
LINEAR_CHANGES, LINEAR_DISTANCES = 2.0, 10.0
# A number counts time if this share of steps changes it by the same amount
STEADY = 0.75
# A spread this small beside the mean is rounding error
CONSTANT = 1e-13
# The same for returns, which are float32
LEAST_SPREAD = 1e-4


def measured_spaces(space: spaces.Space, normalize_images: bool = True) -> dict[str, spaces.Box]:
    """The parts of an observation that hold quantities, by key: Boxes other than images and masks."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {OBSERVATION_KEY: space}
    return {
        key: part
        for key, part in parts.items()
        if isinstance(part, spaces.Box)
        and not key.startswith(MASK_KEY)
        and not is_image_space(part, normalized_image=not normalize_images)
    }


class ObservationNormalizer(nn.Module):
    """
    Gives each feature a mean of 0 and a standard deviation of 1, clipped to ±10.

    It works in float64 and adds no epsilon, so the result does not depend on a feature's units. A feature that has
    never varied becomes 0. Until the first :meth:`update`, features are only clipped.

    After :meth:`fit`, a feature with a ``resolution`` is first taken as ``asinh((x - centre) / resolution)``. A backlog
    that ran away early on would otherwise hide the difference between a stock of 2 and one of 6 for good.

    :param parts: What :func:`measured_spaces` returns.
    :param statistics: For each of their numbers, which statistic it has, if the rows of entities share some.
    :param counted: Says which of those numbers are there, in a batch of observations that may have absent rows.
    """

    count: th.Tensor
    centre: th.Tensor
    resolution: th.Tensor
    mean: th.Tensor
    variance: th.Tensor
    scale: th.Tensor

    def __init__(
        self, parts: dict[str, spaces.Box], statistics: Any = None, counted: Callable[[Any], np.ndarray] | None = None
    ):
        super().__init__()
        ends = np.cumsum([0, *(part.low.size for part in parts.values())]).tolist()
        self._shared, self._counted = statistics, counted
        self._guard = GlitchGuard(GLITCH, trusts_first=False)
        n_statistics = ends[-1] if statistics is None else int(statistics.max(initial=-1)) + 1
        self._own = np.arange(n_statistics) if statistics is None else statistics
        #: Where each key's numbers are among all of them.
        self.slices = {key: slice(*ends[i : i + 2]) for i, key in enumerate(parts)}
        self.register_buffer("count", th.zeros(1, dtype=th.float64))
        for name in "centre", "resolution", "mean", "variance":
            self.register_buffer(name, th.zeros(n_statistics, dtype=th.float64))
        self.register_buffer("scale", th.ones(n_statistics, dtype=th.float64))

    def statistics_of(self, key: str) -> Any:
        """Where a key's numbers are in the statistics."""
        return self.slices[key] if self._shared is None else self._shared[self.slices[key]]

    def forward(self, observations: Any) -> Any:
        if not isinstance(observations, dict):
            return self({OBSERVATION_KEY: observations})[OBSERVATION_KEY]
        result = dict(observations)
        for key in self.slices:
            raw, part = observations[key], self.statistics_of(key)
            part = part if isinstance(part, slice) else th.as_tensor(part, device=raw.device)
            statistics = self.centre, self.resolution, self.mean, self.scale
            centre, resolution, mean, scale = (each[part].reshape(raw.shape[1:]) for each in statistics)
            values, is_measured = raw.double(), resolution > 0
            # ONNX Runtime has asinh only in float32
            compressed = ((values - centre) / th.where(is_measured, resolution, 1.0)).float().asinh().double()
            result[key] = ((th.where(is_measured, compressed, values) - mean) * scale).float().clamp(-CLIP, CLIP)
        return result

    def usual_values(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each of a key's numbers, and their spread about it, in the env's units."""
        statistics = self.centre, self.resolution, self.mean, self.variance
        centre, resolution, mean, variance = (each.cpu().numpy()[self.statistics_of(key)] for each in statistics)
        is_measured = resolution > 0
        middle = np.where(is_measured, centre + resolution * np.sinh(mean * is_measured), mean)
        return middle, np.sqrt(variance) * np.where(is_measured, resolution * np.cosh(mean * is_measured), 1)

    def fit(self, starts: Any, before: Any, after: Any, repeated: Any) -> None:
        """
        Measure the features on episodes' first observations, and on those on both sides of some steps.

        :param repeated: What ``after`` was with the same luck and other actions, if the episodes were as long.
        """
        own = self._own
        (first, is_first), (old, was_there), (new, is_there) = map(self._numbers, (starts, before, after))
        centre, changes, counted = _medians(first, is_first, own), abs(new - old), was_there & is_there
        change, distance = (
            _medians(changes, counted & (changes > 0), own),
            _medians(abs(first - centre[own]), is_first, own),
        )
        # What no action moves will go as far under any policy, so all its steps count as resets do
        if repeated is not None:
            is_exogenous = np.bincount(own, (self._numbers(repeated)[0] != new).sum(0)) == 0
            distance = np.maximum(distance, is_exogenous * _medians(abs(new - centre[own]), is_there, own))
        n_steady = np.bincount(own, (counted & np.isclose(changes, change[own], 1e-3, 0)).sum(0))
        counts_time = n_steady > STEADY * np.bincount(own, counted.sum(0))
        resolution = np.maximum(LINEAR_CHANGES * change, LINEAR_DISTANCES * distance) * ~counts_time
        self.centre.copy_(th.from_numpy(centre))
        self.resolution.copy_(th.from_numpy(resolution))
        self.update(before)

    def update(self, observations: Any) -> None:
        """Take in a batch of observations, as NumPy arrays."""
        if not self.slices:
            return
        (batch, counted), own, count = self._numbers(observations), self._own, self.count.item()
        if not count and not self.resolution.any():
            self.centre.copy_(th.from_numpy(_medians(batch, counted, own)))
        buffers = self.centre, self.resolution, self.mean, self.variance
        centre, resolution, mean, variance = (each.cpu().numpy() for each in buffers)
        batch, is_measured = (batch - centre[own]) * counted, resolution[own] > 0
        guarded = self._guard(batch)
        batch = guarded if count + len(batch) > LEAST_GUARDED else batch
        compressed = np.arcsinh(batch / np.where(is_measured, resolution[own], 1), dtype=np.float32)
        batch = np.where(is_measured, compressed, batch + centre[own]) - mean[own]
        sizes = np.bincount(own, counted.sum(0))
        shift = np.bincount(own, (batch * counted).sum(0)) / sizes.clip(1)
        batch_variance = np.bincount(own, (np.square(batch - shift[own]) * counted).sum(0)) / sizes.clip(1)
        is_new = (variance == 0) & (mean == 0)
        share = np.where(is_new, 1.0, len(batch) / (count + len(batch))) * (sizes > 0)
        # Chan's formula for the moments of two samples together
        variance = (1 - share) * (variance + share * shift**2) + share * batch_variance
        mean = mean + share * shift
        spread = np.sqrt(variance)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > CONSTANT * np.abs(mean))
        for buffer, value in (self.mean, mean), (self.variance, variance), (self.scale, scale):
            buffer.copy_(th.from_numpy(value))
        self.count += len(batch)

    def _numbers(self, observations: Any) -> tuple[np.ndarray, np.ndarray]:
        """A row for each observation, and which of its numbers are there."""
        parts = observations if isinstance(observations, dict) else {OBSERVATION_KEY: observations}
        batch = np.hstack([parts[key].reshape(len(parts[key]), -1) for key in self.slices], dtype=np.float64)
        return batch, np.ones(batch.shape, bool) if self._counted is None else self._counted(parts)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + "mean" in state_dict:  # models of format 3 and before have linear features
            state_dict.setdefault(prefix + "centre", state_dict[prefix + "mean"])
            state_dict.setdefault(prefix + "resolution", th.zeros_like(state_dict[prefix + "mean"]))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _medians(values: np.ndarray, counted: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each statistic, the median of the values that count in its columns, or 0 if none do."""
    statistics, values = np.broadcast_to(own, values.shape)[counted], values[counted]
    sizes = np.bincount(statistics, minlength=own.max() + 1)
    middles = np.cumsum(sizes) - (sizes + 1) // 2
    return np.append(values[np.lexsort((values, statistics))], 0)[middles] * (sizes > 0)


class ValueHead(nn.Linear):
    """
    A critic's last layer that learns standardised returns, and gives values in the env's units.

    This is PopArt: van Hasselt et al., https://arxiv.org/abs/1602.07714. Until the first :meth:`rescale`, it gives 0.

    :param layer: The layer to stand in for. Its weights stay the same objects.
    """

    shift: th.Tensor
    scale: th.Tensor

    def __init__(self, layer: nn.Linear):
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.register_buffer("shift", th.zeros(1, dtype=th.float64))
        self.register_buffer("scale", th.zeros(1, dtype=th.float64))

    def forward(self, input: th.Tensor) -> th.Tensor:
        return super().forward(input) * self.scale.float() + self.shift.float()

    @th.no_grad()
    def rescale(self, returns: np.ndarray, share: float) -> None:
        """Move the statistics by ``share`` toward those of ``returns``, and the weights so that values stay."""
        shift, scale = self.shift.item(), self.scale.item()
        share = share if scale else 1.0
        step = returns.mean(dtype=np.float64) - shift
        variance = (1 - share) * (scale**2 + share * step**2) + share * returns.var(dtype=np.float64)
        new_shift = shift + share * step
        new_scale = max(variance**0.5, LEAST_SPREAD * abs(new_shift))
        if scale:
            self.weight *= scale / new_scale
            self.bias.mul_(scale / new_scale).add_((shift - new_shift) / new_scale)
        self.shift.fill_(new_shift)
        self.scale.fill_(new_scale)


class NormalizingPolicy(BasePolicy):
    """
    Mixin, listed after SB3's policy class: refuses non-finite observations, and applies ``normalizer`` if there is one.

    An algorithm's ``normalize=True`` passes ``normalize_observations=True`` to its policy, and updates the statistics.
    """

    normalizer: ObservationNormalizer | None

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.normalizer = None

    def _add_normalizer(self) -> None:
        self.normalizer = self._make_normalizer()

    def _make_normalizer(self) -> ObservationNormalizer:
        return ObservationNormalizer(measured_spaces(self.observation_space, self.normalize_images))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {} if self.normalizer is None else {"normalize_observations": True}
        return super()._get_constructor_parameters() | own

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        return super().extract_features(obs if self.normalizer is None else self.normalizer(obs), features_extractor)

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        tensors, vectorized = super().obs_to_tensor(observation)
        for key, tensor in tensors.items() if isinstance(tensors, dict) else [(None, tensors)]:
            if tensor.is_floating_point() and not tensor.is_meta and not tensor.isfinite().all():
                part = "The observation" if key is None else f"The observation's {key!r}"
                raise ValueError(f"{part} has a NaN or an infinite value, so no action was chosen. Check the env.")
        return tensors, vectorized
