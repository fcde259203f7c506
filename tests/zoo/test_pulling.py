import json
import pickle

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_hybrid import HybridPPO, save_for_hub
from sb3_hybrid.zoo.config import BATCHED, WRAPPER
from sb3_hybrid.zoo.registry import import_packages
from sb3_hybrid.zoo.runs import SavedRun
from tests.zoo.helpers import ENVS, PLATFORM, QUIET, TINY_OFF_POLICY, TINY_PPO, refusal, run, train, write_config

pytestmark = pytest.mark.usefixtures("no_plots")


def scores(capsys, folder):
    capsys.readouterr()
    run("evaluate", folder, "--episodes", 8, "--seed", 0, "--json")
    return json.loads(capsys.readouterr().out)["returns"]


def pull(monkeypatch, repository, logs, *flags):
    with monkeypatch.context() as patch:
        for owner, name in (pickle, "load"), (pickle, "loads"), (cloudpickle, "loads"), (th, "load"):
            patch.setattr(owner, name, lambda *_, **__: pytest.fail("a pickle was read"))
        run("pull", repository, "--folder", logs, *flags)
    (folder,) = logs.glob("*/*")
    return folder


def with_files(folder, target, **files):
    """A repository of a run's model, with whatever zoo files its author chose."""
    saved = SavedRun(folder)
    extra = {f"{name}.yml": text.encode() for name, text in files.items()}
    env = saved.make_env()
    save_for_hub(saved.load_model(), target, eval_env=env, env_id="Cue-v0", n_eval_episodes=1, extra_files=extra)
    return target


@pytest.mark.parametrize(
    ("algo", "env", "config"),
    [
        (
            "hybrid_ppo",
            PLATFORM,
            TINY_PPO | {"normalize": True, "vec_env_wrapper": BATCHED, "learning_rate": "lin_0.1"},
        ),
        ("hybrid_ppo", f"{ENVS}:Constrained", {"preset": "auto", "n_timesteps": 64, "n_envs": 2, "n_steps": 32}),
        ("hybrid_sac", "Cue-v0", TINY_OFF_POLICY | {"env_kwargs": {"bonus": 3}, "frame_stack": 2}),
        ("ppo_argmax", "Cue-v0", TINY_PPO | {"policy": "MlpPolicy", "env_wrapper": WRAPPER}),
    ],
)
def test_a_pulled_run_scores_the_same_and_trains_on(tmp_path, monkeypatch, capsys, algo, env, config):
    flags = ("--algo", algo, "--env", env)
    source = train(tmp_path, config, *flags)
    run("push", source, "someone/agent", "--episodes", 1, "--save-to", tmp_path / "repo")
    folder = pull(monkeypatch, tmp_path / "repo", logs := tmp_path / "logs", *(["--env", env] * (":" in env)))
    assert folder.parent.name == algo and scores(capsys, folder) == pytest.approx(scores(capsys, source), rel=1e-5)
    run("enjoy", *flags, "-f", logs, "--no-render", "-n", 2)
    run("train", *flags, "-f", logs, "-i", SavedRun(folder).weights, *QUIET)
    first, second = (SavedRun(SavedRun(each).last_model).load_model() for each in sorted(logs.glob("*/*")))
    assert second.num_timesteps == 2 * first.num_timesteps == 2 * config["n_timesteps"]
    assert second._n_updates > 0 and 0 < second.lr_schedule(1) <= SavedRun(source).load_model().lr_schedule(1)


def test_nothing_in_a_repositorys_config_is_run(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = json.dumps("open('ran', 'w')")
    tag = f"!!python/object/apply:builtins.eval [{code}]"
    config = "".join(f"{key}: {code}\n" for key in ("normalize", "policy_kwargs", "monitor_kwargs", "learning_rate"))
    config += f"callback: [{{builtins.eval: {{}}}}]\npolicy: no_such_module.Policy\ngamma: {tag}\nn_epochs: 3"
    args = f"env: no_such_module:Env\nalgo: {tag}\ngym_packages: [no_such_module]"
    folder = pull(monkeypatch, with_files(trained, tmp_path / "repo", config=config, args=args), tmp_path / "logs")
    run("enjoy", "--env", "Cue-v0", "-f", tmp_path / "logs", "--no-render", "-n", 2)
    run("train", "--env", "Cue-v0", "-f", tmp_path / "logs", "-i", folder / "Cue-v0.zip", "-n", 64, *QUIET)
    assert not (tmp_path / "ran").exists() and SavedRun(folder).config["n_epochs"] == 3


def test_a_repositorys_wrapper_is_imported_only_if_the_user_names_it(trained, tmp_path, monkeypatch, capsys):
    repository = with_files(trained, tmp_path / "repo", config=f"env_wrapper: {ENVS}.FlagsWins")
    assert "--conf-file" in refusal(capsys, "pull", repository, "-f", tmp_path / "logs")
    own = write_config(tmp_path / "own.yml", "Cue-v0", {"env_wrapper": f"{ENVS}.FlagsWins"})
    folder = pull(monkeypatch, repository, tmp_path / "logs", "-conf", own)
    assert SavedRun(folder).config["env_wrapper"] == f"{ENVS}.FlagsWins"


def test_an_env_that_is_not_registered_is_not_imported(trained, tmp_path, monkeypatch, capsys):
    run("push", trained, "someone/agent", "--episodes", 1, "--save-to", tmp_path / "repo")
    monkeypatch.delitem(gym.registry, "Cue-v0")
    assert f"--gym-packages ['{ENVS}']" in refusal(capsys, "pull", tmp_path / "repo", "-f", tmp_path / "logs")
    assert not (tmp_path / "logs").exists()


def test_an_env_that_the_repository_cannot_describe_is_not_replaced_by_another(tmp_path, monkeypatch, capsys):
    import_packages([ENVS])
    env = gym.make("Cue-v0", bonus=np.float64(3), note=np.zeros(2))
    save_for_hub(HybridPPO("HybridPolicy", env), tmp_path / "repo", eval_env=env, n_eval_episodes=1)
    assert "note', which the repository" in refusal(capsys, "pull", tmp_path / "repo", "-f", tmp_path / "logs")
    own = write_config(tmp_path / "own.yml", "Cue-v0", {"env_kwargs": {"bonus": 3}})
    assert scores(capsys, pull(monkeypatch, tmp_path / "repo", tmp_path / "logs", "-conf", own))["min"] >= 3
