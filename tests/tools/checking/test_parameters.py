import ast
import itertools
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from sb3_hybrid import HybridActionWrapper
from sb3_hybrid.tools.checking import check_env
from tests.tools.checking.helpers import REST, THROW, WALK, Thrower, only_finding

RIGHT = Thrower().active_when


def advice(*findings):
    rules = [ast.literal_eval(finding.partition("In active_when, write ")[2][:-1]) for finding in findings]
    return {path: rule for part in rules for path, rule in part.items()}


def test_swapped_parameters_are_named_with_the_right_rules():
    findings = check_env(Thrower(active_when={"metres": {"verb": [THROW]}, "power": {"verb": [WALK]}}))
    assert findings[0].startswith("'metres' is declared for the wrong option. It has an effect when 'verb' is 1")
    assert "none when 'verb' is 2" in findings[0] and not any(finding.fatal for finding in findings)
    assert advice(*findings) == RIGHT


def test_the_rules_of_a_wrapper_are_the_ones_checked():
    env = HybridActionWrapper(Thrower(), active_when=RIGHT | {"power": {"verb": [REST]}})
    assert advice(only_finding(env)) == {"power": {"verb": [THROW]}}


def test_a_rule_that_is_too_narrow_is_widened():
    env = Thrower(reward=lambda env, action: float(action["power"][1]) * (action["verb"] != WALK))
    assert advice(only_finding(env)) == {"power": {"verb": [THROW, REST]}}


@pytest.mark.parametrize("rules", [{}, {"metres": {"verb": [WALK, REST]}, "power": {"verb": [THROW, REST]}}])
def test_a_rule_that_is_missing_or_too_wide_is_narrowed(rules):
    findings = check_env(Thrower(active_when=rules))
    assert all("had no effect there" in finding for finding in findings) and advice(*findings) == RIGHT


def test_a_parameter_that_is_never_read():
    assert only_finding(Thrower(reward=lambda env, action: env.position)).startswith("'power' had no effect")


def test_an_effect_that_shows_only_at_the_end_counts():
    def reward(env, action):
        return sum(float(past["power"][0]) for past in env.actions[:3] if past["verb"] == THROW) * env.done(action)

    assert check_env(Thrower(reward=reward)) == []
    wrong = Thrower(reward=reward, active_when=RIGHT | {"power": {"verb": [WALK]}})
    assert advice(only_finding(wrong)) == {"power": {"verb": [THROW]}}


def test_an_effect_in_few_states_counts():
    env = Thrower(reward=lambda env, action: Thrower.reward(env, action) * (env.time == 7 and env.position > 0))
    assert check_env(env) == []


def test_an_action_echoed_in_info_is_no_effect():
    assert check_env(Thrower(info=lambda env, action: {"is_success": False, "action": action})) == []


@pytest.mark.parametrize(
    "noise", [lambda env: env.np_random.normal(), lambda env: np.random.normal() + random.random()]
)
def test_noise_that_can_be_seeded_hides_nothing(noise):
    noisy = {"reward": lambda env, action: Thrower.reward(env, action) + noise(env)}
    assert check_env(Thrower(**noisy)) == []
    assert "wrong option" in only_finding(Thrower(**noisy, active_when=RIGHT | {"power": {"verb": [WALK]}}))


@pytest.mark.parametrize("period", [1, 7, 333, 2_345])
def test_noise_that_cannot_be_seeded_is_no_effect(period):
    calls = itertools.count(1)

    def reward(env, action):
        call = next(calls)
        return Thrower.reward(env, action) + call * (call % period == 0)

    assert all(each.startswith("The same seed") for each in check_env(Thrower(reward=reward)))


def test_the_report_says_when_episodes_cannot_be_replayed(capsys):
    calls = itertools.count()
    check_env(Thrower(reward=lambda env, action: next(calls)))
    assert "active_when was not checked" in capsys.readouterr().out


class Reader(gym.Env):
    """Pays ``read(action)``."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, active_when, read):
        self.action_space, self.active_when, self.read = action_space, active_when, read

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(self.read(action)), self.time == 5, False, {"is_success": False}


def test_two_swapped_elements_are_found_among_many():
    space = spaces.Tuple((spaces.Discrete(40), spaces.Box(0, 1, (40,))))
    env = Reader(space, "by_position", lambda action: action[1][{7: 31, 31: 7}.get(action[0], action[0])])
    findings = check_env(env)
    assert (
        len(findings) == 2 and "'1[7]' is declared for the wrong option. It has an effect when '0' is 31" in findings[0]
    )


def test_a_placeholder_for_an_option_without_parameters_is_no_fault():
    space = spaces.Tuple((spaces.Discrete(3), spaces.Box(0, 1, (3,))))
    assert check_env(Reader(space, "by_position", lambda action: action[0] * action[1][action[0]])) == []
    one_of = spaces.OneOf((spaces.Box(0, 1, (1,)), spaces.Box(0, 1, (1,))))
    assert check_env(Reader(one_of, None, lambda action: action[0] * action[1][0])) == []


def test_one_wrong_condition_of_two_is_corrected():
    space = spaces.Dict(gear=spaces.Discrete(2), keys=spaces.MultiBinary(2), count=spaces.Box(0, 2, (1,), int))

    def read(action):
        return action["count"][0] * action["gear"] * action["keys"][1]

    right = {"count": {"gear": [1], "keys[1]": [1]}}
    assert check_env(Reader(space, right, read)) == []
    assert advice(only_finding(Reader(space, {"count": {"gear": [1], "keys[1]": [0]}}, read))) == right


def test_a_wrong_rule_further_up_is_reported():
    space = spaces.Dict(verb=spaces.Discrete(2), hand=spaces.Discrete(2), power=spaces.Box(0, 1, (1,)))
    rules = {"hand": {"verb": [0]}, "power": {"hand": [0, 1]}}
    env = Reader(space, rules, lambda action: action["verb"] * action["power"][0])
    assert "the choices that it depends on" in only_finding(env)


def test_a_fixed_parameter_needs_no_effect():
    space = spaces.Dict(verb=spaces.Discrete(2), fixed=spaces.Box(3, 3, (1,)))
    assert check_env(Reader(space, {}, lambda action: action["verb"])) == []
