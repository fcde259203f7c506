"""From the real zoo to a stand-in for the Hub, and back."""

import io
import shutil
import sys
import zipfile

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import rl_zoo3.train
import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3.load_from_hub import download_from_hub
from stable_baselines3.common.monitor import load_results

from sb3_hybrid import load_from_hub
from sb3_hybrid.evaluation.episodes.normalization import resolve_vec_normalize
from sb3_hybrid.evaluation.records.history import load_history
from sb3_hybrid.zoo.config import BUNDLED
from sb3_hybrid.zoo.runs import SavedRun
from tests.hub_stand_in import TOKEN, Repo, stand_in_hub
from tests.zoo import user_envs
from tests.zoo.helpers import PLATFORM, TINY_PPO, refusal, run, train

FLAGS = f"--env {PLATFORM} -n 256 --seed 0 --eval-freq 128 --eval-episodes 2 --verbose 0".split()
FLAGS += ["-params", "n_envs:2", "n_steps:64", "batch_size:64", "n_epochs:2"]


@pytest.fixture(scope="module")
def observations():
    env = gym.make(PLATFORM)
    env.observation_space.seed(0)
    return np.array([env.observation_space.sample() for _ in range(16)])


def actions_of(saved, observations):
    """The choices and the parameters of a run's model."""
    model = saved.load_model()
    if statistics := resolve_vec_normalize(model, saved.statistics()):
        observations = statistics.normalize_obs(observations)
    flat, _ = model.predict(observations, deterministic=True)
    return as_table(model.action_space.decode_batch(flat))


def as_table(actions):
    return np.array([[choice, *np.concatenate(parameters)] for choice, parameters in actions])


@pytest.mark.parametrize("algo", ["hybrid_ppo", "ppo"])
def test_round_trip(tmp_path, monkeypatch, observations, no_plots, algo):
    logs = tmp_path / "secret_project"
    flags = ["--algo", algo, "-f", str(logs), "-conf", str(BUNDLED / f"{algo}.yml"), "--storage", "db://me:pw", *FLAGS]
    folder = logs / algo / "sb3_hybrid-Platform-v0_1"
    if algo == "ppo":  # the unmodified zoo, and its last model
        monkeypatch.setattr(sys, "argv", ["train", "--gym-packages", "sb3_hybrid", *flags])
        rl_zoo3.train.train()
        folder /= "sb3_hybrid-Platform-v0.zip"
    else:
        run("train", *flags)
    expected = actions_of(SavedRun(folder), observations)
    assert len(np.unique(expected, axis=0)) == 16

    with stand_in_hub(tmp_path) as hub:
        run("push", folder, "someone/agent", "--episodes", 3, "--private")
        agent = load_from_hub("someone/agent")
        monkeypatch.setenv("TRUST_REMOTE_CODE", "True")
        download_from_hub(algo, EnvironmentName(PLATFORM), 0, str(tmp_path / "copy"), "someone", "agent")
    actions = [agent.predict(observation, deterministic=True)[0] for observation in observations]
    np.testing.assert_allclose(as_table(actions), expected, rtol=1e-5)
    downloaded = SavedRun(tmp_path / "copy" / algo / "sb3_hybrid-Platform-v0_1")
    np.testing.assert_array_equal(actions_of(downloaded, observations), expected)
    run("enjoy", "--algo", algo, "--env", PLATFORM, "-f", tmp_path / "copy", "--no-render", "-n", 3)

    repo = hub.repos["someone/agent"]
    assert repo.private and len(repo.commits) == 2
    assert ("training.png" in repo.files) == (algo == "hybrid_ppo") and "replay.mp4" in repo.files
    assert yaml.safe_load(repo.files["args.yml"])["env"] == PLATFORM
    for name, content in repo.files.items():
        for private in ("secret_project", str(BUNDLED), "me:pw", TOKEN):
            assert private.encode() not in unzipped(content), name

    if algo == "hybrid_ppo":
        run("export", folder)
        session = onnxruntime.InferenceSession(folder / "best_model.onnx")
        outputs = session.run(None, {session.get_inputs()[0].name: observations})
        np.testing.assert_allclose(np.column_stack(outputs), expected, rtol=1e-4)


def unzipped(content):
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"".join(unzipped(archive.read(name)) for name in archive.namelist())


def test_a_raw_env_with_paths_in_its_name_and_its_config(tmp_path, capsys, no_plots):
    (source := tmp_path / "pushed_env.py").write_text(f"from {user_envs.__name__} import Cue")
    config = TINY_PPO | {"env_kwargs": {"note": str(tmp_path / "map.txt")}}
    folder = train(tmp_path, config, "--env", f"{source}:Cue")
    (folder / "training.json").unlink()
    with stand_in_hub(tmp_path, token=None) as hub:
        assert "hf auth login" in refusal(capsys, "push", folder, "someone/agent")
        run("push", folder, "someone/agent", "--episodes", 2, "--save-to", tmp_path / "repo")
    assert not hub.requests
    assert yaml.safe_load((tmp_path / "repo" / "env_kwargs.yml").read_text()) == {"note": "map.txt"}
    for path in (tmp_path / "repo").iterdir():
        text = unzipped(path.read_bytes()).replace(b"\0", b"")  # NumPy stores text as UTF-32
        assert tmp_path.name.encode() not in text, path.name
    shutil.unpack_archive(tmp_path / "repo" / "train_eval_metrics.zip", tmp_path / "metrics")
    assert [each.timesteps for each in load_history(tmp_path / "metrics" / "evaluations.npz")] == [128]
    assert len(load_results(tmp_path / "metrics")) == len(load_results(folder)) > 0


def test_push_keeps_an_owners_default_and_another_projects_repository(trained, tmp_path, capsys):
    (trained := shutil.copytree(trained, tmp_path / "run")).joinpath("training.json").unlink()
    with stand_in_hub(tmp_path) as hub:
        hub.private_by_default.add("lab")
        run("push", trained, "lab/new", "--episodes", 1)
        hub.repos["lab/other"] = other = Repo()
        other.commit({"README.md": b"Another project"})
        assert "--overwrite" in refusal(capsys, "push", trained, "lab/other", "--episodes", 1)
        assert other.files["README.md"] == b"Another project"
        run("push", trained, "lab/other", "--episodes", 1, "--overwrite")
    assert hub.repos["lab/new"].private and "agent.json" in other.files
