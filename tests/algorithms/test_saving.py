from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_hybrid import HybridActionWrapper, HybridSAC
from tests.algorithms.helpers import OURS, STOCK, layout_env, make, reads_pickled_samples, weights
from tests.toy_envs import CueEnv

SAMPLES = Path(__file__).parents[1] / "samples" / "off_policy"


@pytest.mark.parametrize("algorithm", OURS + STOCK)
def test_a_loaded_model_goes_on_as_the_saved_one_would(algorithm, tmp_path):
    env = HybridActionWrapper(CueEnv())
    model = make(algorithm, env).learn(27)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "model", HybridActionWrapper(CueEnv()))
    loaded.load_replay_buffer(tmp_path / "buffer")
    saved = weights(model.policy)
    for each in model, loaded:
        each.set_random_seed(1)
        each._last_obs = None
        each.learn(6, reset_num_timesteps=False)
    assert loaded.num_timesteps == loaded.replay_buffer.size() == 33
    assert (weights(loaded.policy) != saved).any()
    assert (weights(loaded.policy) == weights(model.policy)).all()


def test_a_buffer_that_does_not_fit_is_refused(tmp_path):
    path = tmp_path / "buffer.pkl"
    make(HybridSAC, CueEnv()).learn(5).save_replay_buffer(path)
    for env, message in (layout_env("shared"), "action_space"), (make_vec_env(CueEnv, 2), "n_envs"):
        with pytest.raises(ValueError, match=message):
            make(HybridSAC, env).load_replay_buffer(path)
    path.write_bytes(path.read_bytes()[:200])
    model = make(HybridSAC, CueEnv()).learn(3)
    with pytest.raises(ValueError, match="truncated"):
        model.load_replay_buffer(path)
    assert model.replay_buffer.size() == 3


@reads_pickled_samples
@pytest.mark.parametrize("algorithm", OURS + STOCK)
def test_models_of_version_1_act_as_they_did_and_train_on(algorithm):
    model = algorithm.load(SAMPLES / f"{algorithm.__name__}_v1.zip", HybridActionWrapper(CueEnv()))
    with np.load(SAMPLES / "actions_v1.npz") as expected:
        actions = model.predict(expected["observations"], deterministic=True)[0]
        assert actions == pytest.approx(expected[algorithm.__name__], abs=1e-5)
    model.load_replay_buffer(SAMPLES / "replay_buffer_v1.pkl")
    start = weights(model.critic)
    assert (weights(model.learn(2, reset_num_timesteps=False).critic) != start).any()


@reads_pickled_samples
def test_the_buffer_of_version_3_keeps_its_groups():
    model = make(HybridSAC, CueEnv())
    model.load_replay_buffer(SAMPLES / "replay_buffer_v3.pkl")
    groups = model.replay_buffer.sample_compact(40, group_size=2).observations.view(20, 2, -1)
    assert (groups[:, 0] == groups[:, 1]).all() and len(groups.unique(dim=0)) > 1


@reads_pickled_samples
def test_the_buffer_of_version_1_holds_what_it_did():
    model = make(HybridSAC, CueEnv())
    model.load_replay_buffer(SAMPLES / "replay_buffer_v1.pkl")
    buffer = model.replay_buffer
    assert (buffer.pos, buffer.buffer_size) == (24, 30)
    cue, target = buffer.observations[:24, 0, :3].argmax(1), buffer.observations[:24, 0, 3]
    rewards = (buffer.choices[:24, 0, 0] == cue) * (2 - abs(buffer.parameters[:24, 0, 0] - target))
    assert buffer.rewards[:24, 0] == pytest.approx(rewards, abs=1e-4) and rewards.any()
