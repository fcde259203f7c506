"""The particle that Catch Point and Hard Move both steer towards a target."""

import math
from typing import Any, ClassVar

import numpy as np

from sb3_hybrid.envs import canvas
from sb3_hybrid.envs.scalar import norm, uniform
from sb3_hybrid.envs.task import State, TaskEnv, read_start

TARGET_RADIUS = 0.2
SUCCESS_REWARD = 20.0


def start(rng: np.random.Generator) -> State:
    x, y = uniform(rng, -1.0, 1.0), uniform(rng, -1.0, 1.0)
    target_x, target_y = uniform(rng, -1.0, 1.0), uniform(rng, -1.0, 1.0)
    vx, vy, misses = 0.0, 0.0, 0.0  # only Catch Point counts misses
    return x, y, target_x, target_y, vx, vy, misses


def fly(state: State, thrust_x: float, thrust_y: float) -> tuple[State, float]:
    """The state one step later, and its distance to the target."""
    x, y, target_x, target_y, vx, vy, misses = state
    vx, vy = 0.75 * vx + 0.2 * thrust_x, 0.75 * vy + 0.2 * thrust_y
    x, y = x + 0.1 * vx, y + 0.1 * vy
    return (x, y, target_x, target_y, vx, vy, misses), norm(target_x - x, target_y - y)


def observe(state: State) -> tuple[float, ...]:
    x, y, target_x, target_y, vx, vy, _ = state
    return vx, vy, target_x - x, target_y - y


class ParticleEnv(TaskEnv):
    """The reset options and the picture of a particle task."""

    reset_options: ClassVar[tuple[str, ...]] = ("position", "target")

    def _place(self, state: State, options: dict[str, Any]) -> State:
        return (*read_start(options, "position", state[:2]), *read_start(options, "target", state[2:4]), *state[4:])

    def _draw(self) -> np.ndarray:
        x, y, target_x, target_y, vx, vy, _ = self.state
        edge = max(1.5, max(map(abs, self.state[:4])) + 0.3)  # there are no walls: zoom out to keep both in view
        picture = canvas.Canvas((-edge, edge), (-edge, edge), width=400)
        picture.disc(target_x, target_y, TARGET_RADIUS, canvas.TARGET)
        picture.ray(x, y, math.atan2(-vy, -vx), 0.4 * norm(vx, vy), canvas.HIGHLIGHT)  # a wake, four steps long
        picture.disc(x, y, 0.05, canvas.AGENT)
        return picture.image
