import json
from contextlib import nullcontext

import numpy as np
import pytest
from stable_baselines3.common.monitor import load_results

from sb3_hybrid import HybridPPO, HybridSAC, plot_training
from tests.zoo.helpers import CUE, QUIET, TINY_OFF_POLICY, TINY_PPO, Killed, count, end_at, refusal, run, train

pytestmark = pytest.mark.usefixtures("no_plots")


LONG_PPO = TINY_PPO | {"n_timesteps": 512, "normalize": True, "learning_rate": "lin_0.01"}
LONG_SAC = TINY_OFF_POLICY | {"n_timesteps": 60, "normalize": True}


def stopped(tmp_path, config, step, how, *flags):
    with {
        "SIGINT": nullcontext(),
        "SIGTERM": pytest.raises(SystemExit, match="143"),
        "kill": pytest.raises(Killed),
        "error": pytest.raises(RuntimeError),
    }[how]:
        train(tmp_path, config | end_at(step, how), *flags)
    return max(tmp_path.glob("*/Cue-v0_*"))


@pytest.mark.parametrize(("how", "saved_at"), [("SIGINT", 256), ("SIGTERM", 256), ("error", 256), ("kill", 192)])
def test_resume_finishes_the_budget_in_the_same_folder(tmp_path, capsys, how, saved_at):
    folder = stopped(tmp_path, LONG_PPO, 256, how, "--eval-freq", 192, "--save-freq", 192)
    run("train", "--resume", folder)
    assert f"at step {saved_at} of 512" in capsys.readouterr().out
    assert list(tmp_path.glob("*/*")) == [folder] and not list(folder.glob("autosave*"))
    model = HybridPPO.load(folder / "Cue-v0.zip")
    assert (model.num_timesteps, model._total_timesteps) == (512, 512)
    assert count(folder / "Cue-v0" / "vecnormalize.pkl") == 512 + 2 * 2  # and a reset of two envs at each start
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [192, 384, 512]
    assert sorted(path.name for path in folder.glob("rl_model_*.zip")) == [
        f"rl_model_{n}_steps.zip" for n in (192, 384)
    ]
    record = json.loads((folder / "training.json").read_text())
    steps = record["episodes"]["timesteps"]
    assert steps == sorted(steps) and 508 <= len(steps) <= 512 and len(load_results(folder)) >= 510
    rates = record["metrics"]["train/learning_rate"]
    rates = dict(zip(rates["timesteps"], rates["values"], strict=True))
    assert [rates[step] for step in (128, 320, 448)] == pytest.approx([0.0075, 0.00375, 0.00125])

    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    run("train", "--resume", folder)
    assert before == {path: path.read_bytes() for path in folder.rglob("*.*")}


@pytest.mark.parametrize(
    ("how", "flags"), [("SIGTERM", ()), ("kill", ("--save-freq", 45)), ("kill", ("--eval-freq", 45))]
)
def test_an_off_policy_run_keeps_its_buffer_and_does_not_warm_up_again(tmp_path, how, flags):
    folder = stopped(tmp_path, LONG_SAC, 50, how, "--algo", "hybrid_sac", *flags)
    run("train", "--resume", folder, "--save-replay-buffer")
    model = HybridSAC.load(folder / "Cue-v0.zip")
    model.load_replay_buffer(folder / "replay_buffer.pkl")
    # The step at which it was saved had not been stored or learnt from
    assert (model.num_timesteps, model.replay_buffer.size(), model._n_updates) == (60, 59, 60 - 32 - 1)


def test_a_buffer_that_was_kept_for_resuming_is_deleted_at_the_end(tmp_path):
    folder = stopped(tmp_path, LONG_SAC, 50, "SIGINT", "--algo", "hybrid_sac")
    train(tmp_path, LONG_SAC | {"n_envs": 2}, "--algo", "hybrid_sac", "-i", folder / "Cue-v0.zip", "-n", 2)  # unused
    assert (folder / "replay_buffer.pkl").exists()
    run("train", "--resume", folder)
    assert not (folder / "replay_buffer.pkl").exists()


@pytest.mark.parametrize("how", ["SIGINT", "kill"])
def test_resuming_a_continued_run_keeps_its_budget(trained, tmp_path, how):
    folder = stopped(tmp_path, LONG_PPO, 2048 + 64, how, "-i", trained / "Cue-v0.zip", "-n", 128)
    run("train", "--resume", folder)
    assert HybridPPO.load(folder / "Cue-v0.zip").num_timesteps == 2048 + 128


def test_records_that_ran_ahead_of_the_model_are_kept_but_not_drawn(tmp_path):
    folder = stopped(tmp_path, LONG_PPO, 400, "error", "--eval-freq", 128, "--save-freq", 256)
    (folder / "autosave.zip").write_bytes(b"half a zip")
    (folder / "best_model.zip").unlink()
    run("train", "--resume", folder)
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [128, 256, 384, 384, 512, 512]
    assert all((np.diff(line.get_xdata()) >= 0).all() for axes in plot_training(folder).axes for line in axes.lines)


def test_a_run_that_saved_nothing_starts_again(tmp_path):
    folder = stopped(tmp_path, TINY_PPO, 10, "kill")
    run("train", "--resume", folder)
    assert HybridPPO.load(folder / "Cue-v0.zip").num_timesteps == 128


def test_the_first_command_may_be_repeated_but_not_changed(tmp_path, capsys):
    folder = stopped(tmp_path, TINY_PPO, 64, "SIGINT")
    for flag, value in ("--n-timesteps", 999), ("--env-kwargs", "bonus:1"), ("--metrics", "energy"):
        assert f"{flag} cannot change" in refusal(capsys, "train", "--resume", folder, flag, value)
    run("train", *CUE, "-conf", tmp_path / "config.yml", "-f", tmp_path, *QUIET, "--resume", folder, "--device", "cpu")
    assert HybridPPO.load(folder / "Cue-v0.zip").num_timesteps == 128
