"""What the preset measures of an env, and how it judges the policy that it returns."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete

from examples.a2c import HybridA2C
from sb3_hybrid import HybridPPO, evaluate, pretrain
from sb3_hybrid.algorithms.ppo.held_noise import RewardSearch
from tests.algorithms.helpers import weights
from tests.toy_envs import AnySpaceEnv, CueEnv


class Delayed(gym.Env):
    """An order costs 1 at once, and brings 2 after `delay` steps. Nothing shows what is on its way."""

    observation_space, action_space = Box(0, 1, (1,)), Dict(order=Box(0, 1, (1,)))

    def __init__(self, delay):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.due = 0, [0.0] * self.delay
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        self.due.append(float(action["order"][0]))
        return np.float32([0]), -self.due[-1] + 2 * self.due.pop(0), self.time == 60, False, {}


@pytest.mark.parametrize(("delay", "is_long"), [(0, False), (12, True)])
def test_lambda_is_long_only_where_effects_come_late(delay, is_long):
    settings = {"n_steps": 480, "batch_size": 480, "n_epochs": 1, "learning_rate": 0, "seed": 0}
    model = HybridPPO("HybridPolicy", Delayed(delay), gae_lambda="auto", **settings).learn(7000)
    assert (model.gae_lambda > 0.9) == is_long


class Echo(Delayed):
    """An order brings 1 at once, and 1 again later: a short λ sees half of its worth, but the right way."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward / 2 + 1.5 * self.due[-1], *rest


def test_lambda_stays_short_where_late_effects_only_agree_with_early_ones():
    settings = {"n_steps": 480, "batch_size": 480, "n_epochs": 1, "learning_rate": 0, "seed": 0}
    assert HybridPPO("HybridPolicy", Echo(12), gae_lambda="auto", **settings).learn(7000).gae_lambda < 0.9


class Corridor(gym.Env):
    """Each step costs 1 until the far end, which is further than a random walk gets in an episode."""

    observation_space, action_space = Box(0, 25, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time, self.place = self.time + 1, max(self.place + int(action) - 1, 0)
        return np.float32([self.place]), -1.0, self.place == 25, self.time == 32, {}


@pytest.mark.parametrize("seed", range(2))
def test_a_reward_that_fresh_noise_never_finds_is_found(seed):
    model = HybridPPO("HybridPolicy", Corridor, preset="auto", seed=seed).learn(15_000)
    assert evaluate(model, Corridor(), 1, warn=False).returns.mean == -25


def test_the_entropy_bonus_does_not_fade_before_a_reward_is_found():
    def weight(steps):
        env = gym.wrappers.TimeLimit(Corridor(), 10)  # too short to reach the end
        model = HybridPPO("HybridPolicy", env, ent_coef_discrete="auto", n_steps=64, n_epochs=1, seed=0).learn(steps)
        return model.logger.name_to_value["train/ent_coef_discrete"]

    assert weight(640) == weight(64)


def test_an_unfinished_search_goes_on_in_the_next_run():
    search, nothing = RewardSearch(), np.zeros((4, 2))
    search.update(nothing, False, 0.5)
    search.start_run()
    search.update(nothing + 1, False, 0.1)
    assert search.has_signal and not search.is_over


class Dear(Delayed):
    """The first option costs `price`, and both meet noise."""

    action_space = Discrete(2)

    def __init__(self, price):
        self.delay, self.price = 0, price

    def step(self, action):
        self.time += 1
        return np.float32([0]), self.np_random.normal() - self.price * (action == 0), self.time == 20, False, {}


def test_choices_stay_random_for_longer_where_that_costs_little():
    def share_of_the_worse_option(price):
        model = HybridPPO("HybridPolicy", lambda: Dear(price), preset="auto", episodes_per_seed=1, seed=0)
        model.learn(160_000, lambda *_: model.num_timesteps < 40_000)
        return model.policy.get_distribution(th.zeros(1, 1)).log_prob(th.tensor([[1.0, -1.0]])).exp().item()

    assert share_of_the_worse_option(10) < 0.02 < 0.1 < share_of_the_worse_option(0.2)


def test_both_backends_give_the_same_scores():
    model = HybridPPO("HybridPolicy", CueEnv(), n_steps=40, batch_size=16, policy_kwargs={"state_dependent_std": True})
    buffer, scores = model.learn(40).rollout_buffer, []
    for model.force_autograd in False, True:
        batches = model._backend().scores(buffer, model._credit(buffer.streams), model._current_settings())
        scores.append([np.vstack(each) for each in zip(*batches, strict=True)])
    assert scores[0][1].any()
    np.testing.assert_allclose(*scores, atol=1e-4)


class Backlog(gym.Env):
    """Random orders pile up. The second number counts the steps, and the third drifts slowly from anywhere."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Dict(order=Box(0, 8, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 0, self.np_random.uniform(-1, 1)])
        return np.float32(self.state), {}

    def step(self, action):
        self.state += [action["order"][0] - 1, 1, self.np_random.normal(0, 0.001)]
        return np.float32(self.state), 0.0, self.state[1] == 256, False, {}


def test_only_a_feature_that_runs_away_is_bent(tmp_path):
    HybridPPO("HybridPolicy", Backlog(), preset="auto", seed=0).learn(1000).save(tmp_path / "model")
    normalizer = HybridPPO.load(tmp_path / "model").policy.normalizer
    seen = normalizer(th.tensor([[2, 0, -1], [6, 100, -0.5], [500, 200, 0]])).numpy()
    assert seen[1, 0] - seen[0, 0] > 0.2  # by its spread alone, it would be 0.02
    np.testing.assert_allclose(seen[1, 1:] - seen[0, 1:], seen[2, 1:] - seen[1, 1:], rtol=0.05)


class Weather(Backlog):
    """The third number wanders from 0, as far as the backlog runs, whatever is ordered."""

    def step(self, action):
        self.state[2] = self.state[2] * (self.state[1] > 0) + self.np_random.normal(0, 3)
        return super().step(action)


def test_a_feature_that_no_action_moves_keeps_its_far_values_apart():
    normalizer = HybridPPO("HybridPolicy", Weather(), preset="auto", seed=0).learn(1000).policy.normalizer
    near, far = normalizer(th.tensor([[0.0, 0, 0], [1, 0, 1], [30, 0, 30], [31, 0, 31]])).diff(dim=0)[::2]
    backlog, _, weather = far / near
    assert backlog < 0.3 and weather > 0.6


@pytest.mark.parametrize("best", [0.05, 0.5, 0.8])
def test_parameters_start_near_where_they_do_best(best):
    def make_env():
        return AnySpaceEnv(Box(0, 1, (20,)), reward=lambda action: -np.square(action - best).sum())

    model = HybridPPO("HybridPolicy", make_env, preset="auto", seed=0).learn(20_000, lambda *_: False)
    assert model.predict(np.zeros(2, np.float32), deterministic=True)[0] == pytest.approx([best] * 20, abs=0.02)


@pytest.mark.parametrize("normalize", [True, False])
def test_weights_from_another_model_are_not_taken_for_a_new_start(normalize):
    def make_env():
        return AnySpaceEnv(Box(0, 1, (20,)), reward=lambda action: -np.square(action - 0.05).sum())

    first, second = (HybridPPO("HybridPolicy", make_env, preset="auto", normalize=normalize, seed=i) for i in (0, 1))
    second.set_parameters(first.learn(300).get_parameters())
    second.learn(20_000, lambda *_: False)
    th.testing.assert_close(second.policy.state_dict(), first.policy.state_dict(), rtol=0, atol=0)


class Turbo(gym.Env):
    """Turbo earns 1 and costs 1 on each of ten steps. Any mix keeps a limit when sampled, and few do when not."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time / 10]), float(action), self.time == 10, False, {"wear": float(action)}


@pytest.mark.filterwarnings("error:The limit")
@pytest.mark.parametrize("seed", range(2))
def test_deterministic_play_keeps_a_limit_and_uses_most_of_it(seed):
    model = HybridPPO("HybridPolicy", Turbo, preset="auto", cost_limits={"wear": 7}, ent_coef_discrete=0.05, seed=seed)
    assert evaluate(model.learn(15_000), Turbo(), 1, warn=False).metrics["wear"].mean in (6, 7)


def test_a_taught_agent_ends_no_worse_than_its_clone_even_if_its_run_is_resumed(tmp_path):
    model = HybridPPO("HybridPolicy", Delayed(12), n_steps=256, gamma=0, target_kl=1, seed=0)
    clone = weights(pretrain(model, lambda env, obs: {"order": np.float32([0.9])}, 600, verbose=0).policy)
    model.learn(9000, lambda *_: model.num_timesteps < 3000).save(tmp_path / "model")
    model = HybridPPO.load(tmp_path / "model", Delayed(12))
    with pytest.warns(UserWarning, match="pretrained policy, which is kept"):
        model.learn(6000, reset_num_timesteps=False)  # too short-sighted to see that orders pay
    np.testing.assert_array_equal(weights(model.policy), clone)


def test_an_agent_that_ends_worse_than_random_play_is_told_so_and_not_to_widen_a_range(capsys):
    model = HybridPPO("HybridPolicy", lambda: Delayed(12), preset="auto", gae_lambda=0, verbose=1, seed=0)
    with pytest.warns(UserWarning, match="worse than random play"):
        model.learn(20_000, log_interval=None)
    said = capsys.readouterr().out
    assert "stuck at its lower bound" in said and "higher gae_lambda" in said and "Widen" not in said


def test_another_rule_needs_one_method():
    model = HybridA2C("HybridPolicy", CueEnv, preset="auto", seed=0).learn(4000)
    assert model.update_path == "autograd: update_class is A2CUpdate"
    assert evaluate(model, CueEnv(), 20, seed=1).returns.mean > 1.5
