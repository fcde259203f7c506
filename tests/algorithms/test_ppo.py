import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO
from sb3_hybrid.distributions import losses
from tests.algorithms.helpers import reads_pickled_samples
from tests.toy_envs import AnySpaceEnv, CueEnv

TINY = {"n_steps": 32, "batch_size": 16, "n_epochs": 2, "seed": 0}
SAMPLES = Path(__file__).parents[1] / "samples/on_policy"
OBSERVATIONS = np.eye(4, dtype=np.float32)


def test_losses_by_hand():
    # Ratios 1.5 and 0.5: a gain is capped at 1.2 or 0.8, a loss never is
    log_ratio, advantages = th.tensor([1.5, 1.5, 0.5, 0.5]).log(), th.tensor([1.0, -1, 1, -1])
    assert losses.clipped_surrogate(log_ratio, advantages, 0.2).item() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    values, old, returns = th.tensor([[3.0, 0.5], [1, 1], [4, 0]])
    assert losses.value_loss(values, old, returns, None).item() == (1 + 0.25) / 2
    assert losses.value_loss(values, old, returns, 1.0).item() == (4 + 0.25) / 2


def test_by_default_it_is_stock_ppo():
    options = TINY | {"ent_coef": 0.05, "clip_range_vf": 0.1, "learning_rate": 3e-3}
    stock = PPO("HybridPolicy", HybridActionWrapper(CueEnv()), **options).learn(64)
    ours = HybridPPO("HybridPolicy", CueEnv(), force_autograd=True, **options).learn(64)
    np.testing.assert_allclose(ours.policy.parameters_to_vector(), stock.policy.parameters_to_vector(), atol=1e-5)
    for name, value in stock.logger.name_to_value.items():
        assert ours.logger.name_to_value[name] == pytest.approx(value, abs=1e-4), name


def test_separate_clipping_clips_each_part_by_itself():
    def policy_loss(separate):
        options = TINY | {"batch_size": 32, "n_epochs": 1, "learning_rate": 0, "normalize_advantage": False}
        model = HybridPPO("HybridPolicy", CueEnv(), separate_clipping=separate, **options).learn(32)
        model.rollout_buffer.discrete_log_probs -= np.log(2)
        model.rollout_buffer.continuous_log_probs += np.log(2)
        model.rollout_buffer.advantages[:] = 1
        model.train()
        log = model.logger.name_to_value
        assert [log[f"train/clip_fraction{part}"] for part in ("", "_discrete", "_continuous")] == [0, 1, 1]
        assert log["train/approx_kl_discrete"] == pytest.approx(1 - np.log(2), abs=1e-5)
        assert log["train/approx_kl_continuous"] == pytest.approx(np.log(2) - 0.5, abs=1e-5)
        return log["train/policy_gradient_loss"]

    assert policy_loss(False) == pytest.approx(-1, abs=1e-5)
    assert policy_loss(True) == pytest.approx(-(1.2 + 0.5), abs=1e-5)


@pytest.mark.parametrize("force_autograd", [False, True])
@pytest.mark.parametrize("frozen", ["learning_rate", "critic_learning_rate"])
def test_actor_and_critic_have_their_own_rates(frozen, force_autograd):
    rates = {"learning_rate": 1e-3, "critic_learning_rate": 1e-3} | {frozen: lambda progress: 0.0}
    model = HybridPPO("HybridPolicy", CueEnv(), force_autograd=force_autograd, **rates, **TINY)
    before = {name: weight.clone() for name, weight in model.policy.named_parameters()}
    for name, weight in model.learn(32).policy.named_parameters():
        assert th.equal(weight, before[name]) == (("value" in name) == (frozen == "critic_learning_rate")), name


def test_entropy_weights_and_logs():
    env = AnySpaceEnv(Dict(verb=Discrete(3, start=1), x=Box(0, 1, (1,))))
    options = TINY | {"learning_rate": 0.02, "policy_kwargs": {"option_prior": [8, 1, 1]}}
    model = HybridPPO("HybridPolicy", env, ent_coef_discrete=lambda left: 9 + left, ent_coef_continuous=-5, **options)
    log = model.learn(128).logger.name_to_value
    assert (log["train/ent_coef_discrete"], log["train/ent_coef_continuous"]) == (9, -5)
    assert log["train/entropy_discrete"] > 1.05  # from 0.64
    assert log["train/entropy_continuous"] < 0.25  # from 0.42
    taken = [action["verb"] for action in env.actions[-32:]]
    assert [log[f"choices/verb/{k}"] for k in (1, 2, 3)] == [taken.count(k) / 32 for k in (1, 2, 3)]


def test_an_offset_adds_to_a_steered_entropy_weight():
    models = (HybridPPO("HybridPolicy", CueEnv(), ent_coef_discrete="auto", ent_coef_offset=x, **TINY) for x in (0, 3))
    plain, raised = (model.learn(1).logger.name_to_value["train/ent_coef_discrete"] for model in models)
    assert raised - plain == pytest.approx(3)


def test_long_paths_do_not_break_the_console(capsys):
    env = AnySpaceEnv(Dict({"a_very_long_name_for_a_choice_" * 2: Discrete(3)}))
    HybridPPO("HybridPolicy", env, verbose=1, **TINY).learn(64)
    assert "Update path: fast" in capsys.readouterr().out


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, HybridPPO])
def test_a_seed_fixes_the_weights(algorithm):
    def weights(seed):
        options = {} if algorithm is A2C else {"batch_size": 16}
        model = algorithm("HybridPolicy", HybridActionWrapper(CueEnv()), n_steps=16, seed=seed, **options)
        return model.learn(32).policy.parameters_to_vector()

    first = weights(1)
    assert (weights(1) == first).all() and (weights(2) != first).any()


def test_predict_matches_the_env_that_was_given(tmp_path):
    raw, wrapped, observation = CueEnv(), HybridActionWrapper(CueEnv()), OBSERVATIONS[0]
    model = HybridPPO("HybridPolicy", raw, **TINY)
    assert model.get_env().action_space == raw.action_space
    assert all(map(raw.action_space.contains, model.predict(OBSERVATIONS)[0]))
    model.save(tmp_path / "raw")
    assert raw.action_space.contains(HybridPPO.load(tmp_path / "raw").predict(observation)[0])
    assert wrapped.action_space.contains(HybridPPO.load(tmp_path / "raw", wrapped).predict(observation)[0])
    model.set_env(wrapped)
    model.save(tmp_path / "wrapped")
    assert wrapped.action_space.contains(HybridPPO.load(tmp_path / "wrapped").predict(observation)[0])
    assert raw.action_space.contains(HybridPPO.load(tmp_path / "wrapped", raw).predict(observation)[0])


@pytest.mark.parametrize("algorithm", [PPO, HybridPPO])
def test_subprocesses_normalisation_and_sb3s_evaluation(algorithm):
    wrapper = HybridActionWrapper if algorithm is PPO else None
    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = VecNormalize(make_vec_env(CueEnv, 2, wrapper_class=wrapper, **forked))
    eval_env = VecNormalize(make_vec_env(CueEnv, 2, wrapper_class=wrapper), training=False)
    callback = EvalCallback(eval_env, eval_freq=32, n_eval_episodes=20, verbose=0)
    model = algorithm("HybridPolicy", env, **TINY).learn(64, callback)
    env.close()
    assert callback.last_mean_reward > 0
    np.testing.assert_array_equal(eval_env.obs_rms.mean, env.obs_rms.mean)
    assert evaluate_policy(model, eval_env, 20)[0] > 0


def test_models_act_the_same_and_train_on_in_another_process(tmp_path):
    for algorithm in (PPO, A2C, TRPO, HybridPPO):
        options = {} if algorithm is A2C else {"batch_size": 16}
        model = algorithm("HybridPolicy", HybridActionWrapper(CueEnv()), n_steps=16, **options).learn(16)
        model.save(tmp_path / algorithm.__name__)
        np.save(tmp_path / algorithm.__name__, model.predict(OBSERVATIONS, deterministic=True)[0])
    script = """
import sys
import numpy as np, sb3_contrib, stable_baselines3 as sb3, sb3_hybrid
from tests.toy_envs import CueEnv
assert not {"matplotlib", "huggingface_hub", "onnx", "numba", "safetensors", "rl_zoo3"} & set(sys.modules)
for algorithm in (sb3.PPO, sb3.A2C, sb3_contrib.TRPO, sb3_hybrid.HybridPPO):
    path = f"{sys.argv[1]}/{algorithm.__name__}"
    model = algorithm.load(path, sb3_hybrid.HybridActionWrapper(CueEnv()))
    assert (model.predict(np.eye(4), deterministic=True)[0] == np.load(path + ".npy")).all()
    before = model.policy.parameters_to_vector()
    model.learn(16, reset_num_timesteps=False)
    assert model.num_timesteps == 32 and (model.policy.parameters_to_vector() != before).any()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[2])


@reads_pickled_samples
@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO, HybridPPO])
def test_released_models_still_load(algorithm):
    model = algorithm.load(SAMPLES / f"{algorithm.__name__}_v1.zip", HybridActionWrapper(CueEnv()))
    expected = np.load(SAMPLES / "actions_v1.npz")[algorithm.__name__]
    np.testing.assert_allclose(model.predict(OBSERVATIONS, deterministic=True)[0], expected, atol=1e-5)
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == 16


def test_loading_checks_the_layout_but_not_the_key_order(tmp_path):
    move, turn = Box(0, 1, (1,)), Box(5, 6, (1,))
    model = HybridPPO("HybridPolicy", AnySpaceEnv(Dict(move=move, turn=turn, jump=Discrete(3))))
    model.save(tmp_path / "model")
    loaded = HybridPPO.load(tmp_path / "model", AnySpaceEnv(Dict(turn=turn, jump=Discrete(3), move=move)))
    assert loaded.predict(np.ones(2), deterministic=True) == model.predict(np.ones(2), deterministic=True)
    with pytest.raises(ValueError, match="Action spaces do not match"):
        HybridPPO.load(tmp_path / "model", AnySpaceEnv(Tuple((Discrete(3), move, turn))))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "model.zip").read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"truncated.*again"):
        HybridPPO.load(tmp_path / "cut.zip")


def test_bad_arguments_are_explained():
    with pytest.raises(TypeError, match="Pass HybridRolloutBuffer"):
        HybridPPO("HybridPolicy", CueEnv(), rollout_buffer_class=RolloutBuffer)
    with pytest.raises(TypeError, match=r"ent_coef_discrete is 'lin_0.1'"):
        HybridPPO("HybridPolicy", CueEnv(), ent_coef_discrete="lin_0.1")
    with pytest.raises(TypeError, match='ent_coef_discrete="auto"'):
        HybridPPO("HybridPolicy", CueEnv(), ent_coef="auto")


def test_coefficients_may_be_numpy_numbers():
    model = HybridPPO("HybridPolicy", CueEnv(), ent_coef=np.float32(0.5), ent_coef_discrete=np.int64(1), **TINY)
    log = model.learn(32).logger.name_to_value
    assert (log["train/ent_coef_discrete"], log["train/ent_coef_continuous"]) == (1, 0.5)
