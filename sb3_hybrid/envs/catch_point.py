"""Catch Point: fly to a target and grab it."""

import math
from collections.abc import Sequence

import numpy as np

from sb3_hybrid.envs.particle import SUCCESS_REWARD, TARGET_RADIUS, ParticleEnv, fly, observe, start
from sb3_hybrid.envs.task import Dynamics, State, Transition, box, one_box_per_option

MOVE, CATCH = range(2)
MAX_MISSES = 11


def step(
    state: State, choice: int, parameter: float, settings: Sequence[float], rng: np.random.Generator
) -> Transition:
    angle = math.pi * parameter
    thrust_x, thrust_y = (math.sin(angle), math.cos(angle)) if choice == MOVE else (0.0, 0.0)
    next_state, distance = fly(state, thrust_x, thrust_y)
    misses = next_state[6]
    if misses >= MAX_MISSES:  # the original notices one step late
        return next_state, 0.0, True, False, 1

    reward = -distance * distance
    if choice == MOVE:
        return next_state, reward, False, False, 1
    if distance <= TARGET_RADIUS:
        return next_state, reward + SUCCESS_REWARD, True, True, 1
    return next_state[:6] + (misses + 1.0,), reward, False, False, 1  # noqa: RUF005 (for Numba)


class CatchPointEnv(ParticleEnv):
    """
    A particle has to get within 0.2 of a target and grab it, in at most eleven tries.

    **Actions.** 0 thrusts at full power, at π times its parameter clockwise from +y. The parameter is in [-1, 1], and
    wraps round outside it. 1 grabs while the particle coasts, and has no parameter.

    **Observations.** The velocity, then the offset to the target. Neither the misses nor the clock are shown.

    **Rewards.** Minus the squared distance to the target, plus 20 on success.

    **Endings.** Success on a grab within range; failure, with a reward of 0, one step after the eleventh miss.
    Truncated after 25 steps.

    **Reset options.** ``position`` and ``target`` as [x, y].

    **Origin.** Li et al., "HyAR", ICLR 2022 (arXiv 2109.05490), as released in ``TJU-DRL-LAB/self-supervised-rl``.

    :param render_mode: ``"rgb_array"`` or None.
    """

    dynamics = Dynamics(start, step, observe)

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(box([(-0.8, 0.8)] * 2 + [(-4.4, 4.4)] * 2), one_box_per_option([(-1, 1)], []), render_mode)
