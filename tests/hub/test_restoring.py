import json
import shutil
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_hybrid import (
    PDQN,
    HybridDDPG,
    HybridPPO,
    HybridSAC,
    HybridTD3,
    evaluate,
    export_onnx,
    load_from_hub,
    push_to_hub,
)
from sb3_hybrid.algorithms.learned import training_state
from sb3_hybrid.hub.restoring import restore_model
from tests.agent.cases import (
    PLATFORM,
    SAMPLES,
    VECTOR,
    Doubler,
    MaskedToy,
    Toy,
    assert_same_action,
    edit,
    make_model,
    save,
    wrapped,
)

DISCRETE = partial(Toy, VECTOR, spaces.Discrete(3))


class AllLegal(Toy):
    def __init__(self):
        super().__init__(VECTOR, spaces.Discrete(3))

    def action_masks(self):
        return np.ones(3, bool)


@pytest.mark.parametrize(
    ("algorithm", "policy", "make_env", "is_wrapped"),
    [
        *((each, "HybridPolicy", MaskedToy, True) for each in (HybridPPO, HybridSAC, PPO)),
        *((each, "HybridPolicy", Toy, False) for each in (HybridPPO, HybridSAC, HybridTD3, HybridDDPG, PDQN)),
        *((each, "HybridPolicy", Toy, True) for each in (A2C, TRPO, SAC, TD3, DDPG, TQC, CrossQ)),
        *((each, "MlpPolicy", DISCRETE, False) for each in (PPO, DQN, QRDQN, ARS)),
        (RecurrentPPO, "HybridLstmPolicy", Toy, True),
        (MaskablePPO, "MlpPolicy", AllLegal, False),
    ],
)
def test_every_algorithm_trains_on(algorithm, policy, make_env, is_wrapped, tmp_path, no_unpickling):
    model = make_model(algorithm, wrapped(make_env) if is_wrapped else make_env(), policy)
    model.num_timesteps = 200
    save(model, tmp_path, eval_env=make_env(), n_eval_episodes=1)
    no_unpickling()
    options = {"force_autograd": True} if hasattr(model, "force_autograd") else {}  # which compiles nothing
    restored = restore_model(tmp_path, make_env(), **options)
    weights = restored.policy.parameters_to_vector()
    assert type(restored) is algorithm and (weights == model.policy.parameters_to_vector()).all()
    assert restored.get_env().action_space == model.get_env().action_space
    restored.learn(208 if algorithm is ARS else 8, reset_num_timesteps=False)
    assert restored.num_timesteps >= 208
    if algorithm is not ARS:  # to which all of the toy's episodes are equally good
        assert (restored.policy.parameters_to_vector() != weights).any()


def test_settings_and_statistics_come_back_from_the_hub(hub, tmp_path, no_unpickling):
    env = VecNormalize(VecFrameStack(make_vec_env(PLATFORM, 2, seed=0), 3), clip_obs=3, gamma=0.9)
    settings = {"train_freq": (2, "step"), "gamma": 0.9, "buffer_size": 64, "learning_starts": 8, "batch_size": 4}
    network = {"net_arch": [4], "activation_fn": th.nn.ELU, "optimizer_class": th.optim.RMSprop}
    noise = NormalActionNoise(np.zeros(3), np.full(3, 0.25))
    model = HybridSAC(
        "HybridPolicy", env, lambda left: left**2 / 100, action_noise=noise, policy_kwargs=network, **settings
    )
    model.learn(32)
    push_to_hub(model, "someone/agent", eval_env=gym.make(PLATFORM, max_episode_steps=9), n_eval_episodes=1)
    no_unpickling()

    restored = restore_model("someone/agent", VecNormalize(make_vec_env(PLATFORM)), tau=0.5)
    assert restored.tau == 0.5 and restored.lr_schedule(0.5) == pytest.approx(0.0025)
    assert (restored.gamma, restored.buffer_size, restored.train_freq) == (0.9, 64, model.train_freq)
    assert restored.num_timesteps == 32 and network.items() <= restored.policy_kwargs.items()
    assert (restored.action_noise._sigma == 0.25).all()
    assert th.equal(restored.temperatures.log_values, model.temperatures.log_values)
    before, after = (each.get_vec_normalize_env() for each in (model, restored))
    assert (after.clip_obs, after.gamma) == (3, 0.9)
    for name in "obs_rms", "ret_rms":
        np.testing.assert_equal(vars(getattr(after, name)), vars(getattr(before, name)))
    stats = [evaluate(each, VecFrameStack(make_vec_env(PLATFORM), 3), 2, seed=0) for each in (model, restored)]
    assert stats[0] == stats[1]


SCALES = np.float32([1e-12, 1, 1e9])


def odd_units():
    return Toy(spaces.Box(SCALES, 3 * SCALES))


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
@pytest.mark.parametrize("export", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_preset_needs_nothing_else(algorithm, export, tmp_path):
    sizes = {"n_steps": 32, "batch_size": 32} if algorithm is HybridPPO else {"buffer_size": 64}
    trained = algorithm("HybridPolicy", odd_units(), preset="auto", force_autograd=True, seed=0, **sizes).learn(64)
    trained.save(tmp_path / "model.zip")
    model = algorithm.load(tmp_path / "model.zip")
    folder = save(model, tmp_path / "repo", eval_env=odd_units())
    restored, observation = restore_model(folder, odd_units()), SCALES * np.float32([1.2, 2.9, 1.5])
    expected = trained.predict(observation, deterministic=True)[0]
    for each in load_from_hub(folder), restored:
        assert_same_action(each.predict(observation, deterministic=True)[0], expected)
    with pytest.warns(UserWarning, match=r"observation\[0\] is 1e-11"):
        load_from_hub(folder).predict(SCALES * np.float32([10, 2, 2]))
    np.testing.assert_equal(restored.observation_range, trained.observation_range)
    if algorithm is HybridPPO:
        assert restored._entropy.weight == trained._entropy.weight != algorithm("HybridPolicy", Toy())._entropy.weight
    else:
        assert restored._reward_scale.mean_square == trained._reward_scale.mean_square != 0
    np.testing.assert_equal(training_state(restored), training_state(trained))
    assert restored.learn(32, reset_num_timesteps=False).num_timesteps >= 96
    if export:
        session = onnxruntime.InferenceSession(export_onnx(model, tmp_path / "policy.onnx", float32=True))
        assert_same_action(tuple(each[0] for each in session.run(None, {"observation": observation[None]})), expected)


def test_a_repository_of_format_1_trains_on(no_unpickling):
    no_unpickling()
    with pytest.warns(UserWarning, match="clip_range could only be read by unpickling"):
        model = restore_model(SAMPLES / "v1-whole", MaskedToy())
    assert (model.gamma, model.n_steps, model.num_timesteps) == (0.9, 8, 16)
    stored = json.loads((SAMPLES / "v1-whole" / "agent.json").read_text())["observations"]["normalization"]
    assert (
        model.get_vec_normalize_env().obs_rms["observation"].mean.tolist()
        == stored["statistics"]["observation"]["mean"]
    )
    assert model.learn(8, reset_num_timesteps=False).num_timesteps == 24


class OwnBuffer(ReplayBuffer):
    pass


def test_a_setting_that_needs_code_is_named(tmp_path):
    save(SAC("HybridPolicy", wrapped(Toy), buffer_size=8, replay_buffer_class=OwnBuffer), tmp_path)
    with pytest.warns(UserWarning, match="replay_buffer_class could only be read"):
        assert type(restore_model(tmp_path, Toy()).replay_buffer) is ReplayBuffer


def test_a_description_cannot_choose_a_folder_to_write_in(model, tmp_path):
    edit(save(model, tmp_path), lambda d: d["training"]["hyperparameters"].update(tensorboard_log="elsewhere"))
    assert restore_model(tmp_path, Toy()).tensorboard_log is None


def test_refusals(model, tmp_path):
    save(model, tmp_path)
    for env in Toy(spaces.Box(0, 1, (4,))), Toy(active_when={"1": {"0": [2]}}):
        with pytest.raises(ValueError, match="Pass an env like"):
            restore_model(tmp_path, env)
    edit(tmp_path, lambda d: d["training"]["hyperparameters"].update(n_steps=10**15))
    with pytest.raises(ValueError, match="does not fit in memory"):
        restore_model(tmp_path, Toy())
    edit(tmp_path, lambda d: d.pop("training"))
    with pytest.raises(ValueError, match=r"agent\.json is damaged: it has no 'training'"):
        restore_model(tmp_path, Toy())
    shutil.rmtree(tmp_path)
    with pytest.warns(UserWarning, match="Doubler"):
        save(make_model(HybridPPO, Toy(), features_extractor_class=Doubler), tmp_path)
    with pytest.raises(ValueError, match=r"Doubler.*without unpickling"):
        restore_model(tmp_path, Toy())


def test_the_preset_fits_its_rollouts_to_the_new_number_of_envs(tmp_path):
    model = HybridPPO("HybridPolicy", make_vec_env(Toy, 8), preset="auto", gamma=0.9)
    restored, fresh = restore_model(save(model, tmp_path), Toy()), HybridPPO("HybridPolicy", Toy(), preset="auto")
    assert restored.n_steps == fresh.n_steps != model.n_steps
    assert (restored.gamma, restored.ent_coef_discrete) == (0.9, model.ent_coef_discrete)
