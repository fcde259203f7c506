import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete

from sb3_hybrid import HybridPPO, HybridSAC


class Shift(gym.Env):
    """Four steps that each pay 1, and then a time limit."""

    action_space = Dict(effort=Box(0, 1, (1,)))

    def __init__(self, clock):
        self.clock = clock
        self.observation_space = Dict(weather=Box(0, 1, (2,)), hour=Discrete(5))

    def observe(self):
        hour = {"shown": self.time, "hidden": 0, "cyclic": self.time % 2}[self.clock]
        return {"weather": np.float32([self.np_random.random(), 1]), "hour": hour}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), 1.0, False, self.time == 4, {}


@pytest.mark.parametrize("force_autograd", [False, True])
def test_values_are_those_of_the_steps_left_when_the_clock_is_observed(force_autograd):
    model = HybridPPO("HybridPolicy", lambda: Shift("shown"), preset="auto", seed=0, force_autograd=force_autograd)
    model.learn(2_000)
    hours = {"weather": th.tensor([[0.5, 1]] * 4), "hour": th.arange(4)}
    assert model.policy.predict_values(hours).ravel().tolist() == pytest.approx([4, 3, 2, 1], abs=0.3)


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
@pytest.mark.parametrize(
    ("clock", "setting", "bootstraps"),
    [
        ("shown", "auto", False),
        ("hidden", "auto", True),
        ("cyclic", "auto", True),
        ("shown", True, True),
        ("hidden", False, False),
    ],
)
def test_which_time_outs_are_bootstrapped(algorithm, clock, setting, bootstraps):
    is_ppo = algorithm is HybridPPO
    arguments = {"n_steps": 16, "batch_size": 16, "n_epochs": 1} if is_ppo else {"train_freq": 16, "batch_size": 4}
    model = algorithm("HybridPolicy", Shift(clock), bootstrap_time_outs=setting, seed=0, **arguments).learn(128)
    marks = model.rollout_buffer.bootstraps if is_ppo else model.replay_buffer.timeouts[112:128]
    assert np.count_nonzero(marks) == 4 * bootstraps


def test_another_setting_is_refused():
    with pytest.raises(TypeError, match="bootstrap_time_outs is 'never'"):
        HybridPPO("HybridPolicy", Shift("shown"), bootstrap_time_outs="never")
