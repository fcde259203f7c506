"""Keeping the random draws of an evaluation apart from those of training."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

#: One number, or several that are mixed into one. None takes a seed from the operating system.
Seed = int | Sequence[int] | None


@contextmanager
def private_randomness(model: Any, seed: Seed) -> Iterator[None]:
    """
    Reseed every generator that training draws from, and put each back as it was afterwards.

    Restoring alone would give every evaluation in a row the same noise.

    :param model: The agent, whose device and action space have generators too.
    :param seed: The seed of them all.
    """
    seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(seed)
        restore.callback(np.random.set_state, np.random.get_state())
        np.random.seed(seed)
        restore.callback(th.set_rng_state, th.get_rng_state())
        th.default_generator.manual_seed(seed)

        device = getattr(model, "device", None)
        if isinstance(device, th.device) and device.type != "cpu":
            backend = th.get_device_module(device)
            restore.callback(backend.set_rng_state, backend.get_rng_state(device), device)
            backend.set_rng_state(th.Generator(device).manual_seed(seed).get_state(), device)

        if isinstance(model, BaseAlgorithm):
            # Epsilon-greedy `predict` samples the action space, as warm-up and exploration do.
            restore.callback(setattr, model, "action_space", model.action_space)
            model.action_space = deepcopy(model.action_space)
            model.action_space.seed(seed)
        yield
