import json
import math
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3 import A2C, DQN, PPO, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from sb3_hybrid.evaluation import SuccessEvalCallback, TrainingRecorder, plot_training
from sb3_hybrid.evaluation.callbacks import recorder
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from tests.evaluation.toys import WIN, Guess, Scripted, evaluations, tiny


def read(folder):
    return json.loads((folder / "training.json").read_text(), parse_constant=pytest.fail)


def test_episodes_and_averages(tmp_path):
    script = [[(4, WIN)], [(0, {}), (0, {})], [(6, WIN)], [(1, {})]]
    callback = TrainingRecorder(tmp_path, window=2, plot=False)
    tiny(lambda: Scripted(script), normalize=True).learn(5, callback)
    content = read(tmp_path)
    assert content["episodes"] == {
        "timesteps": [1, 3, 4, 5],
        "returns": [4, 0, 6, 1],
        "lengths": [1, 2, 1, 1],
        "successes": [True, None, True, None],
    }
    assert content["averages"]["return"] == [4, 2, 3, 3.5]
    assert content["averages"]["best_success_rate"] == [None, 0.5, 0.5, 0.5]
    expected = {"return": 3.5, "length": 1, "success_rate": 0.5, "best_return": 3.5, "best_success_rate": 0.5}
    assert callback.summary() == {"n_episodes": 4, **expected}


@pytest.mark.parametrize("wrap", [VecNormalize, lambda env: VecMonitor(VecNormalize(env))])
def test_returns_are_raw_without_a_monitor_on_the_raw_env(tmp_path, wrap):
    env = wrap(DummyVecEnv([lambda: Scripted([5 * [(30, WIN)]])]))
    A2C("MlpPolicy", env, policy_kwargs={"net_arch": []}).learn(5, TrainingRecorder(tmp_path, plot=False))
    assert read(tmp_path)["episodes"]["returns"] == [150]


OFF_POLICY = {"learning_starts": 0, "train_freq": 8, "batch_size": 4, "buffer_size": 50}


@pytest.mark.parametrize("log_interval", [1, None])
@pytest.mark.parametrize(
    ("algorithm", "options", "losses"),
    [
        (PPO, {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, ["policy_gradient_loss", "value_loss"]),
        (A2C, {"n_steps": 8}, ["policy_loss", "value_loss"]),
        (TRPO, {"n_steps": 8, "batch_size": 8, "n_critic_updates": 1, "cg_max_steps": 1}, ["policy_objective"]),
        (TD3, {**OFF_POLICY, "policy_delay": 1}, ["actor_loss", "critic_loss"]),
        (DQN, OFF_POLICY, ["loss"]),
    ],
)
def test_every_update_is_caught(tmp_path, algorithm, options, losses, log_interval):
    space = spaces.Box(-1, 1, (1,)) if algorithm is TD3 else None
    model = tiny(lambda: Guess(space), algorithm, learning_rate=lambda left: left / 100, **options)
    model.learn(24, TrainingRecorder(tmp_path, plot=False), log_interval=log_interval)
    metrics = read(tmp_path)["metrics"]
    assert metrics["train/learning_rate"]["values"] == pytest.approx([2 / 300, 1 / 300, 0])
    for loss in losses:
        assert metrics[f"train/{loss}"]["timesteps"] == [8, 16, 24]


@pytest.mark.parametrize("order", [1, -1])
def test_evaluations_are_caught_in_either_order(tmp_path, order):
    evaluator = SuccessEvalCallback(evaluations((1, 0), (2, 0), (3, 0)), n_eval_episodes=4, eval_freq=4, verbose=0)
    tiny().learn(10, [evaluator, TrainingRecorder(tmp_path, plot=False)][::order])
    metrics = read(tmp_path)["metrics"]
    assert metrics["eval/success_rate"] == {"timesteps": [4, 8, 10], "values": [0.25, 0.5, 0.75]}
    assert metrics["train/value_loss"]["timesteps"] == [5, 10]


def test_continued_and_new_runs(tmp_path):
    callback, model = TrainingRecorder(tmp_path, plot=False), tiny()
    model.set_logger(Logger(None, []))
    model.learn(5, callback).learn(5, callback, reset_num_timesteps=False)
    assert len(model.logger.output_formats) == 1
    model.learn(5, TrainingRecorder(tmp_path, plot=False), reset_num_timesteps=False)
    old = read(tmp_path)
    assert old["episodes"]["returns"] == [2, 0, 2, 0, 2, 0, 2]
    with pytest.warns(UserWarning, match="previous_run_1"):
        tiny().learn(5, callback)
    assert (read(tmp_path / "previous_run_1"), read(tmp_path)["episodes"]["timesteps"]) == (old, [2, 4])


def test_json_is_strict(tmp_path):
    model = tiny(lambda: Scripted([[(math.nan, {})], [(3, {})]]))
    model.train = lambda: model.logger.record("train/value_loss", math.inf)
    model.learn(5, TrainingRecorder(tmp_path, plot=False))
    content = read(tmp_path)
    assert content["episodes"]["returns"] == [None, 3, None, 3, None]
    assert content["averages"]["return"] == [None, 3, 3, 3, 3]
    assert content["metrics"]["train/value_loss"]["values"] == [None]
    assert [axes.get_title("left") for axes in plot_training(tmp_path).axes] == ["Return", "Critic loss"]


def test_saving_takes_a_fixed_share_of_a_long_run(tmp_path, monkeypatch):
    # A pretend clock, on which playing an episode and writing one take equally long.
    clock, written = [0], []

    def save(record, path):
        written.append(len(record.timesteps))
        clock[0] += written[-1]

    monkeypatch.setattr(recorder, "monotonic", lambda: clock[0])
    monkeypatch.setattr(TrainingRecord, "save", save)
    callback, model, n_envs = TrainingRecorder(tmp_path, save_interval=0, plot=False), tiny(n_envs=10), 10
    model.set_logger(Logger(None, []))
    model.logger.record("train/value_loss", 1.0)
    callback.init_callback(model)
    callback.on_training_start(
        {"rewards": np.ones(n_envs), "dones": np.ones(n_envs, bool), "infos": n_envs * [{"episode": None}]}, {}
    )
    while model.num_timesteps < 100_000:
        model.num_timesteps += n_envs
        clock[0] += n_envs
        callback.on_step()
        callback.on_rollout_start()
    assert len(written) > 2 and sum(written[:-1]) <= clock[0] / 20
    assert len(callback._record.metrics["train/value_loss"].values) < 1000


class Interrupt(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 6:
            raise KeyboardInterrupt
        return True


@pytest.mark.parametrize("then", ["same recorder", "new recorder", "exit"])
@pytest.mark.parametrize("order", [1, -1])
def test_ctrl_c_drops_no_episode(tmp_path, then, order):
    callback, model = TrainingRecorder(tmp_path, plot=False), tiny()
    with pytest.raises(KeyboardInterrupt):
        model.learn(100, [callback, Interrupt()][::order])
    if then == "exit":
        recorder._save_unfinished()
    else:
        again = callback if then == "same recorder" else TrainingRecorder(tmp_path, plot=False)
        model.learn(5, again, reset_num_timesteps=False)
    assert read(tmp_path)["episodes"]["timesteps"] == ([2, 4, 6] if then == "exit" else [2, 4, 6, 8, 10])


def test_exiting_never_overwrites_what_another_process_wrote(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        tiny().learn(100, [TrainingRecorder(tmp_path, plot=False), Interrupt()])
    (tmp_path / "training.json").write_text("{}")
    recorder._save_unfinished()
    assert read(tmp_path) == {}


def test_a_failed_plot_never_ends_a_run(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.warns(UserWarning, match=r"pip install matplotlib.*Training goes on") as caught:
        tiny().learn(10, TrainingRecorder(tmp_path, save_interval=0))
    assert (len(caught), len(read(tmp_path)["episodes"]["returns"])) == (1, 5)


@pytest.mark.slow
def test_importing_loads_no_plotting_library():
    code = "import sys, sb3_hybrid.evaluation; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
