"""Goal and Hard Goal: put a ball past a keeper."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_hybrid.envs import canvas
from sb3_hybrid.envs.scalar import clip, norm, uniform
from sb3_hybrid.envs.task import Dynamics, State, TaskEnv, Transition, box, one_box_per_option, read_start

Body = tuple[float, float, float, float]  # x, y, vx, vy

KICK_TO = 0  # every other option is a shot
MAX_STEPS = 100

GOAL_LINE, SIDE_LINE = 20.0, 15.0
POST, BACK_OF_NET = 7.01, 22.44
KICK_RANGE, CATCH_RANGE = 1.6, 2.0

PLAYER_RADIUS, PLAYER_DECAY, PLAYER_NOISE, PLAYER_LIMIT = 0.9, 0.4, 0.1, 1.0
BALL_RADIUS, BALL_DECAY, BALL_NOISE, BALL_LIMIT = 0.4, 0.94, 0.05, 2.7
BALL_DRAG = 0.06  # a ball at velocity v rolls a distance of v / BALL_DRAG

# Hard Goal's five kinds of shot aim at POST * (centre - spread * parameter). The third is fixed in the original too.
SHOTS = ((-0.8, 0.2), (-0.4, 0.2), (0.2, 0.0), (0.4, 0.2), (0.8, 0.2))


def draw_noise(rng: np.random.Generator) -> float:
    """The task's only source of noise: a uniform draw from [-1, 1]."""
    return 2.0 * rng.random() - 1.0


def start(rng: np.random.Generator) -> State:
    return kick_off(uniform(rng, -SIDE_LINE, SIDE_LINE))


def kick_off(y: float) -> State:
    facing = math.atan2(0.0 - y, GOAL_LINE)
    lead = KICK_RANGE - 1e-12  # just within reach, whatever the rounding
    ball_x, ball_y = lead * math.cos(facing), y + lead * math.sin(facing)
    keeper_x, keeper_y = 14.5, 5.5 * ball_y / (GOAL_LINE - ball_x)
    keeper_facing = math.atan2(ball_y - keeper_y, ball_x - keeper_x)
    # The first 14 values of the observation, then the number of steps taken.
    return 0.0, y, 0.0, 0.0, facing, keeper_x, keeper_y, 0.0, 0.0, keeper_facing, ball_x, ball_y, 0.0, 0.0, 0.0


def distance(body: Body, other: Body) -> float:
    return norm(other[0] - body[0], other[1] - body[1])


def wrap(angle: float) -> float:
    while angle > math.pi:
        angle -= 2.0 * math.pi
    while angle < -math.pi:
        angle += 2.0 * math.pi
    return angle


def push(body: Body, strength: float, angle: float, noise: float, limit: float, rng: np.random.Generator) -> Body:
    x, y, vx, vy = body
    angle *= 1.0 + noise * draw_noise(rng)  # multiplicative, so whole turns in the angle matter
    jitter = noise * norm(vx, vy)
    ax = strength * math.cos(angle) + jitter * draw_noise(rng)
    ay = strength * math.sin(angle) + jitter * draw_noise(rng)
    return x, y, clip(vx + clip(ax, -limit, limit), -limit, limit), clip(vy + clip(ay, -limit, limit), -limit, limit)


def play_striker(
    striker: Body, facing: float, ball: Body, aim_x: float, aim_y: float, rng: np.random.Generator
) -> tuple[Body, float, Body]:
    """Kick the ball if it is in reach, else turn towards it, else dash."""
    x, y, vx, vy = striker
    ball_x, ball_y, ball_vx, ball_vy = ball
    reach = distance(striker, ball)
    bearing = wrap(math.atan2(ball_y - y, ball_x - x) - facing)
    if reach <= KICK_RANGE:
        kick_x, kick_y = BALL_DRAG * (aim_x - x) - ball_vx, BALL_DRAG * (aim_y - y) - ball_vy
        quality = 1.0 - abs(bearing) / (4.0 * math.pi) - reach / (4.0 * KICK_RANGE)
        strength = min(norm(kick_x, kick_y), BALL_LIMIT * quality)
        ball = push(ball, strength, math.atan2(kick_y, kick_x), BALL_NOISE, BALL_LIMIT, rng)
    elif abs(bearing) >= math.pi / 8.0:
        facing += bearing / (1.0 + 5.0 * norm(vx, vy))
    else:
        striker = push(striker, 0.06, facing, PLAYER_NOISE, PLAYER_LIMIT, rng)
    return striker, facing, ball


def play_keeper(keeper: Body, ball: Body, rng: np.random.Generator) -> tuple[Body, float]:
    """Rush to the path of a ball that threatens the goal, else walk to where the ball will stop."""
    keeper_x, keeper_y, _, _ = keeper
    x, y, vx, vy = ball
    aim_x, aim_y, strength = x + vx / BALL_DRAG, y + vy / BALL_DRAG, 0.048
    if aim_x > GOAL_LINE and vx != 0.0 and vy != 0.0 and abs(y + (GOAL_LINE - x) * vy / vx) <= POST + CATCH_RANGE:
        along = ((keeper_x - x) * vx + (keeper_y - y) * vy) / (vx * vx + vy * vy)
        aim_x, aim_y, strength = x + along * vx, y + along * vy, 0.12
    facing = math.atan2(aim_y - keeper_y, aim_x - keeper_x)
    return push(keeper, strength, facing, PLAYER_NOISE, PLAYER_LIMIT, rng), facing


def move(body: Body, decay: float) -> Body:
    x, y, vx, vy = body
    return x + vx, y + vy, decay * vx, decay * vy


def collide(body: Body, other: Body, radii: float) -> tuple[Body, Body]:
    """Part two bodies that overlap, and reverse their velocities."""
    gap = distance(body, other)
    if gap >= radii:
        return body, other
    x, y, vx, vy = body
    other_x, other_y, other_vx, other_vy = other
    scale = (radii - gap) / (2.0 * gap)
    dx, dy = scale * (other_x - x), scale * (other_y - y)
    return (x - dx, y - dy, -vx, -vy), (other_x + dx, other_y + dy, -other_vx, -other_vy)


def miss_distance(x: float, y: float) -> float:
    if x < GOAL_LINE:
        return norm(GOAL_LINE - x, y - clip(y, -POST, POST))
    # Beyond either post, the original measures to the upper one.
    return abs(y - POST) if abs(y) > POST else 0.0


def aim(choice: int, parameter: float, hard: float) -> tuple[float, float]:
    if choice == KICK_TO:
        # The original uses the first parameter for both coordinates, and every published score depends on it.
        parameter = clip(parameter, 0.0, 40.0)
        return parameter, parameter
    if hard:
        centre, spread = SHOTS[(choice - 1) % len(SHOTS)]
        parameter = POST * (centre - spread * parameter)
    return GOAL_LINE + BALL_RADIUS, clip(parameter, -POST, POST)


def step(
    state: State, choice: int, parameter: float, settings: Sequence[float], rng: np.random.Generator
) -> Transition:
    striker, facing = (state[0], state[1], state[2], state[3]), state[4]
    keeper, keeper_facing = (state[5], state[6], state[7], state[8]), state[9]
    ball, steps = (state[10], state[11], state[12], state[13]), state[14] + 1.0
    aim_x, aim_y = aim(choice, parameter, settings[0])

    scored, terminated = False, steps >= MAX_STEPS  # the last step is not simulated
    ticks = 0
    while not terminated:
        ticks += 1
        striker, facing, ball = play_striker(striker, facing, ball, aim_x, aim_y, rng)
        keeper, keeper_facing = play_keeper(keeper, ball, rng)
        striker, keeper, ball = move(striker, PLAYER_DECAY), move(keeper, PLAYER_DECAY), move(ball, BALL_DECAY)
        striker, keeper = collide(striker, keeper, 2.0 * PLAYER_RADIUS)
        striker, ball = collide(striker, ball, PLAYER_RADIUS + BALL_RADIUS)
        keeper, ball = collide(keeper, ball, PLAYER_RADIUS + BALL_RADIUS)

        x, y, vx, vy = ball
        scored = GOAL_LINE <= x <= BACK_OF_NET and abs(y) <= POST
        on_pitch = 0.0 <= x <= GOAL_LINE and abs(y) <= SIDE_LINE
        terminated = scored or not on_pitch or distance(keeper, ball) < CATCH_RANGE
        if choice == KICK_TO and distance(striker, ball) <= KICK_RANGE and norm(vx, vy) <= 0.1:
            break

    reward = 50.0 if scored else -miss_distance(ball[0], ball[1]) if terminated else 0.0
    next_state = striker + (facing,) + keeper + (keeper_facing,) + ball + (steps,)  # noqa: RUF005 (for Numba)
    return next_state, reward, terminated, scored, ticks


def observe(state: State) -> tuple[float, ...]:
    keeper_x, keeper_y, ball_x, ball_y = state[5], state[6], state[10], state[11]
    dx, dy = ball_x - keeper_x, ball_y - keeper_y
    if dx == 0.0:
        shadow = -POST if keeper_y < ball_y else POST
    else:
        shadow = clip(ball_y + (GOAL_LINE - ball_x) * dy / dx, -POST, 2.0 * POST)  # lopsided in the original too
    gap = norm(dx, dy)
    return state[:14] + (dx / gap, dy / gap, shadow)  # noqa: RUF005 (for Numba)


class GoalEnv(TaskEnv):
    """
    A striker has to score against a scripted keeper, on a pitch of 0 ≤ x ≤ 20 and |y| ≤ 15.

    **Actions.** 0 kicks the ball to a point and runs after it. Its parameters are in [0, 40] and [-15, 15], but, as in
    the original, the point is (first, first). 1 and 2 are the same shot, at a y in [-7.01, 7.01] on the goal line;
    a shot lasts until the episode ends. Parameters are clipped.

    **Observations.** 17 unscaled values: x, y, vx, vy and facing of the striker and of the keeper; x, y, vx and vy of
    the ball; the unit vector from keeper to ball; and the y at which the line through both meets the goal line.

    **Rewards.** 50 for a goal, minus the ball's distance from the goal at any other ending, and 0 before.

    **Endings.** Success when the ball is in the net; failure when it is caught or leaves the pitch, and on step 100.
    All are terminations.

    **Reset options.** ``y0``, the striker's y, in [-15, 15].

    **Origin.** Masson, Ranchod and Konidaris, AAAI 2016 (arXiv 1509.01644), as released in ``cycraig/gym-goal``, with
    the observation of Bester et al. 2019 (``cycraig/MP-DQN``).

    :param render_mode: ``"rgb_array"`` or None.
    """

    metadata = {**TaskEnv.metadata, "render_fps": 2}  # noqa: RUF012
    dynamics = Dynamics(start, step, observe)
    settings = (0.0,)  # whether it is Hard Goal
    reset_options = ("y0",)
    reports_ticks = True
    _shot_ranges: tuple[tuple[float, float], ...] = ((-POST, POST),) * 2

    def __init__(self, render_mode: str | None = None) -> None:
        # Wider than the pitch, which bodies can leave. The striker's facing is never wrapped.
        position = [(-10, 30), (-25, 25)]
        striker = [*position, (-1, 1), (-1, 1), (-100 * math.pi, 100 * math.pi)]
        keeper = [*position, (-1, 1), (-1, 1), (-math.pi, math.pi)]
        ball = [*position, (-3, 3), (-3, 3)]
        observations = box([*striker, *keeper, *ball, (-1, 1), (-1, 1), (-POST, 2 * POST)])
        actions = one_box_per_option([(0, 40), (-SIDE_LINE, SIDE_LINE)], *([shot] for shot in self._shot_ranges))
        super().__init__(observations, actions, render_mode)

    def _place(self, state: State, options: dict[str, Any]) -> State:
        return kick_off(read_start(options, "y0", state[1], limit=SIDE_LINE))

    def _draw(self) -> np.ndarray:
        picture = canvas.Canvas((-2, 24), (-16, 16), width=416)
        picture.frame(0, -SIDE_LINE, GOAL_LINE, 2 * SIDE_LINE)
        picture.box(GOAL_LINE, -POST, BACK_OF_NET - GOAL_LINE, 2 * POST, canvas.TARGET)
        for (x, y, _, _, facing), color in ((self.state[:5], canvas.AGENT), (self.state[5:10], canvas.OPPONENT)):
            picture.disc(x, y, PLAYER_RADIUS, color)
            picture.ray(x, y, facing, PLAYER_RADIUS, canvas.BACKGROUND)
        picture.disc(self.state[10], self.state[11], BALL_RADIUS, canvas.HIGHLIGHT)
        return picture.image


class HardGoalEnv(GoalEnv):
    """
    `GoalEnv` with eleven options.

    **Actions.** 0 is Goal's kick. 1 to 5, and again 6 to 10, each shoot at one stretch of the goal, with a parameter
    in [-1, 1] that says where in it. Only the resulting aim is clipped. Options 3 and 8 ignore their parameter.

    Observations, rewards, endings and reset options are those of Goal.

    **Origin.** Li et al., "HyAR", ICLR 2022 (arXiv 2109.05490), as released in ``TJU-DRL-LAB/self-supervised-rl``.

    :param render_mode: ``"rgb_array"`` or None.
    """

    settings = (1.0,)
    _shot_ranges = ((-1, 1),) * 10
