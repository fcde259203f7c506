import pytest
from gymnasium.spaces import Box, Dict, Discrete

from sb3_hybrid import HybridPPO, HybridSAC, evaluate
from tests.algorithms.helpers import make
from tests.toy_envs import AnySpaceEnv

QUICK = {"n_steps": 128, "learning_rate": 0.01, "seed": 0}


class Hopeless(AnySpaceEnv):
    is_success = False

    def __init__(self, length=1):
        space = Dict(gear=Discrete(2, start=1), speed=Box(0, 30, (1,)))
        super().__init__(space, reward=lambda action: action["speed"][0] + 50 * (action["gear"] == 1), length=length)

    def step(self, action):
        return *super().step(action)[:4], {"is_success": self.is_success}


class Solved(Hopeless):
    is_success = True


def train_to_a_corner(env):
    narrow = {"log_std_init": -2.5}
    model = HybridPPO("HybridPolicy", env, verbose=1, normalize=True, policy_kwargs=narrow, **QUICK | {"seed": 1})
    model.learn(6000, log_interval=None)


def test_it_names_what_went_wrong_and_the_setting_to_try(capsys):
    train_to_a_corner(Hopeless())
    said = capsys.readouterr().out
    assert "episodes was a success" in said and 'preset="auto"' in said
    assert "Option 2 of 'gear'" in said
    assert "'speed' is stuck at its upper bound" in said


def test_it_notices_episodes_that_never_end(capsys):
    make(HybridSAC, Hopeless(length=1000), verbose=1).learn(50)
    assert "No episode ended" in capsys.readouterr().out


def test_it_is_silent_when_the_task_is_solved_or_without_verbose(capsys):
    HybridPPO("HybridPolicy", Hopeless(), **QUICK).learn(256)
    assert not capsys.readouterr().out
    train_to_a_corner(Solved())
    assert capsys.readouterr().out.splitlines()[-1] == "Update path: fast"


def test_it_warns_if_training_made_the_agent_worse():
    env = AnySpaceEnv(Discrete(2), reward=lambda _: -len(env.actions), length=1)
    with pytest.warns(UserWarning, match="made the agent worse"):
        HybridPPO("HybridPolicy", env, **QUICK).learn(256)


def test_evaluate_warns_if_the_policy_relies_on_its_noise():
    def paid_for_change():
        env = AnySpaceEnv(Discrete(2), Discrete(1), lambda _: len(set(map(int, env.actions[-2:]))), length=10)
        return env

    model = HybridPPO("HybridPolicy", paid_for_change(), **QUICK | {"learning_rate": 0.0}).learn(512)
    with pytest.warns(UserWarning, match="relies on its noise"):
        evaluate(model, paid_for_change(), 10)
