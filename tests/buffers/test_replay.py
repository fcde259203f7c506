import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete
from stable_baselines3 import TD3
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridActionSpace, HybridActionWrapper, HybridReplayBuffer, HybridSAC
from tests.algorithms.helpers import make, unit, weights
from tests.toy_envs import CueEnv

SPACE = HybridActionSpace(CueEnv().action_space, "by_position")


def filled(steps, observation_space=None, **kwargs):
    """Transition i, of two envs, has reward i and option i % 3. Each fourth ends, and each eighth by a time-out."""
    buffer = HybridReplayBuffer(16, observation_space or unit(), SPACE, "cpu", n_envs=2, **kwargs)
    for i in np.arange(2 * steps).reshape(-1, 2):
        obs, next_obs = ({"x": x / 100, "n": x % 5} if observation_space else x / 100 for x in (i, i + 1))
        flat = np.hstack([np.eye(3)[i % 3] / 2, np.outer(i, [0.01, 0.02, 0.03])]).astype(np.float32)
        buffer.add(obs, next_obs, flat, i, i % 4 == 0, [{"TimeLimit.truncated": x % 8 == 0} for x in i])
    return buffer


@pytest.mark.parametrize("observation_space", [None, Dict(x=unit(), n=Discrete(5))])
@pytest.mark.parametrize(("steps", "kept"), [(3, range(6)), (11, range(6, 22))])
def test_samples_are_whole_transitions_and_the_oldest_go_first(observation_space, steps, kept):
    np.random.seed(0)
    batch = filled(steps, observation_space).sample_compact(300)
    i = batch.rewards.numpy().astype(int)
    obs, next_obs = (x["x"] if observation_space else x for x in (batch.observations, batch.next_observations))
    assert set(i.ravel()) == set(kept)
    assert obs.numpy() == pytest.approx(i / 100) and next_obs.numpy() == pytest.approx((i + 1) / 100)
    assert (batch.actions.choices.numpy() == i % 3).all()
    assert batch.actions.parameters.numpy() == pytest.approx(i * 0.01 * (i % 3 + 1))
    assert (batch.dones.numpy() == (i % 8 == 4)).all()


def test_flat_samples_and_time_outs_as_endings():
    np.random.seed(0)
    batch = filled(3, handle_timeout_termination=False).sample(50)
    i = batch.rewards.numpy().ravel()
    assert batch.actions[i == 4][0].tolist() == pytest.approx([-1, 1, -1, 0, 0.08, 0])
    assert (batch.dones.numpy().ravel() == (i % 4 == 0)).all()


def test_a_step_that_replaces_one_that_was_cut_short_can_still_end_its_episode():
    buffer = filled(1, handle_timeout_termination=False)
    buffer.end_episodes()
    for _ in range(buffer.buffer_size):
        buffer.add(np.zeros(2), np.zeros(2), np.zeros((2, 6), np.float32), np.zeros(2), np.ones(2), [{}, {}])
    assert buffer.sample(200).dones.all()


def test_samples_are_normalised_with_the_current_statistics():
    env = VecNormalize(make_vec_env(CueEnv, 2, seed=0), clip_obs=1000, clip_reward=1000)
    buffer = make(HybridSAC, env).learn(20).replay_buffer
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = 1, 4, np.array(16.0)
    np.random.seed(0)
    raw = buffer.sample(8)
    np.random.seed(0)
    batch = buffer.sample(8, env)
    assert batch.observations.numpy() == pytest.approx((raw.observations.numpy() - 1) / 2)
    assert batch.rewards.numpy() == pytest.approx(raw.rewards.numpy() / 4)


def test_a_million_steps_of_hard_move_10_are_small():
    env = HybridActionWrapper(gym.make("sb3_hybrid/HardMove10-v0"))
    buffer = HybridReplayBuffer(1_000_000, env.observation_space, env.action_space)
    assert sum(value.nbytes for value in vars(buffer).values() if isinstance(value, np.ndarray)) < 60e6
    flat = env.action_space.encode((1023, np.full(1024, 0.5, np.float32)))
    buffer.add(np.zeros(4), np.zeros(4), flat, np.zeros(1), np.zeros(1), [{}])
    assert [part.item() for part in buffer.sample_compact(1).actions] == pytest.approx([1023, 0.5])
    assert len(pickle.dumps(buffer)) < 100_000  # only what is filled


@pytest.mark.parametrize("steps", [0, 3, 11])
def test_pickling_keeps_the_contents_and_the_position(steps):
    buffer = filled(steps, Dict(x=unit(), n=Discrete(5)))
    loaded = pickle.loads(pickle.dumps(buffer))
    assert (loaded.pos, loaded.full, loaded.buffer_size) == (steps % 8, steps > 8, 8)
    np.testing.assert_equal(*({key: rows[:steps] for key, rows in each._arrays().items()} for each in (loaded, buffer)))


def test_a_stock_algorithm_trains_as_with_its_own_buffer():
    trained = []
    for buffer_class in (None, HybridReplayBuffer):
        # With one transition stored, both buffers give the same batch
        model = make(TD3, HybridActionWrapper(CueEnv()), replay_buffer_class=buffer_class).learn(1)
        model.train(4, 4)
        trained.append(weights(model.policy))
    assert (trained[0] == trained[1]).all()


def test_errors():
    with pytest.raises(ValueError, match="empty"):
        filled(0).sample(1)
    with pytest.raises(TypeError, match="HybridActionWrapper"):
        HybridReplayBuffer(10, unit(), unit())
    with pytest.raises(ValueError, match="Upgrade"):
        filled(0).__setstate__(filled(1).__getstate__() | {"format_version": 99})


@pytest.mark.parametrize("steps", [5, 11])
def test_joined_steps_match_sb3s_n_step_buffer(steps):
    ours = HybridReplayBuffer(16, unit(), SPACE, "cpu", n_envs=2)
    theirs = NStepReplayBuffer(16, unit(), SPACE, "cpu", n_envs=2, n_steps=3, gamma=0.5)
    for i in np.arange(2 * steps).reshape(-1, 2):
        infos = [{"TimeLimit.truncated": x % 14 == 0} for x in i]
        for buffer in ours, theirs:
            buffer.add(i[:, None], i[:, None] + 0.5, np.zeros((2, *SPACE.shape)), i, i % 7 == 0, infos)

    def rows(batch):
        columns = batch.observations, batch.next_observations, batch.rewards, batch.dones, batch.discounts
        return np.unique(np.hstack(columns), axis=0)

    np.testing.assert_allclose(rows(ours.sample_compact(400, n_steps=3, gamma=0.5)), rows(theirs.sample(400)))


def test_memory_follows_the_steps_and_later_runs_lose_none(tmp_path):
    model = HybridSAC("HybridPolicy", CueEnv, preset="auto", updates_per_step=0.01, seed=0).learn(320)
    first = model.replay_buffer.observations[:20].copy()
    assert model.buffer_size == 1_000_000 and model.replay_buffer.rewards.size < 2 * 320
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model = HybridSAC.load(tmp_path / "model", make_vec_env(CueEnv, 16))
    model.load_replay_buffer(tmp_path / "buffer")
    buffer = model.learn(640).replay_buffer
    assert buffer.size() * 16 == 960 <= buffer.rewards.size < 2 * 960
    assert (buffer.observations[:20] == first).all()
