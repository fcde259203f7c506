"""Hard Move: fly to a target with n on/off thrusters."""

import functools
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from sb3_hybrid.envs.particle import SUCCESS_REWARD, TARGET_RADIUS, ParticleEnv, fly, observe, start
from sb3_hybrid.envs.task import Dynamics, State, Transition, box


@functools.cache
def thrust_table(n: int) -> tuple[float, ...]:
    """The x and y of each option's thrust in turn, scaled so that the strongest has length 1."""
    angles = 2 * np.pi * np.arange(n) / n
    thrusters = np.stack([np.cos(angles), np.sin(angles)], axis=1).round(3)  # rounded in the original too
    switched_on = (np.arange(2**n)[:, None] >> np.arange(n)[::-1]) & 1  # thruster 0 is the highest bit
    thrusts = (switched_on[:, :, None] * thrusters).sum(axis=1)
    return tuple((thrusts / np.linalg.norm(thrusts, axis=1).max()).ravel().tolist())


def step(
    state: State, choice: int, parameter: float, settings: Sequence[float], rng: np.random.Generator
) -> Transition:
    next_state, distance = fly(state, parameter * settings[2 * choice], parameter * settings[2 * choice + 1])
    arrived = distance <= TARGET_RADIUS
    return next_state, (SUCCESS_REWARD if arrived else 0.0) - distance * distance, arrived, arrived, 1


class HardMoveEnv(ParticleEnv):
    """
    A particle has to get within 0.2 of a target, using ``n`` thrusters that are evenly spaced round it.

    **Actions.** ``Tuple(Discrete(2**n), Box(-1, 1, (2**n,)))``. The bits of the choice switch thrusters on, and the
    element of the Box at that index scales their joint thrust. It is not clipped.

    **Observations.** The velocity, then the offset to the target.

    **Rewards.** Minus the squared distance to the target, plus 20 on success.

    **Endings.** Success within range of the target. Truncated after 30 steps.

    **Reset options.** ``position`` and ``target`` as [x, y]. ``n`` is accepted and ignored.

    **Origin.** Li et al., "HyAR", ICLR 2022 (arXiv 2109.05490), as released in ``TJU-DRL-LAB/self-supervised-rl``.
    DI-engine's task of the same name is a different one.

    :param n: The number of thrusters, from 1 to 16.
    :param render_mode: ``"rgb_array"`` or None.
    """

    dynamics = Dynamics(start, step, observe)
    reset_options = (*ParticleEnv.reset_options, "n")

    def __init__(self, n: int = 4, render_mode: str | None = None) -> None:
        if not isinstance(n, int | np.integer) or not 1 <= n <= 16:
            raise ValueError(f"n, the number of thrusters, must be an integer from 1 to 16, not {n!r}.")
        self.settings = thrust_table(n)
        # Parameters are not clipped, so leave room for three times their range.
        observations = box([(-2.4, 2.4)] * 2 + [(-9.2, 9.2)] * 2)
        actions = spaces.Tuple((spaces.Discrete(2**n), spaces.Box(-1, 1, (2**n,), np.float32)))
        super().__init__(observations, actions, render_mode)
