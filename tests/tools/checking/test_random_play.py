"""Random play and replays keep to every kind of constraint."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_hybrid import HybridActionWrapper
from sb3_hybrid.tools.checking import check_env
from tests.tools.checking.helpers import Thrower, only_finding


class Depot(gym.Env):
    """Has all the constraints at once, and fails on an illegal action."""

    observation_space = spaces.Box(-1, 24, (1,))

    def __init__(self, stocks=(0, 3, 24)):
        self.action_space = spaces.Dict(
            truck=spaces.Discrete(3),
            city=spaces.Discrete(5),
            cooled=spaces.MultiBinary(2),
            load=spaces.Box(0, 24, (1,)),
            shares=spaces.Box(0, 1, (3,), np.float64),
        )
        self.drawn_after, self.sums_to = {"city": "truck"}, {"shares": 1.0}
        self.active_when = {
            "load": {"truck": [1, 2]},
            "shares[1]": {"truck": [1]},
            "shares[2]": {"cooled[1]": [1]},
        }
        self.stocks = stocks

    def action_masks(self):
        return {"city": self.reach, "cooled": [[True, False], [True, True]]}

    def action_bounds(self):
        return {"load": (0, self.stock)}

    def observe(self):
        self.stock, self.reach = self.np_random.choice(self.stocks), self.np_random.random((3, 5)) < 0.3
        self.reach[1, 0] = True
        return np.float32([self.stock])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.reach[action["truck"], action["city"]] and not action["cooled"][0]
        assert action["load"][0] <= self.stock and action["shares"].sum() == pytest.approx(1)
        self.time += 1
        reward = action["load"][0] * action["truck"] + action["shares"] @ [1, 2, 4]
        return self.observe(), reward, self.time == 10, False, {"is_success": False}


def test_a_constrained_env_gets_only_legal_actions(capsys):
    assert check_env(Depot) == []
    assert "not checked" not in capsys.readouterr().out


def test_a_parameter_that_its_bounds_hold_in_place_is_not_judged():
    assert check_env(Depot(stocks=[0])) == []


def test_a_wrong_rule_is_found_under_constraints():
    env = Depot()
    env.active_when["load"] = {"truck": [0, 1]}
    assert "{'load': {'truck': [1, 2]}}" in only_finding(env)


def test_an_impossible_constraint_is_fatal():
    assert "leaves no value for 'load'" in only_finding(Depot(stocks=[3] * 50 + [-1]), fatal=True)


class MaskInInfo(gym.Wrapper):
    def reset(self, **kwargs):
        return self.env.reset(**kwargs)[0], {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        *result, info = self.env.step(action)
        return *result, info | {"action_mask": np.int8([1, 1, 0])}


@pytest.mark.parametrize("setting", ["error", "ignore"])
def test_a_mask_in_info_is_a_finding_until_it_is_honoured(setting):
    with warnings.catch_warnings():
        warnings.simplefilter(setting)
        assert 'masks="info"' in only_finding(MaskInInfo(Thrower()))
        assert check_env(HybridActionWrapper(MaskInInfo(Thrower()), masks="info")) == []


def test_an_action_space_that_moves():
    def info(env, action):
        env.action_space["power"] = spaces.Box(0, env.time, (2,))
        return {"is_success": False}

    assert "action_bounds()" in only_finding(Thrower(info=info))


def test_the_envs_own_warnings_are_shown_and_are_no_findings():
    def start(env):
        warnings.warn("The map is old", stacklevel=2)
        return 0.0

    with pytest.warns(UserWarning, match="The map is old"):
        assert check_env(Thrower(start=start)) == []
