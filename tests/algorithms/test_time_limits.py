import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete

from sb3_hybrid import HybridPPO, HybridSAC, evaluate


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
    model.learn(3_000)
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
    if is_ppo:
        assert np.count_nonzero(model.rollout_buffer.bootstraps) == 4 * bootstraps
    else:
        assert model._replay(100).dones.any() != bootstraps


class Rover(gym.Env):
    """Pushing costs, and nothing pays. Time-outs come at positions that no step has started from."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Dict(push=Box(-1, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        push = action["push"][0]
        self.time, self.state = self.time + 1, self.state + np.float32([push, self.state[0]])
        return self.state, -float(push**2), False, self.time == 20, {}


def test_an_agent_does_not_chase_values_that_diverge_at_time_outs():
    models = [HybridPPO("HybridPolicy", Rover, preset="auto", seed=seed).learn(30_000) for seed in range(2)]
    assert all(model.rollout_buffer.bootstraps.any() for model in models)
    # With bootstrap_time_outs=True it ends below -1
    assert all(evaluate(model, Rover(), 1, warn=False).returns.mean > -0.3 for model in models)


@pytest.mark.parametrize("scale", [1e-6, -1, 1e6])
def test_values_that_the_rewards_explain_are_still_bootstrapped(scale):
    def make_env():
        return gym.wrappers.TransformReward(Shift("hidden"), lambda reward: scale * reward)

    model = HybridPPO("HybridPolicy", make_env, preset="auto", gamma=0.8, seed=0).learn(15_000)
    assert model.rollout_buffer.bootstraps.any()
    assert model.rollout_buffer.values.mean() / scale == pytest.approx(5, rel=0.05)


class Saving(Shift):
    """A store is full only at the time limit."""

    def observe(self):
        return {"weather": np.float32([self.time == 4, 0]), "hour": 0}


def test_a_time_out_may_be_worth_more_than_any_state_in_the_rollout():
    model = HybridPPO(
        "HybridPolicy",
        Saving("hidden"),
        n_steps=8,
        batch_size=8,
        learning_rate=0,
        policy_kwargs={"net_arch": []},
        bootstrap_time_outs="auto",
    )
    model.policy.value_net.weight.data.fill_(1.0)
    model.policy.value_net.bias.data.zero_()
    buffer = model.learn(8).rollout_buffer
    assert buffer.bootstraps.max() == pytest.approx(0.99 * (buffer.values.max() + 1))


def test_another_setting_is_refused():
    with pytest.raises(TypeError, match="bootstrap_time_outs is 'never'"):
        HybridPPO("HybridPolicy", Shift("shown"), bootstrap_time_outs="never")
