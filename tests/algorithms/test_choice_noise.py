import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor

from sb3_hybrid import HybridPPO
from tests.algorithms.helpers import unit
from tests.toy_envs import AnySpaceEnv, MaskedEnv

both_paths = pytest.mark.parametrize("force_autograd", [False, True])
CHANCES = [0.5, 0.3, 0.2]
# That two independent draws give the same option
BY_CHANCE = np.square(CHANCES).sum()


def frozen(length, **settings):
    """A model whose options have `CHANCES` in every state, and its env."""
    env = AnySpaceEnv(Tuple((Discrete(3), unit())), Box(0, 1, (1,)), length=length)
    settings = {"n_steps": 500, "batch_size": 500, "n_epochs": 1, "learning_rate": 0, "seed": 0} | settings
    model = HybridPPO("HybridPolicy", env, policy_kwargs={"option_prior": CHANCES}, **settings)
    model.policy.action_net.weight.data.zero_()
    return model, env


def options(env):
    return np.array([option for option, _ in env.actions])


def repeats(chosen):
    return chosen[1:] == chosen[:-1]


@both_paths
@pytest.mark.parametrize("steps", [1, 4])
def test_choices_repeat_within_an_episode_and_keep_their_chances(steps, force_autograd):
    model, env = frozen(5, choice_noise_steps=steps, force_autograd=force_autograd)
    model.learn(2000)
    same, crosses = repeats(options(env)), np.arange(1, 2000) % 5 == 0
    assert same[~crosses].mean() == pytest.approx(1 - (1 - BY_CHANCE) / steps, abs=0.04)
    assert same[crosses].mean() == pytest.approx(BY_CHANCE, abs=0.08)
    assert np.bincount(options(env)) / 2000 == pytest.approx(CHANCES, abs=0.06)
    assert len({float(parameter[0]) for _, parameter in env.actions}) > 1200  # fresh, but for the clipped ones


def test_auto_holds_the_noise_in_the_second_half():
    model, env = frozen(1000, choice_noise_steps="auto")
    model.learn(2000)
    assert repeats(options(env)[:1000]).mean() == pytest.approx(BY_CHANCE, abs=0.05)
    assert repeats(options(env)[1000:]).mean() == pytest.approx(1 - (1 - BY_CHANCE) / 20, abs=0.02)


@both_paths
def test_predictions_are_independent_during_and_after_training(force_autograd):
    class Asks(BaseCallback):
        seen = ()

        def _on_step(self):
            self.seen += (self.model.predict(np.zeros(1, np.float32))[0][0],)
            assert len(self.model.policy(obs_as_tensor(np.zeros((3, 1), np.float32), "cpu"))[0]) == 3
            return True

    model, _ = frozen(1000, choice_noise_steps=1000, force_autograd=force_autograd, n_steps=300, batch_size=300)
    model.learn(300, asks := Asks())
    assert repeats(np.array(asks.seen)).mean() == pytest.approx(BY_CHANCE, abs=0.1)


@both_paths
def test_held_noise_never_takes_a_masked_option(force_autograd):
    env = MaskedEnv()  # which fails on one
    HybridPPO("HybridPolicy", env, choice_noise_steps=50, n_steps=128, force_autograd=force_autograd).learn(128)
    assert len(env.actions) == 128


@pytest.mark.parametrize(("steps", "error"), [(0.5, ValueError), (float("nan"), ValueError), ("long", TypeError)])
def test_bad_values_are_refused(steps, error):
    with pytest.raises(error, match="choice_noise_steps"):
        frozen(5, choice_noise_steps=steps)[0].learn(1)


@both_paths
def test_a_callback_that_calls_the_policy_does_not_use_up_the_held_noise(force_autograd):
    class Asks(BaseCallback):
        def _on_step(self):
            self.model.policy(obs_as_tensor(self.locals["new_obs"], "cpu"))
            return True

    model, env = frozen(1000, choice_noise_steps=2, force_autograd=force_autograd)
    model.learn(1500, Asks())
    assert repeats(options(env)).mean() == pytest.approx(1 - (1 - BY_CHANCE) / 2, abs=0.04)
