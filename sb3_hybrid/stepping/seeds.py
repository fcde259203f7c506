"""The seeds of evaluation's episodes and of training's, which never meet."""

from collections.abc import Callable

import numpy as np

# Evaluation counts up from below the first, and training from between the second and the third.
# Some simulators take no seed of 2**31 or more.
_LAST_EVALUATION_START, _FIRST_TRAINING_START, _LAST_TRAINING_START = 2**30, 2**30 + 2**27, 2**31 - 2**27


def episode_seeds(seed: int | None) -> Callable[[int], int | None]:
    """The seed of each evaluation episode: ``seed``, and then a run of seeds far from those of ``seed + 1``."""
    if seed is None:
        return lambda number: None
    start = int(np.random.SeedSequence(seed).generate_state(1)[0]) % _LAST_EVALUATION_START
    return lambda number: start + number if number else int(seed)


def training_seed(*key: int) -> int:
    """The first of a run of 2**27 seeds for training, far from that of any other key, and from evaluation's."""
    draw = int(np.random.SeedSequence(key).generate_state(2)[1])
    return _FIRST_TRAINING_START + draw % (_LAST_TRAINING_START - _FIRST_TRAINING_START)
