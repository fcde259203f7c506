"""Moving and Sliding: drive to a disc and stop inside it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_hybrid.envs import canvas
from sb3_hybrid.envs.scalar import clip, norm, uniform
from sb3_hybrid.envs.task import Dynamics, State, TaskEnv, Transition, box, one_box_per_option, read_start

ACCELERATE, TURN, BRAKE = range(3)
DT = 0.005
TARGET_RADIUS = 0.1
MAX_STEPS = 200
STEP_COST = 0.001


def start(rng: np.random.Generator) -> State:
    target_x, target_y = uniform(rng, -0.9, 0.9), uniform(rng, -0.9, 0.9)
    x, y = uniform(rng, -1.0, 1.0), uniform(rng, -1.0, 1.0)
    return at_rest(x, y, uniform(rng, 0.0, 2.0 * math.pi), target_x, target_y)


def at_rest(x: float, y: float, heading: float, target_x: float, target_y: float) -> State:
    speed, course, steps = 0.0, heading, 0.0  # the course is the direction of travel
    return x, y, speed, heading, course, target_x, target_y, norm(target_x - x, target_y - y), steps


def step(
    state: State, choice: int, parameter: float, settings: Sequence[float], rng: np.random.Generator
) -> Transition:
    x, y, speed, heading, course, target_x, target_y, distance_before, steps = state
    slides = settings[0]
    if choice == ACCELERATE:
        thrust = clip(parameter, 0.0, 1.0) / 2.0
        if slides:
            forward = thrust + speed * math.cos(course - heading)
            sideways = speed * math.sin(course - heading)
            speed, course = norm(forward, sideways), heading + math.atan2(sideways, forward)
        else:
            speed += thrust
    elif choice == TURN:
        heading = (heading + clip(parameter, -1.0, 1.0) * math.pi / 2.0) % (2.0 * math.pi)
        if not slides:
            course = heading
    else:
        # No tolerance: as in the original, a rounding residue takes one more brake to remove.
        speed = 0.0 if speed < 0.1 else speed - 0.1

    x += DT * speed * math.cos(course)
    y += DT * speed * math.sin(course)
    distance = norm(target_x - x, target_y - y)
    steps += 1.0
    next_state = x, y, speed, heading, course, target_x, target_y, distance, steps

    reward = distance_before - distance - STEP_COST
    if distance < TARGET_RADIUS and speed == 0.0:
        return next_state, reward + 1.0, True, True, 1
    if abs(x) > 1.0 or abs(y) > 1.0 or steps > MAX_STEPS:
        return next_state, -1.0, True, False, 1
    return next_state, reward, False, False, 1


def observe(state: State) -> tuple[float, ...]:
    x, y, speed, heading, _, target_x, target_y, distance, steps = state
    inside = 1.0 if distance <= TARGET_RADIUS else 0.0
    return x, y, speed, math.cos(heading), math.sin(heading), target_x, target_y, distance, inside, steps / MAX_STEPS


class MovingEnv(TaskEnv):
    """
    A vehicle has to come to a full stop in a disc of radius 0.1, and stay within the square [-1, 1]² on its way.

    **Actions.** 0 adds half of its parameter, in [0, 1], to the speed. 1 turns by its parameter, in [-1, 1], times a
    right angle. 2 takes 0.1 off the speed and has no parameter. Parameters are clipped.

    **Observations.** x, y, speed, the cosine and sine of the heading, the disc's x and y, the distance to it, whether
    the vehicle is inside, and the steps taken over 200.

    **Rewards.** The distance gained, less 0.001 a step, plus 1 on success. A failing step pays -1 instead.

    **Endings.** Success at a speed of exactly 0 inside the disc; failure outside the square or on step 201. The clock
    is observed, so that timeout is a termination.

    **Reset options.** ``position`` and ``target`` as [x, y], and ``heading`` in radians.

    **Origin.** ``thomashirtz/gym-hybrid``, after Xiong et al. 2018 (arXiv 1810.06394) and Fan et al. 2019
    (arXiv 1903.01344).

    :param render_mode: ``"rgb_array"`` or None.
    """

    metadata = {**TaskEnv.metadata, "render_fps": 30}  # noqa: RUF012
    dynamics = Dynamics(start, step, observe)
    settings = (0.0,)  # whether it slides
    reset_options = ("position", "target", "heading")

    def __init__(self, render_mode: str | None = None) -> None:
        observations = box([(-1.6, 1.6)] * 2 + [(0, 101)] + [(-1, 1)] * 4 + [(0, 3.6), (0, 1), (0, 1.005)])
        super().__init__(observations, one_box_per_option([(0, 1)], [(-1, 1)], []), render_mode)

    def _place(self, state: State, options: dict[str, Any]) -> State:
        x, y, _, heading, _, target_x, target_y, _, _ = state
        x, y = read_start(options, "position", (x, y), limit=1)
        target_x, target_y = read_start(options, "target", (target_x, target_y), limit=1)
        return at_rest(x, y, read_start(options, "heading", heading), target_x, target_y)

    def _draw(self) -> np.ndarray:
        x, y, speed, heading, course, target_x, target_y, _, _ = self.state
        picture = canvas.Canvas((-1.1, 1.1), (-1.1, 1.1), width=400)
        picture.frame(-1, -1, 2, 2)
        picture.disc(target_x, target_y, TARGET_RADIUS, canvas.TARGET)
        picture.ray(x, y, course + math.pi, 10 * DT * speed, canvas.HIGHLIGHT)  # a wake, ten steps long
        picture.ray(x, y, heading, 0.09, canvas.AGENT)
        picture.disc(x, y, 0.04, canvas.AGENT)
        return picture.image


class SlidingEnv(MovingEnv):
    """
    `MovingEnv` with inertia: a turn changes the heading but not the direction of travel, and accelerating adds a
    vector along the heading to the velocity.

    Actions, observations, rewards, endings and reset options are those of Moving. The direction of travel is not
    observed.

    **Origin.** ``thomashirtz/gym-hybrid``.

    :param render_mode: ``"rgb_array"`` or None.
    """

    settings = (1.0,)
