import pickle
import random
import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

import sb3_hybrid
from sb3_hybrid import HybridActionWrapper
from sb3_hybrid.tools.checking import check_env, random_play
from tests.examples.test_envs import ENVS
from tests.tools.checking.helpers import REST, Thrower, only_finding

SOUND = [name for name in gym.registry if name.startswith("sb3_hybrid/")] + list(ENVS)


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("budget", ["short", pytest.param("full", marks=pytest.mark.slow)])
def test_the_tasks_and_examples_are_sound(name, budget, capsys):
    assert check_env(name) == []
    assert "not checked" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "make",
    [Thrower, lambda: HybridActionWrapper(Thrower()), lambda: Monitor(HybridActionWrapper(Monitor(Thrower())))],
)
def test_raw_and_wrapped_envs_and_callables_get_the_same_report(make, capsys):
    for env in make, make():
        assert sb3_hybrid.check_env(env) == []
        table = HybridActionWrapper(Thrower()).action_space
        assert (
            capsys.readouterr().out == f"{table}\nPlayed 1,000 random steps, and 100 episodes ended.\n"
            "Checked active_when on 1,000 of these steps.\nNo problems found.\n"
        )


def test_only_an_env_built_by_the_check_is_closed():
    closed = []
    env = Thrower(close=lambda env: closed.append(env))
    check_env(env)
    assert closed == []
    check_env(lambda: env)
    assert closed == [env]


def test_findings_are_printed_and_can_be_stored(capsys):
    finding = only_finding(Thrower(info=lambda env, action: None), fatal=True)
    assert f"Error: {finding}" in " ".join(capsys.readouterr().out.split())
    stored = pickle.loads(pickle.dumps(finding))
    assert stored == finding and stored.fatal


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("sb3_hybrid/Platfrom-v0", "Did you mean: `Platform`"),
        (lambda: 1 / 0, "Building the env failed: ZeroDivisionError"),
        (Thrower(active_when={"meters": {"verb": [1]}}), "Did you mean 'metres'"),
        (Thrower(action_space=spaces.Box(0, np.inf, (1,)), active_when=None), "bounds"),
    ],
)
def test_an_env_that_cannot_be_built_or_wrapped_is_a_fatal_finding(env, words):
    assert words in only_finding(env, fatal=True)


def test_what_is_not_one_env_is_refused():
    for wrong in make_vec_env(Thrower), gym.vector.SyncVectorEnv([Thrower]), None, lambda: 3:
        with pytest.raises(TypeError, match="takes one env"):
            check_env(wrong)
    with pytest.raises(ValueError, match="max_seconds"):
        check_env(Thrower, max_seconds=0)


def constant(reward, **changes):
    """An env whose parameters show in the observation only."""

    def observe(env):
        return np.float32([env.position, Thrower.reward(env, env.actions[-1]) if env.actions else 0])

    return Thrower(reward=lambda env, action: reward, observe=observe, **changes)


@pytest.mark.parametrize(
    "env",
    [
        constant(-1),
        constant(0, done=lambda env, action: action["verb"] == REST),
        constant(1, done=lambda env, action: env.np_random.random() < 0.1),
    ],
)
def test_a_reward_that_never_changes(env):
    assert only_finding(env).startswith("The reward never changes")


def test_a_constant_reward_is_sound_if_actions_decide_the_length():
    assert check_env(constant(1, done=lambda env, action: action["verb"] == REST)) == []


def test_a_reset_that_ignores_its_seed():
    own_generator = np.random.default_rng(0)
    assert only_finding(Thrower(start=lambda env: own_generator.random())).startswith("reset() ignores its seed")
    for draw in np.random.random, random.random:
        assert check_env(Thrower(start=lambda env, draw=draw: draw())) == []


def test_a_wrapper_with_running_statistics_is_no_fault():
    assert check_env(NormalizeObservation(Thrower())) == []


def test_the_global_generators_are_left_as_they_were():
    def draws(between):
        np.random.seed(5), random.seed(5)
        between()
        return np.random.random(), random.random()

    assert draws(lambda: check_env(Thrower)) == draws(lambda: None)


@pytest.fixture
def steps(monkeypatch):
    """A list for an env to count its steps in. Each takes 1/64 s by the check's clock."""
    counted = []
    monkeypatch.setattr(random_play, "time", SimpleNamespace(monotonic=lambda: len(counted) / 64))
    return counted


def test_a_slow_env_is_left_when_the_time_is_up(steps, capsys):
    env = Thrower(done=lambda env, action: steps.append(1) or env.time == 500)
    assert check_env(env, max_seconds=1) == []
    assert 32 <= len(steps) <= 65 and "0 episodes ended" in capsys.readouterr().out


def test_a_slow_env_still_has_its_parameters_checked(steps):
    env = Thrower(done=lambda env, action: steps.append(1) or env.time == 10)
    env.active_when["power"] = {"verb": [REST]}
    assert "wrong option" in only_finding(env) and len(steps) <= 20 * 64 + 1


def test_the_report_says_when_replays_run_out_of_time(steps, capsys):
    env = Thrower(done=lambda env, action: steps.extend([1] * (1 if len(steps) < 640 else 9)) or env.time == 10)
    assert check_env(env) == [] and "Allow more with max_seconds" in capsys.readouterr().out


def test_the_manual_shows_the_real_report(capsys):
    page = (Path(__file__).parents[3] / "docs/check.md").read_text(encoding="utf-8")
    code, report = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.endswith(report)
