"""Collecting, scheduling, logging and refusing."""

import csv

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, Tuple
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import (
    PDQN,
    HybridActionWrapper,
    HybridDDPG,
    HybridPPO,
    HybridSAC,
    HybridTD3,
    SuccessEvalCallback,
    TrainingRecorder,
    evaluate,
)
from sb3_hybrid.policies.off_policy import HybridTD3Policy
from tests.algorithms.helpers import OURS, layout_env, make, unit, weights
from tests.algorithms.test_entities import EVERYTHING
from tests.algorithms.test_preset_samples import Pump
from tests.algorithms.test_teams import Patrol
from tests.toy_envs import AnySpaceEnv, CueEnv, MaskedEnv


@pytest.mark.parametrize("algorithm", OURS)
@pytest.mark.parametrize("sizes", [(4, 3), (9, 8)])
def test_no_masked_option_is_ever_played(algorithm, sizes):
    env = make_vec_env(lambda: MaskedEnv(sizes), 4, seed=0, wrapper_class=HybridActionWrapper)
    model = make(algorithm, env, learning_starts=40).learn(100)  # the env checks each action
    # Time-outs here end with no legal move, and still bootstrap
    assert model.replay_buffer.timeouts.any()
    assert abs(model.logger.name_to_value["train/critic_loss"]) < 100


@pytest.mark.parametrize("algorithm", [HybridSAC, PDQN])
def test_a_mask_with_no_legal_option_is_an_error(algorithm):
    env = HybridActionWrapper(MaskedEnv())
    obs = env.reset(seed=0)[0] | {"action_mask": np.zeros(7, np.int8)}
    with pytest.raises(ValueError, match="no legal option"):
        make(algorithm, env).predict(obs)


@pytest.mark.parametrize(("algorithm", "size"), [(HybridPPO, {"n_steps": 32}), (HybridSAC, {"learning_starts": 999})])
def test_a_run_that_was_stopped_goes_on_without_stale_masks(algorithm, size):
    model = algorithm("HybridPolicy", MaskedEnv, n_envs=8, seed=0, **size)  # the env checks each action
    model.learn(float("inf"), lambda *_: model.num_timesteps < 40)
    assert model.learn(100, reset_num_timesteps=False).num_timesteps >= 140


def observing_masks():
    env = MaskedEnv()
    space = gym.spaces.Dict(x=env.observation_space, action_mask=gym.spaces.MultiBinary(7))
    return gym.wrappers.TransformObservation(env, lambda x: {"x": x, "action_mask": np.int8(env.action_masks())}, space)


@pytest.mark.parametrize("make_env", [MaskedEnv, observing_masks])
def test_a_run_goes_on_without_stale_masks_after_play_on_its_own_envs(make_env):
    model = HybridPPO("HybridPolicy", make_vec_env(make_env, 8), n_steps=8, seed=0).learn(64)
    evaluate(model, model.get_env(), 8, warn=False)
    assert model.learn(64, reset_num_timesteps=False).num_timesteps == 128


@pytest.mark.parametrize("make_env", [MaskedEnv, Pump, EVERYTHING, Patrol])
def test_a_run_in_parts_is_the_same_run_under_constraints(make_env):
    def model():
        return HybridPPO("HybridPolicy", make_env, n_envs=2, n_steps=7, batch_size=14, learning_rate=0, seed=0)

    whole, in_parts = model().learn(28), model().learn(14).learn(14, reset_num_timesteps=False)
    np.testing.assert_equal(in_parts.rollout_buffer.observations, whole.rollout_buffer.observations)


def test_the_warm_up_follows_the_prior_and_covers_the_range():
    env = make_vec_env(CueEnv, 20, seed=0)
    buffer = make(PDQN, env, learning_starts=1000, policy_kwargs={"option_prior": [6, 3, 1]}).learn(1000).replay_buffer
    assert np.bincount(buffer.choices[:50].ravel()) / 1000 == pytest.approx([0.6, 0.3, 0.1], abs=0.05)
    assert np.quantile(buffer.parameters[:50], [0, 0.25, 1]) == pytest.approx([-1, -0.5, 1], abs=0.08)


def explored(algorithm, **kwargs):
    """The greedy choice, then the choices and parameter noise of 1,000 exploring actions, all for one observation."""
    model = make(algorithm, CueEnv(), **kwargs)
    model.n_envs, model._last_obs = 1000, np.ones((1000, 4), np.float32)
    per_head = model.policy.propose(model.policy.obs_to_tensor(model._last_obs[0])[0], True)[1].detach().numpy()[0]
    choices, parameters = model.action_space.layout.compact(model._sample_action(0, model.action_noise, 1000)[0])
    return model.predict(model._last_obs[0])[0][0], choices[:, 0], parameters[:, 0] - per_head[choices[:, 0]]


@pytest.mark.parametrize("algorithm", [HybridTD3, PDQN])
def test_choices_are_epsilon_greedy_and_parameters_noisy(algorithm):
    greedy, choices, noise = explored(algorithm, exploration_initial_eps=0.3, exploration_noise=0.1)
    assert (choices == greedy).mean() == pytest.approx(0.8, abs=0.04)
    assert noise.std() == pytest.approx(0.1, abs=0.01)


def test_sac_can_take_random_options_too():
    model = make(HybridSAC, CueEnv(), exploration_initial_eps=0.3)
    model.actor.layers[-1].bias.data[0] = 50
    model.n_envs, model._last_obs = 1000, np.ones((1000, 4), np.float32)
    assert (model._sample_action(0, None, 1000)[0][:, 0] == 1).mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_action_noise_replaces_the_default_and_spares_the_choice(size):
    action_noise = NormalActionNoise(np.array([5, -5, 5, 0.3, 0.3, 0.3][-size:]), np.zeros(size))
    greedy, choices, noise = explored(HybridTD3, exploration_initial_eps=0, action_noise=action_noise)
    assert (choices == greedy).all()
    assert noise == pytest.approx(0.3, abs=1e-5)


def test_action_noise_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="3 parameters"):
        explored(HybridTD3, action_noise=NormalActionNoise(np.zeros(2), np.ones(2)))


@pytest.mark.parametrize("train_freq", [1, (1, "episode")])
def test_updates_are_proportional_to_steps_after_the_warm_up(train_freq):
    env = layout_env("shared", length=5)
    model = make(HybridDDPG, env, train_freq=train_freq, updates_per_step=0.25, learning_starts=30).learn(70)
    assert model._n_updates == 10


@pytest.mark.parametrize("algorithm", [HybridSAC, HybridTD3])
@pytest.mark.parametrize("still", ["actor", "critic"])
def test_actor_and_critic_have_their_own_rates(algorithm, still):
    rates = {"learning_rate": 0.01 * (still != "actor"), "critic_learning_rate": lambda _: 0.01 * (still != "critic")}
    model = make(algorithm, CueEnv(), **rates)
    start = {name: weights(getattr(model, name)) for name in ("actor", "critic")}
    model.learn(24)
    assert [name for name, old in start.items() if (weights(getattr(model, name)) == old).all()] == [still]


def test_logs(tmp_path):
    env = CueEnv()
    model = make(HybridTD3, env, critic_learning_rate=lambda left: 0.01 * left, exploration_fraction=1.0)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(40, log_interval=10)
    model.logger.close()
    with open(tmp_path / "progress.csv") as file:
        last = {key: float(value) for key, value in list(csv.DictReader(file))[-1].items()}
    assert last["train/critic_learning_rate"] == pytest.approx(0.01 / 40)
    assert last["rollout/exploration_rate"] == pytest.approx(0.05)
    shares = np.bincount(model.replay_buffer.choices[30:40].ravel(), minlength=3) / 10
    assert [last[f"choices/0/{option}"] for option in range(3)] == pytest.approx(shares)


@pytest.mark.parametrize("algorithm", OURS)
def test_callbacks_on_a_raw_normalised_env_leave_training_alone(algorithm, tmp_path):
    evaluation = SuccessEvalCallback(
        CueEnv(), n_eval_episodes=4, eval_freq=12, best_model_save_path=tmp_path, verbose=0
    )
    trained = [
        make(algorithm, VecNormalize(make_vec_env(CueEnv, 2, seed=0))).learn(30, callbacks)
        for callbacks in (None, [evaluation, TrainingRecorder(tmp_path)])
    ]
    assert (weights(trained[0].policy) == weights(trained[1].policy)).all()
    assert evaluation.last_stats.n_episodes == 4
    assert (tmp_path / "training.json").exists()
    action = algorithm.load(tmp_path / "best_model.zip").predict(np.zeros(4, np.float32))[0]
    assert CueEnv().action_space.contains(action)


class ReachEnv(gym.Env):
    observation_space = Dict(observation=unit(), achieved_goal=unit(), desired_goal=unit())
    action_space = Tuple((Discrete(2), unit()))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(np.zeros(1, np.float32)), {}

    def observe(self, position):
        return {"observation": position, "achieved_goal": position, "desired_goal": np.ones(1, np.float32)}

    def step(self, action):
        self.steps += 1
        return self.observe(action[1]), -1.0, False, self.steps == 3, {}

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired).sum(-1) > 0.01).astype(np.float32)


@pytest.mark.parametrize("algorithm", [HybridSAC, HybridTD3, PDQN])
@pytest.mark.parametrize(
    ("make_env", "kwargs", "buffer_class"),
    [
        (CueEnv, {"replay_buffer_class": ReplayBuffer}, ReplayBuffer),
        (CueEnv, {"n_steps": 3}, NStepReplayBuffer),
        (ReachEnv, {"replay_buffer_class": HerReplayBuffer}, HerReplayBuffer),
        (lambda: HybridActionWrapper(MaskedEnv()), {"replay_buffer_class": DictReplayBuffer}, DictReplayBuffer),
    ],
)
def test_flat_buffers(algorithm, make_env, kwargs, buffer_class):
    model = make(algorithm, make_env(), **kwargs)
    start = weights(model.actor)
    assert type(model.learn(24).replay_buffer) is buffer_class
    assert np.isfinite(weights(model.policy)).all() and (weights(model.actor) != start).any()


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "message"),
    [
        (HybridSAC, {"use_sde": True}, "gSDE"),
        (HybridSAC, {"ent_coef": "automatic"}, 'or "auto"'),
        (HybridSAC, {"ent_coef_discrete": -1}, "ent_coef_discrete is -1"),
        (HybridSAC, {"target_entropy": -3}, "two targets"),
        (HybridSAC, {"target_entropy_discrete": 1.1}, "share"),
        (HybridSAC, {"target_entropy_continuous": 1}, "0.68"),
        (HybridSAC, {"n_sampled_options": 1}, "2 or more"),
        (HybridTD3, {"critic_reduction": "max"}, '"min" or "mean"'),
        (HybridTD3, {"policy_delay": 0}, "policy_delay is 0"),
        (HybridTD3, {"critic_learning_rate": "1e-3"}, "critic_learning_rate"),
        (HybridTD3, {"updates_per_step": 0.5, "gradient_steps": -1}, "Give one"),
        (PDQN, {"exploration_final_eps": 5}, "from 0 to 1"),
        (PDQN, {"optimize_memory_usage": True}, "optimize_memory_usage"),
        (PDQN, {"policy_kwargs": {"n_critics": 0}}, "n_critics"),
    ],
)
def test_bad_settings_are_refused(algorithm, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(algorithm, CueEnv(), **kwargs)


def test_sb3s_n_step_buffer_refuses_masks_and_dicts():
    with pytest.raises(ValueError, match="action masks"):
        make(HybridSAC, HybridActionWrapper(MaskedEnv()), replay_buffer_class=NStepReplayBuffer)
    with pytest.raises(ValueError, match="Dict observations"):
        make(HybridSAC, AnySpaceEnv(ReachEnv.action_space, Dict(x=unit())), replay_buffer_class=NStepReplayBuffer)


def test_steps_are_not_joined_across_a_reset():
    model = make(HybridSAC, AnySpaceEnv(ReachEnv.action_space, Dict(x=unit()), length=100), n_steps=3)
    buffer = model.learn(5).learn(5).replay_buffer
    assert buffer.timeouts[:10, 0].tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0, 0]
    assert not buffer.dones.any()  # or a clock would make that step a true end


def test_the_policy_of_another_algorithm_is_refused():
    with pytest.raises(TypeError, match="PDQNPolicy"):
        PDQN(HybridTD3Policy, CueEnv())
