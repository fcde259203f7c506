"""What HybridSAC's preset adds for envs that are slow and driven by luck."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_hybrid import HybridSAC, evaluate
from tests.algorithms.helpers import unit
from tests.crowds import Crowd


def small(env, **kwargs):
    networks = {"net_arch": [32, 32], "n_critics": 1} | kwargs.pop("policy_kwargs", {})
    return HybridSAC(
        "HybridPolicy", env, preset="auto", policy_kwargs=networks, **{"seed": 0, "batch_size": 64} | kwargs
    )


class Weather(gym.Env):
    """It shows its luck, the step and the last parameter. Option 1 ends the episode, and else it is cut at step 6."""

    observation_space = spaces.Box(-9, 9, (3,))
    action_space = spaces.Tuple((spaces.Discrete(4), unit()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.time = self.np_random.random(), 0
        return np.float32([self.luck, 0, 0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.luck, self.time, *action[1]]), 0.0, action[0] == 1, self.time == 6, {}


def groups_in(buffer):
    """For each sampled group: how many different steps in it have the first one's luck and place."""
    batch = buffer.sample_compact(4000, group_size=4)
    seen, parameters = batch.observations.numpy().reshape(-1, 4, 3), batch.actions.parameters.numpy().reshape(-1, 4)
    alike = (seen[..., :2] == seen[:, :1, :2]).all(2)
    found = np.array([len(set(own[where])) for own, where in zip(parameters, alike, strict=True)])
    stored = buffer.observations[: buffer.size()].reshape(-1, 3)
    return found, (seen[:, :1, :2] == stored[:, :2]).all(2).sum(1)


@pytest.mark.parametrize(("env", "n_envs"), [(Weather(), None), (Weather, 3), (Weather, 16)])
def test_a_batch_holds_the_same_step_of_every_episode_of_a_seed(env, n_envs, tmp_path):
    model = small(env, n_envs=n_envs, learning_starts=9999).learn(400)
    np.testing.assert_array_equal(*groups_in(model.replay_buffer))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model = HybridSAC.load(tmp_path / "model", env)
    model.load_replay_buffer(tmp_path / "buffer")
    found, stored = groups_in(model.learn(400).replay_buffer)
    assert (found == stored).all() and set(stored) == {1, 2, 3, 4}


def test_groups_outlive_the_oldest_steps():
    found, stored = groups_in(small(Weather, n_envs=3, buffer_size=300, learning_starts=9999).learn(1000).replay_buffer)
    assert (found == stored).mean() > 0.9


def test_settings_that_cannot_go_together():
    with pytest.raises(ValueError, match="replay_buffer_class unset"):
        small(Weather(), episodes_per_seed=4, replay_buffer_class=ReplayBuffer)
    with pytest.raises(ValueError, match="entropy_in_target to False"):
        HybridSAC("HybridPolicy", Weather(), deterministic_target=True)
    assert small(Weather(), replay_buffer_class=ReplayBuffer, entropy_in_target=True).learn(100)._n_updates


class OneStep(gym.Env):
    observation_space = unit()

    def __init__(self, action_space, reward):
        self.action_space, self.reward = action_space, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.reward(self.np_random, action)), True, False, {}


def test_shared_luck_does_not_hide_a_small_effect():
    env = OneStep(spaces.MultiBinary(3), lambda rng, bits: 10 * rng.normal() + bits @ [1, -1, 1])
    model = small(env).learn(1200)
    assert model.predict(np.zeros(1), deterministic=True)[0].tolist() == [1, 0, 1]


def test_luck_that_is_not_shared_leaves_a_groups_mean_its_weight():
    unseeded = np.random.default_rng(0)
    envs = (OneStep(unit(), reward) for reward in (lambda rng, _: rng.normal(), lambda *_: unseeded.normal()))
    shared, own = (small(env).learn(1000)._shared_errors.weights[0] for env in envs)
    assert shared < 0.1 < 0.7 < own


@pytest.mark.parametrize("sign", [1, -1])
def test_a_rare_win_or_loss_counts_in_full(sign):
    env = OneStep(spaces.Discrete(2), lambda rng, bet: sign * bet * (60 * (rng.random() < 0.05) - 1))
    assert small(env).learn(3000).predict(np.zeros(1), deterministic=True)[0] == (sign > 0)


@pytest.mark.parametrize(("final", "each", "joins"), [(10, 0.1, True), (0, 1, False)])
def test_steps_are_joined_only_for_a_reward_at_the_end(final, each, joins):
    class Long(Weather):
        def step(self, action):
            self.time += 1
            return np.zeros(3, np.float32), final if self.time == 70 else each, self.time == 70, False, {}

    assert (small(Long(), learning_starts=9999).learn(300).n_steps > 1) == joins


class Saver(gym.Env):
    """Take 1 at once, or 1.3 on the last of 30 steps. A discount of 0.99 would make that 0.97."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.saves = 0
        return np.float32([1, 0, 0]), {}

    def step(self, action):
        self.time, self.saves = self.time + 1, self.saves if self.time else int(action)
        reward = 1.3 * self.saves if self.time == 30 else float(self.time == 1 and not self.saves)
        return np.float32([0, self.time / 30, self.saves]), reward, self.time == 30, False, {}


def test_only_episodes_that_the_agent_can_prolong_are_discounted():
    assert evaluate(small(Saver).learn(4000), Saver(), 1, warn=False).returns.mean == pytest.approx(1.3)
    assert small(Weather, learning_starts=9999).learn(300).gamma < 1


def test_noise_that_is_too_wide_for_the_range_is_narrowed():
    def log_std(**kwargs):
        model = small(OneStep(unit(), lambda *_: 0), ent_coef=0.0, policy_kwargs={"log_std_init": 1.5}, **kwargs)
        return model.learn(500).policy.outputs(th.zeros(1, 1))[2].item()

    assert log_std() < 0.1 < log_std(bounds_coef=0)


class Pick(gym.Env):
    """Take two of the jobs, for what they are worth."""

    def __init__(self, n=5):
        self.entities, self.sums_to = {"job": {"observation": ["worth"], "action": ["take"]}}, {"take": 2}
        self.observation_space, self.action_space = spaces.Dict(worth=unit(n)), spaces.Dict(take=spaces.MultiBinary(n))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.worth = np.float32(self.np_random.uniform(-1, 1, self.action_space["take"].n))
        return {"worth": self.worth}, {}

    def step(self, action):
        assert action["take"].sum() == 2
        return {"worth": self.worth}, self.worth @ action["take"] - np.sort(self.worth)[-2:].sum(), True, False, {}


def test_k_of_n_is_learned_and_goes_on_at_another_size(tmp_path):
    model = small(Pick, batch_size=32, policy_delay=1, policy_kwargs={"net_arch": [16]}).learn(1500)
    assert evaluate(model, Pick(), 50, seed=0).returns.mean > -0.1  # random play gets -1
    model.save(tmp_path / "model")
    larger = HybridSAC.load(tmp_path / "model", lambda: Pick(9)).learn(200)
    assert evaluate(larger, Pick(9), 50, seed=0).returns.mean > -0.2


def test_random_sets_favour_no_bit():
    model = small(lambda: Pick(8), learning_starts=9999).learn(1600)
    assert model.replay_buffer.choices[:100].mean((0, 1)) == pytest.approx([0.25] * 8, abs=0.05)


@pytest.mark.parametrize("features", [("exact",), ("masks", "totals", "followers", "entities", "present")])
def test_sets_are_legal_with_the_other_constraints(features):
    env = Crowd("sets", *features)  # it checks each action
    model = small(env, batch_size=8, learning_starts=40, policy_kwargs={"net_arch": [8]}).learn(120)
    assert model._n_updates and np.isfinite(evaluate(model, env, 3, seed=0).returns.mean)
