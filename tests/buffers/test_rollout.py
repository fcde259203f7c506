import json
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_hybrid import HybridActionSpace, HybridActionWrapper, HybridPPO, HybridRolloutBuffer
from tests.toy_envs import AnySpaceEnv, CueEnv, MaskedEnv

SPACE = HybridActionSpace(Tuple((Discrete(2), Box(0, 1, (2,)))), "by_position")
VECTOR, KEYED = Box(0, 9, (1,)), Dict(x=Box(0, 9, (1,)), n=Discrete(9))


def add(buffer, step):
    x = np.float32([[step]])
    observation = {"x": x, "n": np.array([step])} if isinstance(buffer.observation_space, Dict) else x
    action = np.float32([[-1, 1, 0.1, step]])
    log_prob = th.tensor([-1.0]), th.tensor([-2.0 * step])
    buffer.add(observation, action, np.array([step + 1]), np.array([step in (0, 2)]), th.tensor([[0.5]]), log_prob)


def filled(steps, observation_space=VECTOR):
    buffer = HybridRolloutBuffer(4, observation_space, SPACE, "cpu", gae_lambda=0.5, gamma=0.9)
    for step in range(steps):
        add(buffer, step)
    return buffer


def test_parts_are_held_apart():
    buffer = filled(4)
    assert buffer.choices.ravel().tolist() == [1] * 4
    assert buffer.parameters.ravel().tolist() == [0, 1, 2, 3]  # active only, and unclipped
    assert np.allclose(buffer.actions[3], [[-1, 1, 0.1, 3]])
    assert buffer.continuous_log_probs.ravel().tolist() == [0, -2, -4, -6]
    assert buffer.log_probs.ravel().tolist() == [-1, -3, -5, -7]


@pytest.mark.parametrize(("done", "tail"), [(True, [2.95 + 0.45 * 3.5, 3.5]), (False, [2.95 + 0.45 * 5.3, 5.3])])
def test_gae_stops_at_episode_ends(done, tail):
    buffer = filled(4)
    buffer.compute_returns_and_advantage(th.tensor([2.0]), np.array([done]))
    np.testing.assert_allclose(buffer.advantages.ravel(), [0.95 + 0.45 * 1.5, 1.5, *tail], rtol=1e-6)
    np.testing.assert_allclose(buffer.returns, buffer.advantages + 0.5)


@pytest.mark.parametrize("algorithm", [PPO, HybridPPO])
def test_a_time_out_bootstraps_and_an_ending_does_not(algorithm):
    env = HybridActionWrapper(AnySpaceEnv(SPACE.native_space, reward=lambda action: 1), "by_position")
    options = {"gamma": 0.5, "gae_lambda": 1, "learning_rate": 0, "rollout_buffer_class": HybridRolloutBuffer}
    model = algorithm("HybridPolicy", env, n_steps=6, batch_size=6, **options)
    model.policy.value_net.weight.data.zero_()
    model.policy.value_net.bias.data.fill_(10)
    assert model.learn(6).rollout_buffer.returns.ravel().tolist() == [1.75, 1.5, 1, 3, 4, 6]


@pytest.mark.parametrize("make_env", [CueEnv, MaskedEnv])
@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO])
def test_stock_algorithms_learn_the_same_as_with_their_own_buffer(algorithm, make_env):
    def weights(buffer_class):
        options = {} if algorithm is A2C else {"batch_size": 8}
        envs = [lambda: HybridActionWrapper(make_env())] * 2
        model = algorithm(
            "HybridPolicy", DummyVecEnv(envs), n_steps=8, seed=0, rollout_buffer_class=buffer_class, **options
        )
        return model.learn(16).policy.parameters_to_vector()

    # GAE sums in another order, and TRPO's conjugate gradients magnify the rounding
    np.testing.assert_allclose(weights(HybridRolloutBuffer), weights(None), atol=1e-3 if algorithm is TRPO else 1e-6)


@pytest.mark.parametrize("observation_space", [VECTOR, KEYED])
@pytest.mark.parametrize("steps", [0, 3, 4])
def test_a_loaded_buffer_goes_on(tmp_path, steps, observation_space):
    filled(steps, observation_space).save(tmp_path / "buffer.npz")
    loaded = HybridRolloutBuffer.load(tmp_path / "buffer.npz")
    assert (loaded.size(), loaded.action_space, loaded.gamma, loaded.gae_lambda) == (steps, SPACE, 0.9, 0.5)
    for step in range(steps, 4):
        add(loaded, step)
    np.testing.assert_equal(loaded._arrays(), filled(4, observation_space)._arrays())


def test_a_saved_buffer_keeps_the_values_of_its_time_outs(tmp_path):
    buffer = filled(4)
    buffer.bootstraps[1] = 7
    buffer.save(tmp_path / "buffer.npz")
    loaded = HybridRolloutBuffer.load(tmp_path / "buffer.npz")
    for each in buffer, loaded:
        each.compute_returns_and_advantage(th.zeros(1), np.array([True]))
    np.testing.assert_array_equal(loaded.returns, buffer.returns)


@pytest.mark.parametrize("in_dict", [False, True])
def test_whole_numbers_are_kept_as_a_vec_normalize_gives_them(in_dict, tmp_path):
    stock = Box(0, 100, (2,), np.int64)
    env = VecNormalize(DummyVecEnv([lambda: AnySpaceEnv(Discrete(2), Dict(stock=stock) if in_dict else stock)]))
    model = HybridPPO("HybridPolicy", env, n_steps=16, batch_size=16, learning_rate=0).learn(16)
    assert model.logger.name_to_value["train/approx_kl"] < 1e-9
    model.rollout_buffer.save(tmp_path / "buffer.npz")
    for buffer in model.rollout_buffer, HybridRolloutBuffer.load(tmp_path / "buffer.npz"):
        assert ((buffer.observations["stock"] if in_dict else buffer.observations) % 1).any()


def test_format_1_still_opens():
    loaded = HybridRolloutBuffer.load(Path(__file__).parents[1] / "samples/on_policy/rollout_buffer_v1.npz")
    assert loaded.action_space == SPACE and loaded.pos == 3
    expected = filled(3, KEYED)._arrays()
    del expected["_flat"]  # the values of inactive parameters, which the sample does not have
    np.testing.assert_equal(loaded._arrays(), expected)


def test_bad_files_and_misuse_are_explained(tmp_path):
    path = tmp_path / "buffer.npz"
    filled(2).save(path)
    arrays = dict(np.load(path))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="truncated"):
        HybridRolloutBuffer.load(path)
    np.savez(path, **arrays | {"header": json.dumps(json.loads(arrays["header"].item()) | {"format_version": 2})})
    with pytest.raises(ValueError, match="Upgrade"):
        HybridRolloutBuffer.load(path)
    with pytest.raises(ValueError, match="2 of 4 steps"):
        next(filled(2).get())


def test_a_policy_that_samples_every_slot_learns_the_same_as_with_the_stock_buffer():
    settings = {"n_steps": 32, "batch_size": 16, "seed": 0, "policy_kwargs": {"log_std_init": -3}}  # no score passes 1
    stock, ours = (
        PPO("MlpPolicy", HybridActionWrapper(CueEnv()), rollout_buffer_class=kind, **settings).learn(64).policy
        for kind in (None, HybridRolloutBuffer)
    )
    np.testing.assert_allclose(ours.parameters_to_vector(), stock.parameters_to_vector(), atol=1e-5)
