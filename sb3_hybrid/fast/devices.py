"""Where a model runs."""

from collections.abc import Callable, Container

import torch as th
from stable_baselines3.common.utils import get_device


def choose_device(requested: th.device | str, needs_torch: Callable[[], bool], normalizes: bool) -> th.device:
    """
    SB3's ``get_device``, except that ``"auto"`` leaves a model on the CPU if the engine can run it.

    :param needs_torch: Says whether it cannot. It is only asked where there is a GPU.
    :param normalizes: Whether the policy keeps statistics of its observations.
    """
    device = get_device(requested)
    if requested == "auto" and device.type != "cpu" and not needs_torch():
        return th.device("cpu")
    if device.type == "mps" and normalizes:
        raise ValueError(
            'normalize=True keeps its statistics in float64, which the mps device lacks. Pass device="cpu". '
            "A new model can instead take normalize=False, with its envs in a VecNormalize."
        )
    return device


def check_constraints(device: th.device, questions: Container[str]) -> None:
    """:param questions: The env's methods whose answers travel in its observations."""
    for name in "action_bounds", "action_totals":
        if device.type == "mps" and name in questions:
            raise ValueError(f'{name}() travels in float64, which the mps device lacks. Pass device="cpu".')
