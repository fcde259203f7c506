import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC, evaluate, export_onnx, load_from_hub
from sb3_hybrid.envs import make_batched_env
from tests.agent.cases import (
    NESTED,
    OBSERVATION,
    PLATFORM,
    VECTOR,
    MaskedToy,
    Toy,
    assert_same_action,
    make_model,
    save,
    wrapped,
)


@pytest.mark.parametrize(
    ("algorithm", "space", "keys"),
    [
        (HybridSAC, spaces.Box(5, 9, (3,)), True),
        (SAC, spaces.Box(-np.inf, np.inf, (3,), np.float64), True),
        (HybridSAC, spaces.Dict(mode=spaces.Discrete(2), level=spaces.Box(5, 9, (3,))), ["level"]),
    ],
)
def test_a_reloaded_off_policy_model_warns_without_its_statistics(tmp_path, algorithm, space, keys):
    def reloaded(normalize):
        make_model(algorithm, wrapped(lambda: Toy(space), normalize)).learn(4).save(tmp_path / "model.zip")
        return algorithm.load(tmp_path / "model.zip")

    model, env = reloaded(keys), HybridActionWrapper(Toy(space))
    with pytest.warns(UserWarning, match="trained with VecNormalize") as caught:
        evaluate(model, env, 1)
        save(model, tmp_path / "repo", eval_env=env)
    assert sum("VecNormalize" in str(each.message) for each in caught) == 2
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*VecNormalize")
        save(model, tmp_path / "repo", eval_env=env, vec_normalize=False)
        save(reloaded(None), tmp_path / "repo", eval_env=env)


def test_a_reloaded_model_needs_its_statistics(tmp_path):
    model = make_model(PPO, wrapped(Toy, normalize=True)).learn(8)
    statistics = model.get_vec_normalize_env()
    model.save(tmp_path / "model.zip")
    statistics.save(tmp_path / "statistics.pkl")
    loaded = PPO.load(tmp_path / "model.zip")
    for share in save, export_onnx:
        with pytest.raises(ValueError, match="trained with VecNormalize"):
            share(loaded, tmp_path / "repo")
    for given, observation in (
        (tmp_path / "statistics.pkl", statistics.normalize_obs(OBSERVATION)),
        (False, OBSERVATION),
    ):
        agent = load_from_hub(save(loaded, tmp_path / "repo", vec_normalize=given))
        expected = model.action_space.decode(model.predict(observation, deterministic=True)[0])
        assert_same_action(agent.predict(OBSERVATION, deterministic=True)[0], expected)


class Negate(VecEnvWrapper):
    def reset(self):
        return -self.venv.reset()

    def step_wait(self):
        observations, *rest = self.venv.step_wait()
        return -observations, *rest


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: VecFrameStack(VecFrameStack(wrapped(Toy), 2), 2), "second VecFrameStack"),
        (lambda: Negate(wrapped(Toy)), "Negate"),
        (lambda: VecNormalize(wrapped(Toy, normalize=True)), "second VecNormalize"),
        (lambda: HybridActionWrapper(gym.wrappers.NormalizeObservation(Toy())), "NormalizeObservation"),
        (lambda: gym.wrappers.FlattenObservation(HybridActionWrapper(Toy(NESTED))), "Put it inside"),
    ],
)
def test_wrappers_that_cannot_be_repeated_are_refused(make_env, message, tmp_path):
    model = make_model(PPO, make_env())
    with pytest.raises(ValueError, match=message):
        save(model, tmp_path / "repo", eval_env=make_env())
    with pytest.raises(ValueError, match=message):
        export_onnx(model, tmp_path / "policy.onnx")


def test_leaving_a_training_wrapper_out_is_never_silent(tmp_path):
    with pytest.warns(UserWarning, match="trains behind Negate"):
        save(make_model(PPO, Negate(wrapped(Toy))), tmp_path)
    with pytest.warns(UserWarning, match="trains behind a Gymnasium ObservationWrapper"):
        save(make_model(HybridPPO, gym.wrappers.TransformObservation(Toy(), abs, VECTOR)), tmp_path)
    make_model(PPO, VecFrameStack(wrapped(Toy), 2)).save(tmp_path / "stacked.zip")
    with pytest.raises(ValueError, match="with any VecFrameStack"):
        save(PPO.load(tmp_path / "stacked.zip"), tmp_path)


def test_frames_stacked_by_gymnasium(tmp_path):
    env = gym.wrappers.FrameStackObservation(Toy(), 2)
    model = make_model(HybridPPO, env)
    agent, observation = load_from_hub(save(model, tmp_path, eval_env=env)), env.reset()[0]
    assert_same_action(*(each.predict(observation, deterministic=True)[0] for each in (agent, model)))


def test_a_raw_eval_env_gets_the_models_bounds(tmp_path):
    space = spaces.Tuple((spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (2,))))
    model = make_model(PPO, HybridActionWrapper(Toy(VECTOR, space), bounds={"1[0]": (-0.1, 0.3), "1[1]": (5, 6)}))
    agent = load_from_hub(save(model, tmp_path, eval_env=Toy(VECTOR, space)))
    assert agent.action_space == model.action_space.native_space


def test_vectorised_eval_envs(tmp_path):
    model = make_model(HybridPPO, gym.make(PLATFORM))
    for env in make_vec_env(PLATFORM, 2), make_vec_env(PLATFORM, 2, wrapper_class=HybridActionWrapper):
        assert f"gym.make('{PLATFORM}')" in (save(model, tmp_path, eval_env=env) / "README.md").read_text()


@pytest.mark.slow
def test_subprocess_envs_open_and_closed(tmp_path):
    env = make_vec_env(MaskedToy, wrapper_class=HybridActionWrapper, vec_env_cls=SubprocVecEnv)
    model = make_model(PPO, env)
    assert load_from_hub(save(model, tmp_path, eval_env=env)).observation_space == VECTOR
    env.close()
    with pytest.raises(ValueError, match="has been closed"):
        export_onnx(model, tmp_path / "policy.onnx")
    assert export_onnx(model, tmp_path / "policy.onnx", env=MaskedToy()).is_file()


@pytest.mark.slow
def test_batched_eval_env(tmp_path):
    folder = save(make_model(HybridPPO, gym.make(PLATFORM)), tmp_path, eval_env=make_batched_env(PLATFORM, 2))
    assert f"gym.make('{PLATFORM}')" in (folder / "README.md").read_text()


def test_bad_models_and_envs(model, tmp_path):
    with pytest.raises(TypeError, match="must be an SB3 model"):
        save("model.zip", tmp_path)
    with pytest.raises(ValueError, match="acts in"):
        save(PPO("MlpPolicy", "CartPole-v1"), tmp_path)
    with pytest.raises(TypeError, match=r"Expected an env"):
        save(model, tmp_path, eval_env=PLATFORM)
    for env in gym.make(PLATFORM), HybridActionWrapper(gym.make(PLATFORM)):
        with pytest.raises(ValueError, match="acts in"):
            save(model, tmp_path, eval_env=env)
    model.policy.mlp_extractor.policy_net[1] = th.nn.ReLU()
    with pytest.raises(ValueError, match="changed after it was built"):
        save(model, tmp_path)
    model.policy.log_std.data[0] = np.nan
    with pytest.raises(ValueError, match="diverged"):
        save(model, tmp_path)
