"""Choose a features extractor from the observation space, so that one policy class serves all of them."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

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


class SmallImageCombinedExtractor(BaseFeaturesExtractor):
    """
    The job of ``CombinedExtractor``, for a Dict with a picture too small for it.

    :param observation_space: A Dict of images and other leaves.
    :param cnn_output_dim: The number of features for each image.
    """

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 128):
        images = {key: space for key, space in observation_space.items() if is_image_space(space)}
        others = [space for key, space in observation_space.items() if key not in images]
        super().__init__(observation_space, cnn_output_dim * len(images) + sum(map(get_flattened_obs_dim, others)))
        self.extractors = nn.ModuleDict({key: nn.Flatten() for key in observation_space})
        for key, space in images.items():
            self.extractors[key] = (SmallCNN if _is_small_image(space) else NatureCNN)(space, cnn_output_dim)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return th.cat([extractor(observations[key]) for key, extractor in self.extractors.items()], 1)


def default_extractor(observation_space: spaces.Space, normalize_images: bool = True) -> type[BaseFeaturesExtractor]:
    """
    SB3's own extractor for this kind of observation, wherever it works.

    :param normalize_images: The policy's argument. As in SB3, false means that a picture may be scaled already.
    """
    if isinstance(observation_space, spaces.Dict):
        small = any(map(_is_small_image, observation_space.values()))
        return SmallImageCombinedExtractor if small else CombinedExtractor
    if is_image_space(observation_space, normalized_image=not normalize_images):
        return SmallCNN if _is_small_image(observation_space, not normalize_images) else NatureCNN
    return FlattenExtractor


def _is_small_image(space: Any, scaled: bool = False) -> bool:
    return is_image_space(space, normalized_image=scaled) and min(space.shape[1:]) < NATURE_CNN_MIN_SIDE
