import json
import shutil
import sys

import numpy as np
import pytest
import rl_zoo3
import rl_zoo3.train

from sb3_hybrid import HybridPPO, HybridSAC
from sb3_hybrid.zoo.config import BUNDLED, WRAPPER
from sb3_hybrid.zoo.runs import SavedRun
from tests.zoo.helpers import (
    CUE,
    ENVS,
    PLATFORM,
    QUIET,
    TINY_OFF_POLICY,
    TINY_PPO,
    count,
    refusal,
    run,
    train,
    write_config,
)

pytestmark = pytest.mark.usefixtures("no_plots")


def test_run_folder(trained):
    history = np.load(trained / "evaluations.npz")
    assert history["successes"].mean(1).max() == 1
    best = HybridPPO.load(trained / "best_model.zip")
    assert history["successes"][history["timesteps"].tolist().index(best.num_timesteps)].all()
    assert count(trained / "best_vecnormalize.pkl") == best.num_timesteps + 2
    assert count(trained / "Cue-v0" / "vecnormalize.pkl") == 2048 + 2
    assert best.ent_coef_discrete(0.5) == pytest.approx(0.005)
    assert type(best.learning_rate).__module__.startswith("stable_baselines3")  # it loads without the zoo
    assert (trained / "training.png").read_bytes().startswith(b"\x89PNG")


def test_continuing_keeps_config_steps_statistics_and_best(trained, tmp_path):
    best = HybridPPO.load(trained / "best_model.zip").num_timesteps
    before = {path: path.read_bytes() for path in trained.rglob("*.*")}
    run("train", *CUE, "-f", tmp_path, "-i", trained / "best_model.zip", "-n", 64, *QUIET)
    folder = tmp_path / "hybrid_ppo" / "Cue-v0_1"
    assert HybridPPO.load(folder / "Cue-v0.zip").num_timesteps == best + 64
    assert count(folder / "Cue-v0" / "vecnormalize.pkl") == best + 2 + 64 + 2
    history = np.load(folder / "evaluations.npz")["timesteps"].tolist()
    assert history == [*np.load(trained / "evaluations.npz")["timesteps"], best + 64]
    assert SavedRun(folder).config["learning_rate"] == "lin_0.01"
    assert before == {path: path.read_bytes() for path in trained.rglob("*.*")}


@pytest.mark.parametrize(
    "change",
    [
        ("--env-kwargs", "bonus:-100"),
        ("--eval-env-kwargs", "bonus:-100"),
        ("-params", "env_kwargs:{bonus: -100}"),
        ("-params", f"env_wrapper:{ENVS}.FlagsWins"),
    ],
)
def test_continuing_on_another_task_leaves_the_old_scores_behind(trained, tmp_path, change):
    run("train", *CUE, "-f", tmp_path, "-i", trained / "Cue-v0.zip", "-n", 64, *QUIET, *change)
    folder = tmp_path / "hybrid_ppo" / "Cue-v0_1"
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [2048 + 64]
    assert HybridPPO.load(folder / "best_model.zip").num_timesteps == 2048 + 64


def test_continuing_sees_the_new_envs_actions(tmp_path, capsys):
    config = TINY_PPO | {"normalize": True}
    train(tmp_path, config | {"env_wrapper": "sb3_hybrid.HybridActionWrapper"})
    weights = tmp_path / "hybrid_ppo" / "Cue-v0_1" / "Cue-v0.zip"
    train(tmp_path, config, "-i", weights)

    wrapper = {"sb3_hybrid.HybridActionWrapper": {"bounds": {"1.0": [0, 1]}}}
    narrower = write_config(tmp_path / "narrower.yml", "Cue-v0", config | {"env_wrapper": [wrapper]})
    assert "spaces do not match" in refusal(capsys, "train", *CUE, "-conf", narrower, "-f", tmp_path, "-i", weights)


def test_continuing_a_model_without_its_statistics_warns(trained, tmp_path):
    weights = shutil.copy(trained / "best_model.zip", tmp_path)
    with pytest.warns(UserWarning, match="normalisation starts afresh"):
        train(tmp_path, TINY_PPO | {"normalize": True}, "-i", weights)


@pytest.mark.parametrize("algo", ["hybrid_sac", "hybrid_td3", "hybrid_ddpg", "pdqn"])
def test_off_policy_on_a_raw_env(tmp_path, capsys, algo):
    config = TINY_OFF_POLICY | {"replay_buffer_class": "HybridReplayBuffer", "critic_learning_rate": "lin_0.01"}
    if algo == "hybrid_td3":
        config |= {"noise_type": "normal", "noise_std": 0.1}
    train(tmp_path, config, "--algo", algo)
    run("enjoy", *CUE, "--algo", algo, "-f", tmp_path, "--no-render", "-n", 3, "--load-best")
    assert "3 Episodes" in capsys.readouterr().out
    train(tmp_path, config, "--algo", algo, "-i", tmp_path / algo / "Cue-v0_1" / "Cue-v0.zip")
    first, second = (SavedRun(tmp_path / algo / f"Cue-v0_{n}" / "Cue-v0.zip").load_model() for n in (1, 2))
    assert (first.num_timesteps, second.num_timesteps) == (40, 80)
    assert (first._n_updates, second._n_updates) == (8, 16)  # it warms up again


def test_a_saved_replay_buffer_needs_no_warm_up(tmp_path):
    train(tmp_path, TINY_OFF_POLICY, "--algo", "hybrid_sac", "--save-replay-buffer")
    train(tmp_path, TINY_OFF_POLICY, "--algo", "hybrid_sac", "-i", tmp_path / "hybrid_sac/Cue-v0_1/Cue-v0.zip", "-n", 4)
    assert HybridSAC.load(tmp_path / "hybrid_sac/Cue-v0_2/Cue-v0.zip")._n_updates == 8 + 4


def test_template(tmp_path, capsys):
    robot = ("--env", "MyRobot-v0", "--gym-packages", "tests.zoo.user_envs", "-f", tmp_path)
    run("train", *robot, "-conf", BUNDLED / "template.yml", *QUIET, "-n", 256, "-params", "n_steps:32", "n_epochs:1")
    run("enjoy", *robot, "--no-render", "-n", 50, "--load-best")
    assert "Success rate: 100.00%" in capsys.readouterr().out


def test_bundled_config_with_overrides(tmp_path):
    overrides = ("n_envs:2", "n_steps:1.6e1", "batch_size:32", "learning_rate:lin_0.5", "normalize:false")
    run("train", "--env", PLATFORM, "-f", tmp_path, "-n", 32, *QUIET, "-params", *overrides)
    model = SavedRun(tmp_path / "hybrid_ppo" / "sb3_hybrid-Platform-v0_1").load_model()
    assert (model.n_steps, model.learning_rate(1), model._last_original_obs) == (16, 0.5, None)


@pytest.mark.parametrize("algo", ["a2c", "trpo", "ppo_lstm"])
def test_stock_configs_run_on_the_unmodified_zoo(tmp_path, monkeypatch, algo):
    flags = f"--algo {algo} --env {PLATFORM} --gym-packages sb3_hybrid -n 16 --eval-freq -1 -params n_envs:2 n_steps:8"
    monkeypatch.setattr(sys, "argv", ["train", "-f", str(tmp_path), "-conf", f"{BUNDLED}/{algo}.yml", *flags.split()])
    rl_zoo3.train.train()
    assert SavedRun(tmp_path / algo / "sb3_hybrid-Platform-v0_1").load_model().num_timesteps == 16


def test_a_configs_env_kwargs_reach_every_env(tmp_path, capsys):
    train(tmp_path, TINY_PPO | {"env_kwargs": {"bonus": 100}})
    folder = tmp_path / "hybrid_ppo" / "Cue-v0_1"
    assert np.load(folder / "evaluations.npz")["results"].min() >= 100
    capsys.readouterr()
    run("evaluate", folder, "--episodes", 3, "--json")
    assert json.loads(capsys.readouterr().out)["returns"]["min"] >= 100


def test_an_env_without_a_config_trains_and_continues_with_the_preset(tmp_path):
    meter = ("train", "--env", f"{ENVS}:Meter", "-f", tmp_path, "-n", 64, *QUIET)
    run(*meter)
    run(*meter, "-i", tmp_path / "hybrid_ppo/Meter_1/Meter.zip")
    first, second = (HybridPPO.load(tmp_path / f"hybrid_ppo/Meter_{number}/Meter.zip") for number in (1, 2))
    assert (second.preset, second.n_envs) == ("auto", first.n_envs)
    assert second.num_timesteps > first.num_timesteps and second.policy.normalizer.count > first.policy.normalizer.count


@pytest.mark.parametrize("key", ["normalize", "normalize_in_model"])
def test_the_two_kinds_of_normalisation(tmp_path, key):
    saved = SavedRun(train(tmp_path, TINY_PPO | {key: True}))
    assert (saved.statistics() is not None) == (key == "normalize")
    assert (saved.load_model().policy.normalizer is not None) == (key == "normalize_in_model")


def test_metrics_and_limits_go_from_the_config_to_evaluate(tmp_path, capsys):
    config = TINY_PPO | {"metrics": ["energy"], "cost_limits": {"speed": 4}}
    folder = train(tmp_path, config, "--env", f"{ENVS}:Meter", "--metrics", "delay:max")
    assert SavedRun(folder).load_model().cost_limits == {"speed": 4}
    assert "eval/" in (record := (folder / "training.json").read_text()) and "energy" in record and "delay" in record
    capsys.readouterr()
    run("evaluate", folder, "--episodes", 2, "--json", "--metrics", "delay:mean", "--env-kwargs", "watts:5")
    metrics = json.loads(capsys.readouterr().out)["metrics"]
    assert (metrics["energy"]["mean"], metrics["delay"]["mean"]) == (15, 2) and "speed" in metrics
    further = train(
        tmp_path, config | {"cost_limits": {"speed": 2}}, "--env", f"{ENVS}:Meter", "-i", folder / "Meter.zip"
    )
    assert SavedRun(further).load_model().cost_limits == {"speed": 2}


@pytest.mark.parametrize(
    ("env", "algo", "more"),
    [
        ("Constrained", "hybrid_ppo", {}),
        ("Constrained", "hybrid_ppo", {"normalize": True}),
        ("Constrained", "hybrid_sac", {}),
        ("Constrained", "ppo", {"env_wrapper": WRAPPER}),
        ("MaskInInfo", "hybrid_ppo", {"env_wrapper": [{WRAPPER: {"masks": "info"}}]}),
    ],
)
def test_constraints_hold_in_every_command(tmp_path, capsys, env, algo, more):
    """The envs fail on an illegal action."""
    flags = ("--env", f"{ENVS}:{env}", "--algo", algo)
    folder = train(tmp_path, (TINY_PPO if "ppo" in algo else TINY_OFF_POLICY) | more, *flags)
    run("enjoy", *flags, "-f", tmp_path, "--no-render", "-n", 12, "--stochastic")
    run("evaluate", folder, "--episodes", 5, "--stochastic")
    output = capsys.readouterr().out
    assert "4 Episodes" in output and "5 episodes" in output


@pytest.mark.parametrize(
    "env",
    [
        *(("AnySpaces-v0", "--env-kwargs", f"observation:{kind}") for kind in ("flat", "pair", "nested")),
        ("examples.envs.courier:Courier", "--env-kwargs", "most:3"),
    ],
)
def test_train_takes_what_check_passes(tmp_path, env):
    run("check", *env, "--gym-packages", ENVS)
    run("evaluate", train(tmp_path, TINY_PPO, "--env", *env), "--episodes", 2)
