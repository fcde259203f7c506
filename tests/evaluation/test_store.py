import os
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from stable_baselines3 import A2C

from sb3_hybrid.evaluation import SuccessEvalCallback, TrainingRecorder
from sb3_hybrid.evaluation.records.history import load_history
from sb3_hybrid.evaluation.records.training_log import TrainingRecord
from sb3_hybrid.files import writing
from tests.evaluation.toys import Scripted, evaluations, tiny


def evaluator(folder, env, **options):
    paths = {"log_path": folder, "best_model_save_path": folder}
    return SuccessEvalCallback(env, n_eval_episodes=4, eval_freq=4, verbose=0, **paths, **options)


def best_step(folder):
    return A2C.load(folder / "best_model.zip").num_timesteps


def costing(*results):
    """Evaluations, each given as (whether it wins, its cost)."""
    return Scripted([[(0, {"is_success": won, "cost": cost})] for won, cost in results for _ in range(4)])


@pytest.mark.parametrize(
    ("results", "step"), [([(True, 9), (False, 2), (True, 3)], 8), ([(True, 9), (False, 4), (True, 5)], 8)]
)
def test_the_best_model_meets_its_limits_or_comes_closest(tmp_path, results, step):
    model = tiny()
    model.cost_limits = {"cost": 2}
    assert model.learn(10, evaluator(tmp_path, costing(*results), stop_at_success=1)).num_timesteps == 10
    assert best_step(tmp_path) == step
    model.learn(5, evaluator(tmp_path, costing((True, 5))), reset_num_timesteps=False)
    assert best_step(tmp_path) == step
    model.learn(5, evaluator(tmp_path, costing((True, 2), (False, 0))), reset_num_timesteps=False)
    assert best_step(tmp_path) == 16


def paying(reward, **kwargs):
    spec = EnvSpec("Paying-v0", lambda **_: evaluations((4, reward)), disable_env_checker=True)
    return gym.make(spec, **kwargs)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("explicit", [False, True])
def test_scores_of_another_setting_are_set_aside(tmp_path, explicit):
    def callback(reward, battery):
        if explicit:
            return evaluator(tmp_path, evaluations((4, reward)), setting={"battery": battery})
        return evaluator(tmp_path, paying(reward, battery=battery, forecaster=object()))

    model = tiny().learn(5, callback(100, 20))
    model.learn(5, callback(1, 20.0), reset_num_timesteps=False)
    assert best_step(tmp_path) == 4
    with pytest.warns(UserWarning, match='previous_run_1.*"battery": 20.*"battery": 5'):
        model.learn(5, harder := callback(1, 5), reset_num_timesteps=False)
    assert (best_step(tmp_path), best_step(tmp_path / "previous_run_1"), harder.best_mean_reward) == (12, 4, 1)
    assert [each.timesteps for each in load_history(tmp_path / "evaluations.npz")] == [12, 15]


@pytest.mark.parametrize("kept", [0.5, 0.8, 0.95, 0.999])
def test_a_truncated_best_model_is_refused(tmp_path, kept):
    model = tiny().learn(5, evaluator(tmp_path, evaluations((1, 0))))
    path = tmp_path / "best_model.zip"
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match=r"best_model\.zip is damaged"):
        model.learn(5, evaluator(tmp_path, evaluations((0, 0))), reset_num_timesteps=False)


@pytest.mark.parametrize("name", ["best_model.zip", "best_vecnormalize.pkl", "evaluations.npz", "training.json"])
@pytest.mark.parametrize("busy_until", [10, 100])
def test_a_file_in_use_ends_no_run_and_loses_nothing(tmp_path, monkeypatch, name, busy_until):
    model, replace = tiny(normalize=True), os.replace

    def refusing(draft, path):
        if Path(path).name == name and 4 < model.num_timesteps < busy_until:
            raise PermissionError(13, "Access is denied")
        replace(draft, path)

    monkeypatch.setattr(os, "replace", refusing)
    monkeypatch.setattr(writing.time, "sleep", lambda _: None)
    recorder = TrainingRecorder(tmp_path, plot=False)
    recorder._on_rollout_end = recorder.save
    with pytest.warns(UserWarning, match=f"{name}.*Training goes on"):
        model.learn(15, [evaluator(tmp_path, evaluations((1, 0), (4, 0), (2, 0), (2, 0))), recorder])
    assert model.num_timesteps == 15
    if busy_until == 10:
        assert best_step(tmp_path) == 8 and len(load_history(tmp_path / "evaluations.npz")) == 4
        assert TrainingRecord.load(tmp_path / "training.json").timesteps[-1] == 14
    elif name.startswith("best"):
        assert A2C.load(tmp_path / "best_model_8_steps.zip").num_timesteps == 8
        assert (tmp_path / "best_vecnormalize_8_steps.pkl").exists()
