import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Discrete, Tuple
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridPPO, HybridSAC, evaluate, explain
from tests.algorithms.helpers import OURS, make, unit, weights
from tests.toy_envs import AnySpaceEnv, CueEnv, MaskedEnv, PictureEnv

WITH_PRESET = [HybridPPO, HybridSAC]


class OddUnits(CueEnv):
    """The cue, with features from 1e-12 to 1e9 in size, and one that never changes."""

    FACTORS, SHIFTS = np.array([1e-12, 1e9, 1, 1e-9, 0]), np.array([5e-12, -3e9, 1e3, 0, 7])

    def __init__(self, reward_unit=1.0):
        super().__init__()
        self.observation_space, self.reward_unit = Box(-np.inf, np.inf, (5,)), reward_unit

    def observe(self):
        return (np.append(super().observe(), 0) * self.FACTORS + self.SHIFTS).astype(np.float32)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * self.reward_unit, *rest


@pytest.mark.parametrize(("algorithm", "budget"), [(HybridPPO, 30_000), (HybridSAC, 8_000)])
@pytest.mark.parametrize("reward_unit", [1e-4, pytest.param(1e4, marks=pytest.mark.slow)])
def test_it_learns_in_any_units_and_one_file_holds_the_agent(algorithm, budget, reward_unit, tmp_path):
    algorithm("HybridPolicy", lambda: OddUnits(reward_unit), preset="auto", seed=0).learn(budget).save(tmp_path / "m")
    model, env = algorithm.load(tmp_path / "m"), OddUnits(reward_unit)
    assert evaluate(model, env, 30, seed=1).success_rate == 1
    assert explain(model, env.reset(seed=0)[0]).value / reward_unit == pytest.approx(1.9, abs=0.3)
    assert np.mean([episode["r"] for episode in model.ep_info_buffer]) / reward_unit > 1.5  # logs keep the env's units


@pytest.mark.parametrize("algorithm", WITH_PRESET)
def test_it_copies_only_what_it_can_make(algorithm):
    def n_envs(env):
        return algorithm("HybridPolicy", env, preset="auto").n_envs

    assert n_envs(CueEnv) == n_envs("sb3_hybrid/Platform-v0") == algorithm.preset_n_envs > 1
    assert (n_envs(CueEnv()), n_envs(make_vec_env(CueEnv, 3))) == (1, 3)


def test_a_clip_range_takes_the_place_of_the_kl_penalty():
    tight, loose = (HybridPPO("HybridPolicy", CueEnv(), preset="auto", clip_range=x, seed=0) for x in (0.01, 0.3))
    assert not np.array_equal(weights(tight.learn(1).policy), weights(loose.learn(1).policy))


def test_an_argument_wins_even_if_it_is_a_default(tmp_path):
    given = {"n_steps": 2048, "gae_lambda": 0.95, "normalize": False, "ent_coef": 0.0}
    model = HybridPPO("HybridPolicy", CueEnv(), preset="auto", policy_kwargs={"net_arch": [8]}, **given).learn(1)
    assert {name: getattr(model, name) for name in given} == given
    assert model.ent_coef_discrete is None
    assert model.policy.net_arch == [8] and model.policy.state_dependent_std

    model.save(tmp_path / "model")
    assert HybridPPO.load(tmp_path / "model", CueEnv(), gamma=0.5).learn(1).gamma == 0.5


@pytest.mark.parametrize(("algorithm", "setting"), [(HybridPPO, "n_steps"), (HybridSAC, "train_freq")])
def test_a_loaded_model_fits_its_new_envs_and_budget(algorithm, setting, tmp_path):
    saved = algorithm("HybridPolicy", CueEnv(), preset="auto").learn(1)
    saved.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", make_vec_env(CueEnv, 8))
    new = algorithm("HybridPolicy", make_vec_env(CueEnv, 8), preset="auto")
    for model in loaded, new:
        model.learn(100_000, lambda *_: False)
    assert getattr(loaded, setting) == getattr(new, setting) != getattr(saved, setting)


def test_an_argument_of_load_wins_too(tmp_path):
    saved = HybridPPO("HybridPolicy", CueEnv(), preset="auto").learn(1)
    saved.save(tmp_path / "ppo")
    given = {"ent_coef": 0.5, "n_steps": saved.n_steps, "gae_lambda": saved.gae_lambda}
    model = HybridPPO.load(tmp_path / "ppo", CueEnv(), **given)
    log = model.learn(100_000, lambda *_: model.num_timesteps <= saved.n_steps, None).logger.name_to_value
    assert log["train/ent_coef_discrete"] == 0.5 and "train/gae_lambda" not in log
    assert model.n_steps == saved.n_steps

    HybridSAC("HybridPolicy", CueEnv(), preset="auto").learn(1).save(tmp_path / "sac")
    model = HybridSAC.load(tmp_path / "sac", CueEnv(), gradient_steps=3, explore_survivors=False).learn(100)
    assert model.gradient_steps == 3 and not model.policy.random_logits.any()


def test_lambda_may_stop_being_measured_between_runs():
    model = HybridPPO("HybridPolicy", AnySpaceEnv(Discrete(2), length=7), preset="auto", trial_share=0).learn(300)
    model.gae_lambda = 0.95
    assert model.learn(300, reset_num_timesteps=False).gae_lambda == 0.95


@pytest.mark.parametrize("algorithm", WITH_PRESET)
def test_it_leaves_normalising_to_a_vec_normalize(algorithm):
    assert algorithm("HybridPolicy", make_vec_env(CueEnv), preset="auto").normalize
    assert not algorithm("HybridPolicy", VecNormalize(make_vec_env(CueEnv)), preset="auto").normalize


@pytest.mark.parametrize("algorithm", WITH_PRESET)
@pytest.mark.parametrize(
    "make_env", [MaskedEnv, lambda: AnySpaceEnv(Tuple((Discrete(2), unit())), Tuple((Discrete(3), unit(2))))]
)
def test_masks_and_nested_observations_stay_on_the_engine(algorithm, make_env, capsys):
    model = algorithm("HybridPolicy", make_env, preset="auto", verbose=1).learn(600, log_interval=None)
    assert model.update_path == "fast" and model._n_updates
    assert f"batch_size={model.batch_size}," in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env_id", "budget", "solved"),
    [(HybridSAC, "Pendulum-v1", 10_000, -300), (HybridPPO, "MountainCarContinuous-v0", 200_000, 90)],
)
def test_it_solves_classic_envs(algorithm, env_id, budget, solved):
    model = algorithm("HybridPolicy", env_id, preset="auto", seed=0).learn(budget)
    assert evaluate(model, env_id, 20, seed=0).returns.mean > solved


def test_another_optimiser_gets_none_of_adams_arguments():
    model = HybridSAC("HybridPolicy", CueEnv(), preset="auto", policy_kwargs={"optimizer_class": th.optim.RMSprop})
    assert type(model.actor.optimizer) is th.optim.RMSprop


def test_an_unknown_preset_is_refused():
    with pytest.raises(ValueError, match='Use "auto"'):
        HybridPPO("HybridPolicy", CueEnv(), preset="best")


def test_time_outs_make_sac_impatient():
    def gamma(**settings):
        env = AnySpaceEnv(Discrete(2), length=10)
        return HybridSAC("HybridPolicy", env, preset="auto", seed=0, **settings).learn(200).gamma

    assert gamma() < gamma(bootstrap_time_outs=False)


@pytest.mark.parametrize("force_autograd", [False, True])
@pytest.mark.parametrize("bounds_coef", [0.0, 1.0])
def test_the_bounds_penalty_brings_back_what_no_reward_can(bounds_coef, force_autograd):
    env = AnySpaceEnv(Tuple((Discrete(1), unit())), reward=lambda _: 0)
    settings = {"n_steps": 64, "learning_rate": 0.05, "policy_kwargs": {"net_arch": [], "log_std_init": 1.0}}
    model = HybridPPO("HybridPolicy", env, bounds_coef=bounds_coef, force_autograd=force_autograd, **settings)
    model.policy.action_net.bias.data[-1] = 2.0
    model.policy.value_net.weight.data.zero_()  # so that every advantage is 0, and only the penalty moves the policy
    distribution = model.learn(1000).policy.get_distribution(model.policy.obs_to_tensor(np.zeros(2, np.float32))[0])
    mean, log_std = distribution.mean.item(), distribution.log_std.item()
    if bounds_coef:
        assert mean < 1.001 and log_std < 0.001
    else:
        assert mean > 1.1 and log_std == 1


@pytest.mark.parametrize("share", [0.3, 0.8])
def test_the_steered_weight_holds_the_entropy_at_its_target(share):
    class Entropies(BaseCallback):
        seen = ()

        def _on_step(self):
            return True

        def _on_rollout_end(self):
            self.seen += (self.logger.name_to_value["train/entropy_discrete"],)

    class TwoOfFour(AnySpaceEnv):
        def action_masks(self):
            return np.array([True, False, True, False])

    env = make_vec_env(lambda: TwoOfFour(Discrete(4), reward=lambda a: a / 10 + np.random.randn() / 2, length=1), 8)
    settings = {"n_steps": 32, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3, "seed": 0}
    model = HybridPPO("HybridPolicy", env, ent_coef_discrete="auto", target_entropy_discrete=share, **settings)
    model.learn(20_000, entropies := Entropies(), log_interval=None)
    assert np.mean(entropies.seen[-40:]) / np.log(2) == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize("algorithm", OURS)
def test_normalising_keeps_raw_values_in_replay(algorithm):
    model = make(algorithm, OddUnits(1e4), normalize=True).learn(60)
    stored = model.replay_buffer.observations[:60, 0]
    assert np.abs(stored[:, 1]).min() > 1e9 and model.replay_buffer.rewards.max() > 1e3
    seen = model.policy.normalizer(model.policy.obs_to_tensor(stored)[0]).numpy()
    np.testing.assert_allclose(seen.std(0), [1, 1, 1, 1, 0], atol=0.05)


def test_normalising_leaves_images_masks_and_discrete_values_alone():
    nested = AnySpaceEnv(Discrete(2), gym.spaces.Dict(level=Discrete(3), speed=unit()))
    for env, measured in (PictureEnv(36, in_dict=True), ["ammo"]), (MaskedEnv(), ["observation"]), (nested, ["speed"]):
        assert list(HybridPPO("HybridPolicy", env, normalize=True).policy.normalizer.slices) == measured


@pytest.mark.parametrize("algorithm", WITH_PRESET)
def test_what_it_prints_repeats_the_run(algorithm, capsys):
    model = algorithm("HybridPolicy", CueEnv, preset="auto", verbose=1, seed=3).learn(1500, log_interval=None)
    printed = "".join(line for line in capsys.readouterr().out.splitlines() if line.startswith("  "))
    arguments = eval(f"dict({printed})", {"nn": th.nn, "LinearSchedule": LinearSchedule})
    again = algorithm("HybridPolicy", CueEnv, seed=3, **arguments).learn(1500)
    th.testing.assert_close(again.policy.state_dict(), model.policy.state_dict(), rtol=0, atol=0)
