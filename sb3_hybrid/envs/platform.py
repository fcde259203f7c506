"""Platform: run, hop and leap across three ledges."""

from collections.abc import Sequence

import numpy as np

from sb3_hybrid.envs import canvas
from sb3_hybrid.envs.scalar import clip
from sb3_hybrid.envs.task import Dynamics, State, TaskEnv, Transition, box, one_box_per_option

RUN, HOP, LEAP = range(3)
MAX_PARAMETER = (30.0, 720.0, 430.0)
RUN_TICKS = 20
DT = 0.05

LEDGES = ((0.0, 250.0), (475.0, 750.0), (985.0, 1035.0))  # left and right ends
GROUND = 40.0  # the height of their tops
FINISH = 1035.0
WIDTH, HEIGHT = 20.0, 30.0  # of the runner and the enemies, which are located by their lower-left corner
SECOND_LEDGE, THIRD_LEDGE = LEDGES[1][0], LEDGES[2][0]


def draw_noise(rng: np.random.Generator) -> float:
    """The task's only source of noise: a standard normal draw."""
    return rng.standard_normal()


def start(rng: np.random.Generator) -> State:
    # The runner's x, y, vx, vy, then the position and velocity of each enemy.
    return 0.0, GROUND, 0.0, 0.0, 230.0, -30.0, 730.0, -30.0


def is_standing(x: float, y: float) -> bool:
    if y == GROUND:
        for left, right in LEDGES:
            if left - WIDTH <= x <= right:
                return True
    return False


def patrol(position: float, velocity: float, low: float, high: float, rng: np.random.Generator) -> tuple[float, float]:
    if position <= low or position >= high:
        velocity = -velocity
    velocity = clip(velocity + 0.025 * draw_noise(rng), -30.0, 30.0)
    return clip(position + DT * velocity, low, high), velocity


def hit_ledges(x: float, y: float, vx: float, vy: float) -> tuple[float, float, float, float]:
    """Push a runner who is below ground level out of any ledge, by the shortest way."""
    for left, right in LEDGES:
        if left - WIDTH < x < right:
            if x < left and x - (left - WIDTH) < GROUND - y:
                return left - WIDTH, y, 0.0, vy
            if x > right - WIDTH and right - x < GROUND - y:
                return right, y, 0.0, vy
            return x, GROUND, 0.0, 0.0
    return x, y, vx, vy


def step(
    state: State, choice: int, parameter: float, settings: Sequence[float], rng: np.random.Generator
) -> Transition:
    x, y, vx, vy, enemy1, enemy1_vx, enemy2, enemy2_vx = state
    parameter = clip(parameter, 0.0, MAX_PARAMETER[choice])
    x_before = x
    standing = is_standing(x, y)
    ticks = 0
    while True:
        ticks += 1
        if not standing:
            push, lift = 0.0, -0.49
        elif choice == RUN:
            push, lift = parameter, 0.0
        else:
            take_off = 35.0 if choice == HOP else 25.0
            push = parameter / (1.0 + 2.0 * take_off / 9.8) - vx - abs(draw_noise(rng))
            lift = take_off - abs(draw_noise(rng))
        vx = clip(vx + clip(push, -30.0, 30.0) - 0.025 * abs(draw_noise(rng)), 0.0, 70.0 if standing else 100.0)
        vy += lift

        # Only one enemy moves, picked by where the runner was before this tick.
        if x > SECOND_LEDGE:
            enemy2, enemy2_vx = patrol(enemy2, enemy2_vx, SECOND_LEDGE, 730.0, rng)
        else:
            enemy1, enemy1_vx = patrol(enemy1, enemy1_vx, 0.0, 230.0, rng)

        x = clip(x + DT * vx, 0.0, FINISH)
        y += DT * vy
        vx *= 0.99
        if y < GROUND:
            x, y, vx, vy = hit_ledges(x, y, vx, vy)
        standing = is_standing(x, y)

        caught = y < GROUND + HEIGHT and (abs(x - enemy1) < WIDTH or abs(x - enemy2) < WIDTH)
        terminated = x >= FINISH or y < GROUND or caught
        if terminated or (ticks == RUN_TICKS if choice == RUN else standing):
            next_state = x, y, vx, vy, enemy1, enemy1_vx, enemy2, enemy2_vx
            return next_state, (x - x_before) / FINISH, terminated, x >= FINISH, ticks


def observe(state: State) -> tuple[float, ...]:
    x, _, vx, _, enemy1, enemy1_vx, enemy2, enemy2_vx = state
    enemy, enemy_vx = (enemy2, enemy2_vx) if x > SECOND_LEDGE else (enemy1, enemy1_vx)
    if x < SECOND_LEDGE:
        width, next_width, gap, left = 250.0, 275.0, 225.0, 0.0
    elif x < THIRD_LEDGE:
        width, next_width, gap, left = 275.0, 50.0, 235.0, SECOND_LEDGE
    else:
        width, next_width, gap, left = 50.0, 0.0, 0.0, THIRD_LEDGE
    return (
        (x + WIDTH) / (FINISH + WIDTH),
        vx / 100.0,
        enemy / FINISH,
        (enemy_vx + 30.0) / 60.0,
        width / 275.0,
        next_width / 275.0,
        gap / 235.0,
        left / FINISH,
        0.0,
    )


class PlatformEnv(TaskEnv):
    """
    A runner has to get over two patrolling enemies and two gaps, to the end of the third ledge.

    **Actions.** 0 runs for 20 ticks, with an acceleration in [0, 30]. 1 hops and 2 leaps until the runner lands, with
    a nominal distance in [0, 720] and [0, 430]. Parameters are clipped. A jump adds little speed and a landing takes
    all of it away, so only a jump that follows a run clears a gap.

    **Observations.** Nine values in [0, 1]: the position and speed of the runner and of the active enemy, the widths
    of this ledge, the next one and the gap between them, where this ledge starts, and a constant 0.

    **Rewards.** The fraction of the course gained in the step, fatal or not. The best return is 1.

    **Endings.** Success at the finish; failure on a fall or on touching an enemy. Truncated after 200 steps.

    **Origin.** Masson, Ranchod and Konidaris, AAAI 2016 (arXiv 1509.01644), as released in ``cycraig/gym-platform``.

    :param render_mode: ``"rgb_array"`` or None.
    """

    metadata = {**TaskEnv.metadata, "render_fps": 2}  # noqa: RUF012
    dynamics = Dynamics(start, step, observe)
    reports_ticks = True

    def __init__(self, render_mode: str | None = None) -> None:
        actions = one_box_per_option(*([(0, high)] for high in MAX_PARAMETER))
        super().__init__(box([(0, 1)] * 9), actions, render_mode)

    def _draw(self) -> np.ndarray:
        x, y, _, _, enemy1, _, enemy2, _ = self.state
        picture = canvas.Canvas((-20, FINISH + 45), (0, 160), width=880)
        picture.box(FINISH, 0, 45, 160, canvas.TARGET)
        for left, right in LEDGES:
            picture.box(left, 0, right - left, GROUND, canvas.SCENERY)
        for enemy in (enemy1, enemy2):
            picture.box(enemy, GROUND, WIDTH, HEIGHT, canvas.OPPONENT)
        picture.box(x, y, WIDTH, HEIGHT, canvas.AGENT)
        return picture.image
