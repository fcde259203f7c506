"""The preset learns from the rewards and the ends of episodes that stock SB3 would, but for what it announces."""

import itertools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

from sb3_hybrid import HybridPPO, HybridSAC, evaluate
from sb3_hybrid.utils.glitches import GlitchGuard
from tests.random_spaces import seeded
from tests.toy_envs import AnySpaceEnv

LENGTH = 6
# What an env shows of the time, and whether that is a clock
TIMES = {
    "steps so far": (lambda t: t, True),
    "share left": (lambda t: 1 - t / LENGTH, True),
    "half days": (lambda t: t // 3, True),
    "nothing": (lambda t: 0, False),
    "a sine": (lambda t: np.sin(2 * np.pi * t / LENGTH), False),
    "a cosine": (lambda t: np.cos(2 * np.pi * t / LENGTH), False),
    "an hour that wraps": (lambda t: t % LENGTH, False),
    "a count that stops": (lambda t: min(t, 4), False),
}


class Days(gym.Env):
    """Days that go on for ever, cut off by a time limit. A step costs little, and one in a hundred brings `rare`."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Dict(mode=Discrete(2), power=Box(0, 1, (1,)))

    def __init__(self, show, rare):
        self.show, self.rare, self.paid = show, rare, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.worn = 0, 0.0
        return np.float32([self.show(0), 0]), {}

    def step(self, action):
        self.time, self.worn = self.time + 1, self.worn + self.np_random.random()  # it only rises, but to no fixed end
        self.paid.append(self.rare if len(self.paid) % 100 == 99 else -0.01)
        return np.float32([self.show(self.time), self.worn]), self.paid[-1], False, self.time == LENGTH, {}


@seeded(30)
@given(st.sampled_from([HybridPPO, HybridSAC]), st.sampled_from(list(TIMES)), st.sampled_from([10, -10, 1e3, -1e3]))
def test_rewards_and_time_outs_are_the_envs_but_for_a_clock(algorithm, shown, rare):
    (show, is_clock), is_ppo = TIMES[shown], algorithm is HybridPPO
    sizes = {"n_steps": 120, "n_epochs": 1} if is_ppo else {"learning_starts": 1000, "n_steps": 1}
    model = algorithm("HybridPolicy", env := Days(show, rare), preset="auto", trial_share=0, seed=0, **sizes)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.learn(120)
    assert [str(each.message)[:29] for each in caught] == ["The observation holds a clock"] * is_clock
    if is_ppo:
        np.testing.assert_allclose(model.rollout_buffer.rewards.ravel(), env.paid, rtol=1e-6)
        goes_on = (
            model.learn(120, reset_num_timesteps=False).rollout_buffer.bootstraps.ravel()[LENGTH - 1 :: LENGTH] != 0
        )
    else:
        batch = model._replay(2000)
        assert set(np.float16(batch.rewards.flatten() * model.reward_scale)) == set(np.float16([-0.01, rare]))
        goes_on = batch.dones.numpy() == 0
    assert goes_on.all() != is_clock


def test_the_verdict_on_a_clock_is_saved(tmp_path):
    with pytest.warns(UserWarning, match="holds a clock"):
        HybridPPO("HybridPolicy", Days(lambda t: t, 1), preset="auto").learn(1).save(tmp_path / "model")
    model = HybridPPO.load(tmp_path / "model", Days(lambda t: t, 1), n_steps=5 * LENGTH, batch_size=LENGTH).learn(1)
    assert not model.rollout_buffer.bootstraps.any()
    model.set_env(Days(lambda t: 0, 1))
    assert model.learn(1).rollout_buffer.bootstraps.any()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_event_counts_at_its_worth(sign):
    """Each minibatch's own spread would all but erase a reward that comes on one step in 100."""

    def make_env():
        def gamble(action):
            return sign * action * (200.0 * (next(steps) % 101 == 100) - 1)

        return AnySpaceEnv(Discrete(2), Discrete(1), gamble, length=10)

    steps = itertools.count()
    model = HybridPPO("HybridPolicy", make_env, preset="auto", seed=0).learn(8000)
    assert model.predict(np.int64(0), deterministic=True)[0] == (sign > 0)


class Queue(gym.Env):
    """Serve what is queued. The queue is empty at each reset, and one step of all reads or pays wildly."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Dict(serve=Box(0, 1, (1,)))

    def __init__(self, wild_part=None, wild_step=None):
        self.wild_part, self.steps_left = wild_part, wild_step or 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.queue = 0, 0.0
        return np.float32([0]), {}

    def step(self, action):
        reward = -abs(float(action["serve"][0]) - self.queue)
        self.time, self.queue, self.steps_left = self.time + 1, self.np_random.random(), self.steps_left - 1
        wild = self.wild_part if self.steps_left == 0 else None
        return np.float32([1e9 if wild == 0 else self.queue]), 1e9 if wild == 1 else reward, self.time == 10, False, {}


@pytest.mark.parametrize(("part", "step"), [(0, 3), (0, 303), (1, 1003)])
def test_one_glitch_barely_matters_and_a_rewards_is_announced(part, step, recwarn):
    model = HybridPPO("HybridPolicy", Queue(part, step), preset="auto", seed=0).learn(5000)
    assert ["glitch" in str(each.message) for each in recwarn] == [True] * part
    assert evaluate(model, Queue(), 20, seed=0).returns.mean > -0.5  # ignoring the queue gives -2.3


def test_a_glitch_may_come_in_each_episode_that_shares_its_luck_but_one_that_keeps_coming_is_believed():
    guard, usual = GlitchGuard(1e6, trusts_first=True), [1.0] * 20
    kept = [guard(np.array([*usual, *[value] * 4])[:, None])[-1, 0] for value in (-1e12, 1e5, 1e12, 1e12)]
    assert kept == [-1, 1e5, 1e5, 1e12]
