import base64
import io
import json
import sys
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from PIL import Image
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC, TrainingRecorder, evaluate, export_onnx, load_from_hub
from sb3_hybrid.envs import make_batched_env
from tests.hub_stand_in import TOKEN
from tests.sharing.cases import NESTED, PLATFORM, VECTOR, MaskedToy, Toy, assert_same_action, make_model, save, wrapped

OBSERVATION = np.float32([1, -2, 0.5])


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def everything_in(archive):
    """All the bytes of an SB3 zip, with its pickles decoded."""
    with zipfile.ZipFile(archive) as members:
        parts = [members.read(name) for name in members.namelist()]
        data = json.loads(members.read("data"))
    pickles = [each[":serialized:"] for each in data.values() if isinstance(each, dict) and ":serialized:" in each]
    return b"".join([*parts, *map(base64.b64decode, pickles)])


def test_a_whole_run(tmp_path):
    env = VecNormalize(make_vec_env(PLATFORM, seed=0))
    model = HybridPPO("HybridPolicy", env, n_steps=16, batch_size=16, n_epochs=1, seed=0)
    model.learn(32, TrainingRecorder(tmp_path / "run"))
    mean, random_state = env.obs_rms.mean.copy(), th.get_rng_state()
    eval_env = gym.make(PLATFORM, render_mode="rgb_array")
    folder = save(model, tmp_path / "repo", eval_env=eval_env, seed=3, training_record=tmp_path / "run")

    assert (env.obs_rms.mean == mean).all() and th.equal(th.get_rng_state(), random_state)
    results = json.loads((folder / "results.json").read_text())
    setting = {"format_version": 1, "env_id": PLATFORM, "timesteps": 32, "deterministic": True}
    assert results == setting | evaluate(model, gym.make(PLATFORM), 4, seed=3).to_dict()
    with Image.open(folder / "replay.gif") as replay, Image.open(folder / "training.png") as plot:
        assert replay.n_frames > 1 and plot.width > 500
    assert (VecNormalize.load(folder / "vecnormalize.pkl", make_vec_env(PLATFORM)).obs_rms.mean == mean).all()


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_the_zip_has_no_local_path_and_trains_on(algorithm, tmp_path):
    sizes = {"n_steps": 8, "batch_size": 8} if algorithm is HybridPPO else {"buffer_size": 32, "learning_starts": 0}
    model = algorithm("HybridPolicy", Toy(), lambda left: 0.01 * left + 0.01, policy_kwargs={"net_arch": [4]}, **sizes)
    model.learn(8)
    model.tensorboard_log, model.notes, model.home = str(tmp_path / "logs"), [str(tmp_path / "a")], tmp_path / "b"
    model.save(tmp_path / "plain.zip")
    secrets = [str(tmp_path), tmp_path.name, str(Path(__file__).parent), "- OS:"]
    assert all(secret.encode() in everything_in(tmp_path / "plain.zip") for secret in secrets)

    folder = save(model, tmp_path / "repo")
    shared = b"".join([*contents(folder).values(), everything_in(folder / "model.zip")])
    assert not any(secret.encode() in shared for secret in [*secrets, TOKEN, sys.prefix])
    assert model.tensorboard_log == str(tmp_path / "logs")

    loaded = algorithm.load(folder / "model.zip", Toy())
    before = loaded.policy.parameters_to_vector()
    assert loaded.lr_schedule(0.5) == 0.015 and (before == model.policy.parameters_to_vector()).all()
    loaded.learn(8, reset_num_timesteps=False)
    assert loaded.num_timesteps == 16 and (loaded.policy.parameters_to_vector() != before).any()


def test_an_extra_sb3_zip_is_cleaned_too(model, tmp_path):
    model.tensorboard_log = tmp_path / "logs"
    model.save(tmp_path / "plain.zip")
    folder = save(model, tmp_path / "repo", extra_files={"zoo.zip": tmp_path / "plain.zip"})
    assert tmp_path.name.encode() not in everything_in(folder / "zoo.zip")
    assert HybridPPO.load(folder / "zoo.zip").tensorboard_log is None


def test_what_cannot_be_cleaned_is_refused(model, tmp_path):
    nested = io.BytesIO()
    with zipfile.ZipFile(nested, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("log.txt", f"saved to {tmp_path}")
    for options, message in [
        ({"description": f"My token is {TOKEN}"}, "description holds a Hugging Face token"),
        ({"extra_files": {"a.txt": b"hf_" + b"x" * 34}}, "a.txt holds a Hugging Face token"),
        ({"extra_files": {"args.yml": f"folder: {tmp_path}".encode()}}, "args.yml holds a local path"),
        ({"extra_files": {"logs.zip": nested.getvalue()}}, "log.txt in logs.zip holds a local path"),
    ]:
        with pytest.raises(ValueError, match=message):
            save(model, tmp_path / "repo", **options)
    model.learning_rate = lambda _, folder=tmp_path: 0.1
    with pytest.raises(ValueError, match=r"'learning_rate', in model\.zip, holds a local path"):
        save(model, tmp_path / "repo")
    assert not (tmp_path / "repo").exists()


def test_keys_that_look_like_paths_are_kept(tmp_path):
    def make_env():
        return Toy(spaces.Dict({"/camera/left": VECTOR}), spaces.Dict({"/arm/speed": spaces.Box(0, 1)}))

    folder = save(make_model(HybridPPO, make_env()), tmp_path, eval_env=make_env())
    assert list(HybridPPO.load(folder / "model.zip").predict({"/camera/left": OBSERVATION})[0]) == ["/arm/speed"]


@pytest.mark.parametrize("name", ["../a", "/a", "a//b", "a\\b", ".git/config", "readme.md", "model.zip/a", ""])
def test_bad_extra_file_name(model, tmp_path, name):
    with pytest.raises(ValueError, match="extra_files"):
        save(model, tmp_path, extra_files={name: b""})


def test_saving_again_replaces_only_our_files(model, tmp_path):
    folder = tmp_path / "repo"
    save(make_model(PPO, wrapped(Toy, normalize=True)), folder, extra_files={"a.txt": b"a", "b.txt": b"b"})
    (folder / "notes.txt").write_text("mine")
    (folder / "b.txt").write_text("edited")
    save(model, folder)
    ours = {"README.md", "agent.json", "model.safetensors", "model.zip", "results.json"}
    assert set(contents(folder)) == ours | {"notes.txt", "b.txt"}

    (folder / "README.md").write_text("An evening's work")
    before = contents(folder)
    with pytest.raises(FileExistsError, match=r"README\.md"):
        save(model, folder, n_eval_episodes=2)
    assert contents(folder) == before


def test_a_users_own_model_zip_is_not_overwritten(model, tmp_path):
    model.save(tmp_path / "model.zip")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"model\.zip"):
        save(model, tmp_path)
    assert contents(tmp_path) == before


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
        export_onnx(model, tmp_path / "policy.onnx", env=env)
    assert sum("VecNormalize" in str(each.message) for each in caught) == 3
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
        (lambda: VecFrameStack(wrapped(Toy), 2), "VecFrameStack.*FrameStackObservation"),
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
    with pytest.raises(ValueError, match="VecFrameStack"):
        save(make_model(PPO, VecFrameStack(wrapped(Toy), 2)), tmp_path)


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
    with pytest.raises(TypeError, match="HybridActionSpace"):
        save(PPO("MlpPolicy", "CartPole-v1"), tmp_path)
    with pytest.raises(TypeError, match=r"gym\.make"):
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


def test_an_env_that_fails_to_render_is_still_shared(model, tmp_path):
    env = Toy()
    env.render_mode = "rgb_array"
    with pytest.warns(UserWarning, match="no replay"):
        folder = save(model, tmp_path, eval_env=env)
    assert "replay.gif" not in contents(folder) and b"replay" not in contents(folder)["README.md"]


def test_the_two_extras_are_independent(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for name in "safetensors", "safetensors.torch", "PIL.Image", "matplotlib.figure":
            patch.setitem(sys.modules, name, None)
        export_onnx(model, tmp_path / "policy.onnx")
        with pytest.raises(ModuleNotFoundError, match=r"sb3-hybrid\[hub\]"):
            save(model, tmp_path)
    for name in "onnx", "onnxruntime":
        monkeypatch.setitem(sys.modules, name, None)
    load_from_hub(save(model, tmp_path))
    with pytest.raises(ModuleNotFoundError, match=r"sb3-hybrid\[onnx\]"):
        export_onnx(model, tmp_path / "policy.onnx")


@pytest.mark.parametrize("wrapper", [None, HybridActionWrapper])
def test_the_documented_way_to_train_further(tmp_path, monkeypatch, wrapper):
    env = VecNormalize(make_vec_env(PLATFORM, wrapper_class=wrapper))
    save(make_model(HybridPPO, env), tmp_path, eval_env=gym.make(PLATFORM), n_eval_episodes=1)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda _: tmp_path)
    page = (Path(__file__).parents[2] / "docs/hub.md").read_text(encoding="utf-8")
    code = page.partition("### Training further")[2].partition("```python")[2].partition("```")[0]
    names = {"HybridPPO": HybridPPO}
    exec(code.replace("100_000", "8"), names)
    assert names["model"].num_timesteps == 8
