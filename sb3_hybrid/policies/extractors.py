"""Choose a features extractor from the observation space, so that one policy class serves all of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.constraints.masks import TABLES_KEY
from sb3_hybrid.actions.constraints.moving_bounds import BOUNDS_KEY
from sb3_hybrid.distributions.followers import read_bits
from sb3_hybrid.policies.wiring import linking_flags

# NatureCNN's strides leave nothing of a smaller picture
NATURE_CNN_MIN_SIDE = 36


class SmallCNN(BaseFeaturesExtractor):
    """
    Two light convolutions, for pictures too small for ``NatureCNN``.

    :param observation_space: A channels-first image.
    :param features_dim: The number of features to return.
    """

    def __init__(self, observation_space: spaces.Space, features_dim: int = 128):
        super().__init__(observation_space, features_dim)
        assert observation_space.shape is not None
        channels, height, width = observation_space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * ((height + 3) // 4) * ((width + 3) // 4), features_dim),
            nn.ReLU(),
        )

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


class SmallImageCombinedExtractor(CombinedExtractor):
    """
    A ``CombinedExtractor`` that also takes images too small for ``NatureCNN``.

    :param observation_space: A Dict of images and other leaves.
    :param cnn_output_dim: The number of features for each image.
    :param normalized_image: Whether images may be scaled already. SB3 sets it from ``normalize_images``.
    """

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 128, normalized_image: bool = False):
        images = {key: part for key, part in observation_space.items() if is_image_space(part, False, normalized_image)}
        others = [space for key, space in observation_space.items() if key not in images]
        size = cnn_output_dim * len(images) + sum(map(get_flattened_obs_dim, others))
        BaseFeaturesExtractor.__init__(self, observation_space, size)
        self.extractors = nn.ModuleDict({key: nn.Flatten() for key in observation_space})
        for key, space in images.items():
            if _is_small_image(space, normalized_image):
                self.extractors[key] = SmallCNN(space, cnn_output_dim)
            else:
                self.extractors[key] = NatureCNN(space, cnn_output_dim, normalized_image)


class ConstraintExtractor(BaseFeaturesExtractor):
    """
    Goes around a policy's own extractor when observations carry more than flags.

    The followers' packed tables are dropped, apart from the flags that link entities. Moving bounds are mapped from
    their declared ranges to [-1, 1].

    :param make_inner: Builds the policy's extractor, given the observation space that it will see.
    :ivar bounds_scaling: What to subtract from the bounds, and then to multiply them by. None if there are no bounds,
        or if the policy's normaliser has scaled them.
    """

    def __init__(
        self, observation_space: Any, constraints: Constraints, make_inner: Callable[..., BaseFeaturesExtractor]
    ):
        inner = make_inner(spaces.Dict([(key, part) for key, part in observation_space.items() if key != TABLES_KEY]))
        linking_bits = linking_flags(constraints)[0]
        super().__init__(observation_space, inner.features_dim + len(linking_bits))
        self.inner, self.linking_bits = inner, linking_bits
        self.bounds_scaling: np.ndarray | None = None
        if constraints.moving_bounds:
            low, high = constraints.layout.low, constraints.layout.high
            self.bounds_scaling = np.array([(low + high) / 2, 2 / np.where(high > low, high - low, 2)], np.float32)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        seen = {key: value for key, value in observations.items() if key != TABLES_KEY}
        if self.bounds_scaling is not None:
            middle, scale = (th.as_tensor(row, device=seen[BOUNDS_KEY].device) for row in self.bounds_scaling)
            seen[BOUNDS_KEY] = ((seen[BOUNDS_KEY] - middle) * scale).clamp(-1, 1)
        features = self.inner(seen)
        if not len(self.linking_bits):
            return features
        bits = th.as_tensor(self.linking_bits, device=features.device).expand(features.shape[0], -1)
        return th.cat([features, read_bits(observations[TABLES_KEY], bits).to(features.dtype)], 1)


def default_extractor(observation_space: spaces.Space, normalize_images: bool = True) -> type[BaseFeaturesExtractor]:
    """
    SB3's own extractor for this kind of observation, wherever it works.

    :param normalize_images: The policy's argument. As in SB3, false means that a picture may be scaled already.
    """
    if isinstance(observation_space, spaces.Dict):
        small = any(_is_small_image(part, not normalize_images) for part in observation_space.values())
        return SmallImageCombinedExtractor if small else CombinedExtractor
    if is_image_space(observation_space, normalized_image=not normalize_images):
        return SmallCNN if _is_small_image(observation_space, not normalize_images) else NatureCNN
    return FlattenExtractor


def _is_small_image(space: Any, scaled: bool = False) -> bool:
    return is_image_space(space, normalized_image=scaled) and min(space.shape[1:]) < NATURE_CNN_MIN_SIDE
