"""Fixed policies score what they do in the original tasks, so the starts and the noise are drawn as there."""

import math

import numpy as np
import pytest

from tests.envs.helpers import action, make

PLATFORM_SCRIPT = [(1, 235), (0, 30), (0, 1.5), (1, 690), (1, 240), (0, 30), (0, 1), (1, 680), (2, 300)]


def random_policy(env, rng):
    while True:
        choice = int(rng.integers(env.action_space[0].n))
        if "HardMove" in env.spec.id:
            yield choice, 2 * rng.random() - 1
        else:
            own = env.action_space[1][choice]
            yield choice, *(own.low + (own.high - own.low) * rng.random(own.shape))


def platform_script(env, rng):
    yield from PLATFORM_SCRIPT
    while True:
        yield 0, 30


def moving_script(env, rng):
    state = env.unwrapped.state
    while (
        abs(error := math.remainder(math.atan2(state[6] - state[1], state[5] - state[0]) - state[3], math.tau)) > 0.01
    ):
        yield 1, error / (math.pi / 2)
        state = env.unwrapped.state
    while (lack := math.sqrt(40 * state[7]) - 0.05 - state[2]) > 0:
        yield 0, 2 * lack
        state = env.unwrapped.state
    while True:
        yield (2,)


def goal_script(env, rng):
    while True:
        obs = env.unwrapped.dynamics.observe(env.unwrapped.state)
        if math.dist(obs[5:7], obs[10:12]) > 9:
            yield 0, 1, 0
        elif "Hard" in env.spec.id:
            yield (5, 0.29) if obs[-1] < 0 else (1, -0.29)
        else:
            yield 1, 5.2 if obs[-1] < 0 else -5.2


def catch_point_script(env, rng):
    while True:
        vx, vy, dx, dy = env.unwrapped.dynamics.observe(env.unwrapped.state)
        yield (1,) if math.hypot(dx - 0.075 * vx, dy - 0.075 * vy) <= 0.2 else (0, math.atan2(dx, dy) / math.pi)


def hard_move_script(env, rng):
    thrusts = np.reshape(env.unwrapped.settings, (-1, 2))
    while True:
        yield (thrusts @ env.unwrapped.dynamics.observe(env.unwrapped.state)[2:]).argmax(), 1


@pytest.mark.parametrize("n_episodes", [100, pytest.param(2000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("task", "policy", "mean_return", "success_rate"),
    [
        ("Platform", random_policy, 0.152, 0),
        ("Platform", platform_script, 0.998, 0.998),
        ("Moving", random_policy, -1.309, 0.007),
        ("Moving", moving_script, 1.919, 1),
        ("Sliding", random_policy, -1.241, 0.009),
        ("Sliding", moving_script, 1.919, 1),
        ("Goal", random_policy, -8.10, 0.001),
        ("Goal", goal_script, 12.3, 0.384),
        ("HardGoal", random_policy, -7.49, 0),
        ("HardGoal", goal_script, 11.9, 0.378),
        ("CatchPoint", random_policy, -27.83, 0.048),
        ("CatchPoint", catch_point_script, 8.72, 0.965),
        ("HardMove4", random_policy, -39.5, 0.047),
        ("HardMove4", hard_move_script, 7.22, 0.963),
        ("HardMove10", hard_move_script, 9.13, 0.996),
    ],
)
def test_reference_score(task, policy, mean_return, success_rate, n_episodes):
    env, rng = make(task), np.random.default_rng(1)
    env.reset(seed=0)
    returns, successes = np.zeros(n_episodes), np.zeros(n_episodes)
    for episode in range(n_episodes):
        env.reset()
        for move in policy(env, rng):
            _, reward, terminated, truncated, info = env.step(action(env, *move))
            returns[episode] += reward
            if terminated or truncated:
                break
        successes[episode] = info["is_success"]
    print(f"{task} {policy.__name__}: {returns.mean():.3f} {successes.mean():.3f}")

    # Three standard errors, plus a little for the references' own.
    assert returns.mean() == pytest.approx(mean_return, abs=3 * returns.std() / n_episodes**0.5 + 0.003)
    spread = math.sqrt(success_rate * (1 - success_rate) / n_episodes)
    assert successes.mean() == pytest.approx(success_rate, abs=3 * spread + 0.003)
