import json
import pickle
import shutil
import sys

import numpy as np
import optuna
import pytest
import rl_zoo3.train
import threadpoolctl
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import Episode, EpisodeStats, HybridPPO, HybridSAC
from sb3_hybrid.zoo.config import BUNDLED
from sb3_hybrid.zoo.runs import SavedRun
from sb3_hybrid.zoo.tuning import trial_value
from tests.zoo.helpers import PLATFORM, TINY_PPO, refusal, run, write_config

CUE = ("--env", "Cue-v0", "--gym-packages", "tests.zoo.user_envs")
QUIET = ("--verbose", 0, "--eval-episodes", 4, "--seed", 0)
TINY_OFF_POLICY = {
    **{"n_timesteps": 40, "policy": "HybridPolicy", "learning_starts": 32, "batch_size": 8, "buffer_size": 100},
    "policy_kwargs": {"net_arch": [8]},
}
pytestmark = [pytest.mark.usefixtures("no_plots"), pytest.mark.filterwarnings("ignore:You have specified a mini-batch")]


def train(tmp_path, config, *flags):
    path = write_config(tmp_path / "config.yml", "Cue-v0", config)
    run("train", *CUE, "-conf", path, "-f", tmp_path, *QUIET, *flags)


def count(path):
    """The observations that a VecNormalize has seen."""
    return round(pickle.loads(path.read_bytes()).obs_rms.count)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A normalised run on a raw env, whose best model is from before its end."""
    logs = tmp_path_factory.mktemp("logs")
    config = TINY_PPO | {"normalize": True, "n_timesteps": 2048, "n_epochs": 4, "learning_rate": "lin_0.01"}
    train(logs, config | {"ent_coef_discrete": "lin_0.01"}, "--eval-freq", 256, "--save-freq", 1000)
    return logs / "hybrid_ppo" / "Cue-v0_1"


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


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), "Cue-v0/vecnormalize.pkl"),
        (("--load-best",), "best_vecnormalize.pkl"),
        (("--load-checkpoint", 1000), "rl_model_vecnormalize_1000_steps.pkl"),
    ],
)
def test_enjoy_uses_the_statistics_of_the_weights(trained, monkeypatch, capsys, flags, expected):
    loaded, load = [], VecNormalize.load
    monkeypatch.setattr(VecNormalize, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    run("enjoy", *CUE, "-f", trained.parents[1], "--no-render", "-n", 5, *flags)
    assert [round(each.obs_rms.count) for each in loaded] == [count(trained / expected)]
    assert "5 Episodes" in capsys.readouterr().out


def test_enjoy_counts_an_episode_without_a_flag_as_a_failure(tmp_path, capsys):
    env = ("--env", "WinsOnly-v0", "--gym-packages", "tests.zoo.user_envs", "-f", tmp_path)
    run("train", *env, "-conf", write_config(tmp_path / "config.yml", "WinsOnly-v0", TINY_PPO), *QUIET)
    capsys.readouterr()
    run("enjoy", *env, "--no-render", "-n", 10)
    assert [line for line in capsys.readouterr().out.splitlines() if "Success" in line] == ["Success rate: 20.00%"]


def test_the_zoos_plots_read_a_run(trained, monkeypatch, capsys):
    pytest.importorskip("seaborn")
    from matplotlib import pyplot
    from rl_zoo3.cli import main

    pyplot.switch_backend("Agg")
    monkeypatch.setattr(pyplot, "show", lambda: None)
    history = np.load(trained / "evaluations.npz")
    with pyplot.rc_context():  # seaborn changes the style
        for command, key in [("all_plots", "results"), ("all_plots", "successes"), ("plot_train", None)]:
            flags = ["-a", "hybrid_ppo", "-e", "Cue", "-f", str(trained.parents[1]), *(["-k", key] if key else [])]
            monkeypatch.setattr(sys, "argv", ["rl_zoo3", command, *flags])
            main()
            (curve,) = pyplot.gca().lines
            pyplot.close("all")
            if key:
                np.testing.assert_allclose(curve.get_ydata(), history[key].mean(1))


def test_evaluate_and_plot(trained, tmp_path, capsys):
    outputs = []
    for path in (trained, trained / "best_model.zip", trained / "rl_model_1000_steps.zip"):
        run("evaluate", path, "--episodes", 40, "--seed", 5, "--json")
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1] != outputs[2]
    assert outputs[0]["n_episodes"] == 40 and outputs[0]["success_rate"] > 0.6
    run("plot", trained, "-o", tmp_path / "plot.svg")
    assert "<svg" in (tmp_path / "plot.svg").read_text()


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


@pytest.mark.parametrize(
    "algo",
    ["hybrid_ppo", "hybrid_sac", "hybrid_td3", "hybrid_ddpg", "pdqn", pytest.param("ppo", marks=pytest.mark.slow)],
)
def test_optimize_then_train_the_trial(tmp_path, algo):
    config = (TINY_PPO | {"normalize": True} if "ppo" in algo else TINY_OFF_POLICY) | {
        "policy_kwargs": "dict(option_prior=[1, 2, 3])",
        "env_wrapper": "sb3_hybrid.HybridActionWrapper" if algo == "ppo" else None,
    }
    study = ("--algo", algo, "--storage", tmp_path / "study.log", "--study-name", "mine")
    train(tmp_path, config, *study, "-optimize", "--n-trials", 1, "--n-evaluations", 2, "--no-optim-plots", "--seed", 1)
    assert not list(tmp_path.glob("*/Cue-v0_*"))
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log")))
    (trial,) = optuna.load_study(study_name="mine", storage=storage).trials
    assert trial.value in (0, 0.25, 0.5, 0.75, 1) and trial.value == list(trial.intermediate_values.values())[-1]

    train(tmp_path, config, *study, "--trial-id", 0, *(("-params", "n_steps:16") if "ppo" in algo else ()))
    model = SavedRun(tmp_path / algo / "Cue-v0_1").load_model()
    assert model.gamma == pytest.approx(1 - trial.params["one_minus_gamma"], abs=1e-3)
    assert model.policy_kwargs["option_prior"] == [1, 2, 3] and "net_arch" in model.policy_kwargs


def test_trials_without_a_flag_rank_by_return_below_all_others():
    episodes = [Episode(-5, 1), Episode(900, 1), Episode(900, 1, False), Episode(-5, 1, True)]
    values = [trial_value(EpisodeStats([episode])) for episode in episodes]
    assert values[0] < values[1] < values[2] == 0 and values[3] == 1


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


class CtrlC(BaseCallback):
    threads = None

    def _on_step(self):
        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        CtrlC.threads = {th.get_num_threads(), *blas}
        if self.num_timesteps == 100:
            raise KeyboardInterrupt
        return True


def test_interrupting_saves_the_model_and_the_record(tmp_path):
    with threadpoolctl.threadpool_limits(2):
        train(tmp_path, TINY_PPO | {"callback": f"{__name__}.CtrlC"})
    folder = tmp_path / "hybrid_ppo" / "Cue-v0_1"
    assert SavedRun(folder).load_model().num_timesteps == 100
    assert (folder / "training.json").is_file()
    assert CtrlC.threads == {1}


def test_mistakes(trained, tmp_path, capsys):
    config = write_config(tmp_path / "config.yml", "Cue-v0", TINY_PPO)
    start = ("train", "-f", tmp_path)
    for arguments, message in [
        ((*start, "--algo", "hybrid"), "invalid choice: 'hybrid'"),
        ((*start, "--env", "sb3_hybrid/Platfrom-v0"), PLATFORM),
        ((*start, *CUE), "template.yml"),
        ((*start, *CUE, "-conf", tmp_path / "confg.yml"), "Did you mean 'config.yml'"),
        ((*start, *CUE, "-conf", config, "--algo", "ppo"), "env_wrapper: sb3_hybrid.HybridActionWrapper"),
        ((*start, *CUE, "-conf", config, "-params", "env_wrapper:sb3_hybrid.HybridWrapper"), "HybridWrapper"),
        ((*start, *CUE, "-conf", config, "-i", trained / "Cue-v0.zip"), "'normalize: True'"),
        ((*start, *CUE, "--algo", "pdqn", "-i", trained / "Cue-v0.zip"), "Pass --algo hybrid_ppo"),
        ((*start, *CUE, "-i", trained), "valid path to a .zip"),
        (("train", *CUE, "-conf", config, "-f", config), "Choose another folder"),
        (("enjoy", *CUE, "-f", tmp_path), "train first"),
        (("evaluate", trained.parents[1]), f"such as {trained}"),
        (("export", tmp_path / "nowhere"), "Give a run folder"),
        (("plot", tmp_path), "training.json"),
    ]:
        assert message in refusal(capsys, *arguments)
    assert not list(tmp_path.glob("*/Cue-v0_*"))


def test_missing_statistics_are_never_ignored(trained, tmp_path, capsys):
    folder = shutil.copytree(trained, tmp_path / "moved")
    (folder / "best_vecnormalize.pkl").unlink()
    with pytest.warns(UserWarning, match="last statistics"):
        assert SavedRun(folder).statistics() == folder / "Cue-v0" / "vecnormalize.pkl"
    (folder / "Cue-v0" / "vecnormalize.pkl").unlink()
    assert "best_vecnormalize.pkl is missing" in refusal(capsys, "evaluate", folder)
