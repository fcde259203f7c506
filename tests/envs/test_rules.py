"""Each task's rules and quirks, on cases that can be worked out by hand."""

import math

import pytest

from sb3_hybrid.envs import goal, platform
from tests.envs.helpers import action, make


@pytest.fixture(autouse=True)
def no_noise(monkeypatch):
    for module in (platform, goal):
        monkeypatch.setattr(module, "draw_noise", lambda rng: 0.0)


def play(task, options, *moves):
    """The result of the last move, after checking that no earlier one ended the episode."""
    env = make(task)
    env.reset(seed=0, options=options)
    results = [env.step(action(env, *move)) for move in moves]
    assert not any(terminated or truncated for _, _, terminated, truncated, _ in results[:-1])
    obs, *rest = results[-1]
    assert obs in env.observation_space
    return obs.tolist(), *rest


def test_platform_run_accelerates_on_every_tick():
    obs, reward, terminated, _, info = play("Platform", None, (0, 1.0))
    speeds = [(1 - 0.99**tick) / 0.01 for tick in range(1, 21)]
    x = 0.05 * sum(speeds)
    enemy = 230 - 19 * 1.5  # it sets off on the second tick
    assert obs == pytest.approx([(x + 20) / 1055, 0.99 * speeds[-1] / 100, enemy / 1035, 0, 10 / 11, 1, 45 / 47, 0, 0])
    assert (reward, terminated, info) == (pytest.approx(x / 1035), False, {"is_success": False, "ticks": 20})


def test_platform_is_truncated_after_200_steps(monkeypatch):
    monkeypatch.setattr(platform, "patrol", lambda position, velocity, *_: (position, velocity))
    assert play("Platform", None, *[(0, 0.0)] * 200)[2:4] == (False, True)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (455.5, 39.0, (455.0, 39.0, 0.0, -5.0)),  # slips off the left edge
        (457.0, 39.0, (457.0, 40.0, 0.0, 0.0)),  # just lands
        (749.5, 39.0, (750.0, 39.0, 0.0, -5.0)),  # slips off the right edge
        (300.0, 39.0, (300.0, 39.0, 9.0, -5.0)),  # falls into the gap
    ],
)
def test_platform_edges(x, y, expected):
    assert platform.hit_ledges(x, y, 9.0, -5.0) == expected


AT_TARGET = {"position": [0, 0], "target": [0, 0], "heading": 0}


@pytest.mark.parametrize("task", ["Moving", "Sliding"])
def test_stopping_from_half_speed_takes_a_sixth_brake(task):
    _, reward, terminated, _, info = play(task, AT_TARGET, (0, 1.0), *[(2,)] * 6)
    assert (reward, terminated, info) == (pytest.approx(0.999), True, {"is_success": True})


def test_only_sliding_keeps_its_course_through_a_turn():
    moves = (0, 1.0), (1, 1.0), (0, 1.0)
    assert play("Moving", AT_TARGET, *moves)[0][:5] == pytest.approx([0.0025, 0.0075, 1, 0, 1])
    assert play("Sliding", AT_TARGET, *moves)[0][:5] == pytest.approx([0.0075, 0.0025, math.sqrt(0.5), 0, 1])


def test_moving_fails_on_step_201_and_outside_the_square():
    obs, *ending = play("Moving", {**AT_TARGET, "target": [0.5, 0]}, *[(2,)] * 201)
    assert (obs[-1], *ending) == (pytest.approx(1.005), -1, True, False, {"is_success": False})
    assert play("Moving", {**AT_TARGET, "position": [1, 0]}, (0, 0.1))[1:3] == (-1, True)


@pytest.mark.parametrize(
    ("task", "options", "move", "same_as"),
    [
        ("Platform", None, (2, 9000.0), (2, 430.0)),
        ("Platform", None, (0, -5.0), (0, 0.0)),
        ("Moving", AT_TARGET, (0, 3.0), (0, 1.0)),
        ("Moving", AT_TARGET, (1, -3.0), (1, -1.0)),
        ("Goal", {"y0": 3}, (0, 5.0, -15.0), (0, 5.0, 15.0)),  # the second parameter is ignored
        ("Goal", {"y0": 3}, (1, 20.0), (2, 7.01)),
        ("HardGoal", {"y0": 3}, (3, -1.0), (8, 1.0)),  # a fixed aim
        ("HardGoal", {"y0": 3}, (2, -3.0), (3, 0.0)),  # the parameter is not clipped
        ("HardGoal", {"y0": 3}, (5, -9.0), (10, -1.0)),  # but the aim is
        ("CatchPoint", None, (0, 2.25), (0, 0.25)),
    ],
)
def test_equivalent_actions(task, options, move, same_as):
    (obs, reward, *rest), (other_obs, other_reward, *other_rest) = (play(task, options, m) for m in (move, same_as))
    assert [*obs, reward] == pytest.approx([*other_obs, other_reward], abs=1e-6)
    assert rest == other_rest


def test_goal_kick_off():
    obs, _ = make("Goal").reset(options={"y0": 0})
    assert obs.tolist() == pytest.approx([0, 0, 0, 0, 0, 14.5, 0, 0, 0, math.pi, 1.6, 0, 0, 0, -1, 0, 0], abs=1e-6)


def test_goal_is_scored_by_drawing_the_keeper_out():
    _, reward, terminated, _, info = play("Goal", {"y0": -5}, (0, 1.0, 0.0), (1, 5.0))
    assert (reward, terminated, info["is_success"]) == (50, True, True)
    assert not play("Goal", {"y0": -5}, (1, 5.0))[4]["is_success"]


@pytest.mark.parametrize(
    ("x", "y", "cost"), [(17, 0, 3), (17, -11.01, 5), (21, 9.01, 2), (21, -9.01, 16.02), (23, 0, 0)]
)
def test_goal_miss_costs(x, y, cost):
    assert goal.miss_distance(x, y) == pytest.approx(cost)


def test_goals_last_step_is_not_simulated():
    env = make("Goal")
    before, _ = env.reset(options={"y0": 0})
    env.unwrapped.state = (*env.unwrapped.state[:-1], 99.0)
    obs, reward, terminated, truncated, info = env.step(action(env, 1, 5.0))
    assert obs.tolist() == before.tolist()
    assert (reward, terminated, truncated, info["ticks"]) == (pytest.approx(-18.4), True, False, 0)


FAR = {"position": [-1, -1], "target": [1, 1]}


def test_catch_point_needs_a_grab_in_range():
    near = {"position": [0, 0], "target": [0.22, 0]}
    obs, reward, terminated, _, info = play("CatchPoint", near, (1,), (0, 0.5), (1,))
    assert obs == pytest.approx([0.15, 0, 0.185, 0], abs=1e-7)
    assert (reward, terminated, info) == (pytest.approx(20 - 0.185**2), True, {"is_success": True})


def test_catch_point_ends_one_step_after_the_eleventh_miss():
    assert play("CatchPoint", FAR, *[(1,)] * 11, (0, 0.0))[1:] == (0, True, False, {"is_success": False})


@pytest.mark.parametrize(("task", "limit"), [("CatchPoint", 25), ("HardMove6", 30)])
def test_particles_are_truncated(task, limit):
    assert play(task, FAR, *[(0, 1.0)] * limit)[2:4] == (False, True)


@pytest.mark.parametrize(
    ("task", "move", "thrust"),
    [
        ("HardMove4", (0b1000, 1.0), (math.sqrt(0.5), 0)),
        ("HardMove4", (0b0001, 1.0), (0, -math.sqrt(0.5))),
        ("HardMove4", (0b1010, 1.0), (0, 0)),
        ("HardMove4", (0b1100, -2.0), (-math.sqrt(2), -math.sqrt(2))),  # not clipped
        ("HardMove6", (0b010000, 1.0), (0.25, 0.433)),  # rounded to three decimals
    ],
)
def test_hard_move_thrust(task, move, thrust):
    assert play(task, FAR, move)[0][:2] == pytest.approx([0.2 * part for part in thrust], abs=2e-8)


def test_hard_move_succeeds_on_arrival():
    result = play("HardMove4", {"position": [0, 0], "target": [0.1, 0], "n": 8}, (0, 0.0))
    assert result[1:] == (pytest.approx(19.99), True, False, {"is_success": True})
