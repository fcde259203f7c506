import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformObservation

from sb3_hybrid.tools.checking import check_env
from tests.tools.checking.helpers import REST, THROW, Thrower, only_finding


def test_an_env_with_no_notion_of_success_gets_a_note(capsys):
    assert check_env(Thrower(info=lambda env, action: {})) == []
    assert "judged by return" in capsys.readouterr().out


def test_a_missing_success_flag_lists_the_keys_that_are_there():
    env = Thrower(info=lambda env, action: {"won": env.position > 0})
    finding = only_finding(env, success="win")
    assert "no success flag" in finding and "['won']" in finding
    assert check_env(env, success="won") == check_env(env, success=20) == []


def test_a_flag_that_is_gone_by_the_last_step():
    env = Thrower(info=lambda env, action: {"is_success": False} if env.time == 3 else {})
    assert "no success flag" in only_finding(env, success="is_success")
    assert check_env(env, success_at_any_step=True) == []


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("part", ["observation", "reward"])
def test_a_rare_non_finite_value_is_fatal(part, value):
    def spoilt(env):
        return env.time == 4 and env.position > 8

    faults = {
        "observation": {"observe": lambda env: np.float32([env.position, value if spoilt(env) else 0])},
        "reward": {"reward": lambda env, action: value if spoilt(env) else Thrower.reward(env, action)},
    }
    finding = only_finding(Thrower(**faults[part]), fatal=True)
    assert part in finding and finding.startswith("Step 4 after reset(seed=")


def test_a_parameter_is_tried_at_its_very_limit():
    env = Thrower(reward=lambda env, action: 1 / float(action["power"][0]) if action["verb"] == THROW else 0.0)
    finding = only_finding(env, fatal=True)
    assert "ZeroDivisionError" in finding and __file__ in finding


def test_an_observation_outside_its_box_is_named():
    finding = only_finding(Thrower(observation_space=spaces.Box(np.float32([-99, 0]), np.float32([99, 8]))))
    assert "observation[1] was 9.0, and its range is [0, 8]" in finding


def test_an_observation_outside_a_discrete_space_is_fatal():
    space = spaces.Dict(arm=spaces.Tuple((spaces.Box(-99, 99, (1,)), spaces.Discrete(10))))
    env = Thrower(observation_space=space, observe=lambda env: {"arm": ([env.position], env.time)})
    assert "observation['arm/1'] was 10" in only_finding(env, fatal=True)


def test_an_observation_of_the_wrong_shape_is_fatal():
    assert "shape" in only_finding(Thrower(observation_space=spaces.Box(-99, 99, (3,))), fatal=True)


def test_episodes_that_never_end():
    finding = only_finding(Thrower(length=None))
    assert "had not ended after 3,000 steps" in finding and "TimeLimit" in finding


def test_a_state_from_which_episodes_never_end():
    env = Thrower(done=lambda env, action: env.time == 10 and env.position < 8)
    assert "had not ended" in only_finding(env)


def test_long_episodes_are_no_fault():
    assert check_env(Thrower(length=1_100)) == check_env(TimeLimit(Thrower(length=None), 100_000)) == []


def test_a_crash_is_reported_once_and_hides_no_other_finding():
    def info(env, action):
        if action["verb"] == REST and env.position > 10:
            raise RuntimeError(f"Fell off at {env.position}")
        return {}

    crash, flag = check_env(Thrower(info=info), success="won")
    assert crash.fatal and "RuntimeError: Fell off" in crash and "in info" in crash and "no success flag" in flag


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"step": lambda env, action: (env.observe(), 0.0, False, {})}, "terminated, truncated"),
        ({"info": lambda env, action: None}, "info a dict"),
        ({"reward": lambda env, action: None}, "reward"),
        ({"reward": lambda env, action: action["power"]}, "reward"),
        ({"reset": lambda env: None}, "seed"),
        ({"action_masks": lambda env: [False] * 3}, "no legal option"),
        ({"info": lambda env, action: {"is_success": "yes"}}, "one bool or number"),
    ],
)
def test_a_broken_contract_is_fatal(fault, words):
    assert words in only_finding(Thrower(**fault), fatal=True)


def test_observations_are_not_kept():
    def picture(obs):
        return np.tile(obs.view(np.uint8), (125, 125, 1))

    env = TransformObservation(Thrower(length=2), picture, spaces.Box(0, 255, (125, 125, 8), np.uint8))
    env.unwrapped.info = lambda action: {"is_success": True, "frame": np.ones(100_000, np.uint8)}
    tracemalloc.start()
    try:
        assert check_env(env) == []
        assert tracemalloc.get_traced_memory()[1] < 5e6  # 600 observations would be 75 MB
    finally:
        tracemalloc.stop()
