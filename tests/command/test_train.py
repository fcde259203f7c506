import subprocess
import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
import threadpoolctl
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hybrid.zoo.runs import SavedRun
from tests.zoo.helpers import CUE, PLATFORM, TINY_PPO, refusal, run, train, write_config

pytestmark = pytest.mark.usefixtures("no_plots")


def test_mistakes(trained, tmp_path, capsys):
    config = write_config(tmp_path / "config.yml", "Cue-v0", TINY_PPO)
    start = ("train", "-f", tmp_path)
    for arguments, message in [
        ((*start, "--algo", "hybrid"), "invalid choice: 'hybrid'"),
        ((*start, "--env", "sb3_hybrid/Platfrom-v0"), PLATFORM),
        ((*start, *CUE, "--algo", "pdqn"), "template.yml"),
        ((*start, *CUE, "--objective", "return"), "Add -optimize"),
        ((*start, "--resume", tmp_path), "not a run folder"),
        ((*start, *CUE, "-conf", tmp_path / "confg.yml"), "Did you mean 'config.yml'"),
        ((*start, *CUE, "-conf", config, "--algo", "ppo"), "env_wrapper: sb3_hybrid.HybridActionWrapper"),
        ((*start, *CUE, "-conf", config, "-params", "env_wrapper:sb3_hybrid.HybridWrapper"), "HybridWrapper"),
        ((*start, *CUE, "-conf", config, "-i", trained / "Cue-v0.zip"), "'normalize: True'"),
        ((*start, *CUE, "--algo", "pdqn", "-i", trained / "Cue-v0.zip"), "Pass --algo hybrid_ppo"),
        ((*start, *CUE, "-i", trained), "the path of a .zip"),
        (("train", *CUE, "-conf", config, "-f", config), "Choose another folder"),
        (("enjoy", *CUE, "-f", tmp_path), "train first"),
        (("evaluate", trained.parents[1]), f"such as {trained}"),
        (("export", tmp_path / "nowhere"), "Give a run folder"),
        (("plot", tmp_path), "training.json"),
    ]:
        assert message in refusal(capsys, *arguments)
    assert not list(tmp_path.glob("*/Cue-v0_*"))


class CountsThreads(BaseCallback):
    threads = None

    def _on_rollout_end(self):
        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        CountsThreads.threads = {th.get_num_threads(), *blas}

    def _on_step(self):
        return True


def test_training_takes_one_thread(tmp_path):
    with threadpoolctl.threadpool_limits(2):
        train(tmp_path, TINY_PPO | {"callback": f"{__name__}.CountsThreads"})
    assert CountsThreads.threads == {1}


def test_track_gives_wandb_a_tensorboard_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    train(tmp_path, TINY_PPO, "--track", "--storage", "db://me:secret")
    assert wandb.init.call_args.kwargs["sync_tensorboard"] and "secret" not in str(wandb.init.call_args)
    assert b"eval/success_rate" in next(tmp_path.glob("runs/**/events.*")).read_bytes()


@pytest.mark.slow
def test_workers_train_the_same_model(tmp_path):
    config = TINY_PPO | {"n_envs": 2}
    alone = train(tmp_path, config, "--seed", 1)
    shared = train(tmp_path, config, "--seed", 1, "--n-workers", 2)
    assert SavedRun(shared).config["n_workers"] == 2
    weights = (SavedRun(each).load_model().policy.parameters_to_vector() for each in (alone, shared))
    np.testing.assert_array_equal(*weights)


@pytest.mark.slow
def test_a_game_is_checked_trained_played_and_exported(tmp_path, capsys):
    game = "tests.algorithms.test_teams:Patrol"
    run("train", "--env", game, "-n", 256, "-f", tmp_path, "--eval-freq", 200, "--eval-episodes", 2)
    (folder,) = tmp_path.glob("*/*")
    run("enjoy", "--env", game, "-f", tmp_path, "--no-render", "-n", 8)
    assert "2 Episodes" in capsys.readouterr().out
    run("trace", folder)
    run("export", folder, "-o", tmp_path / "team")
    assert len(list((tmp_path / "team").glob("*.onnx"))) == 2


def test_a_config_declares_entities(tmp_path):
    entities = {"user": {"observation": ["wish"], "action": ["watts"]}}
    config = TINY_PPO | {"env_wrapper": [{"sb3_hybrid.HybridActionWrapper": {"entities": entities}}]}
    folder = train(tmp_path, config, "--env", "tests.algorithms.test_entities:Wishes")
    assert SavedRun(folder).load_model().action_space.layout.entities.kinds["user"].chosen_by == {}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("most_bytes", [pytest.param(300, marks=pytest.mark.slow), 3000])
def test_a_full_disk_ends_training_in_one_line(tmp_path, most_bytes):
    code = f"""if True:
        import resource, signal, sys, sb3_hybrid_cli
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes}, {most_bytes}))
        sys.exit(sb3_hybrid_cli.main(sys.argv[1:]))
    """
    flags = ["train", "--env", "Platform", "-n", "4000", "-f", str(tmp_path), "--eval-freq", "-1", "--verbose", "0"]
    outcome = subprocess.run([sys.executable, "-Bc", code, *flags], capture_output=True, text=True, check=False)
    assert outcome.returncode == 1 and "Traceback" not in outcome.stderr, outcome.stderr
    assert f"sb3-hybrid: error: [Errno 27] Cannot write to {tmp_path}" in outcome.stderr
