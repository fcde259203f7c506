import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import (
    CallbackList,
    EvalCallback,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridPPO
from sb3_hybrid.evaluation import SuccessEvalCallback, TrainingRecorder, evaluate
from tests.evaluation.toys import WIN, Guess, Scripted, evaluations, tiny


def callback_for(folder, *results, size=4, **options):
    """Evaluates at 4, 8, 12... timesteps. A2C updates at 5, 10, 15..., so a run of 5n steps ends with one more."""
    defaults = {"eval_freq": 4, "log_path": folder, "best_model_save_path": folder, "verbose": 0}
    return SuccessEvalCallback(evaluations(*results, size=size), n_eval_episodes=size, **{**defaults, **options})


def history(folder):
    with np.load(folder / "evaluations.npz") as arrays:
        return dict(arrays)


def best_step(folder):
    return A2C.load(folder / "best_model.zip").num_timesteps


def test_wins_only_env_is_reported_right(tmp_path):
    env = Scripted([[(1, WIN)]] + 4 * [[(0, {})]])
    callback = SuccessEvalCallback(env, n_eval_episodes=20, eval_freq=0, log_path=tmp_path, verbose=0)
    tiny().learn(5, callback)
    assert callback.last_stats.success_rate == 0.2
    assert history(tmp_path)["successes"].mean(axis=1).tolist() == [0.2]


def test_no_wins_is_zero_once_the_flag_is_known():
    callback = callback_for(None, (None, 0))
    tiny().learn(5, callback)
    assert callback.last_stats.success_rate == 0


def test_training_success_counts_episodes_without_a_flag():
    logged = []
    model = tiny(lambda: Scripted(120 * [[(0, {})]] + 30 * [[(1, WIN)]]), n_steps=150)
    model.train = lambda: logged.append(model.logger.name_to_value["rollout/recent_success_rate"])
    model.learn(150, callback_for(None, (0, 0), eval_freq=0), log_interval=None)
    assert logged == [0.3]


def test_best_is_by_success_then_by_steady_return(tmp_path):
    results = [(1, 100), (3, [0, 0, 20, 20]), (2, 500), (3, 5), (3, 5), (3, [0, 9, 9, 9])]
    callback = callback_for(tmp_path, *results, keep_every_best=True)
    tiny().learn(20, callback)
    assert best_step(tmp_path) == 16
    assert (callback.best_stats.success_rate, callback.best_mean_reward, callback.last_mean_reward) == (0.75, 5, 6.75)
    assert {path.name for path in tmp_path.glob("*steps*")} == {f"best_model_{n}_steps.zip" for n in (4, 8, 16)}


@pytest.mark.filterwarnings("error")
def test_best_is_by_mean_return_without_a_flag(tmp_path, capsys):
    idle, lucky = (None, 0), (None, [0, 0, 0, 20])
    tiny(lambda: Scripted([[(0, {})]])).learn(10, callback_for(tmp_path, idle, lucky, (None, 2), verbose=1))
    assert best_step(tmp_path) == 8 and "successes" not in history(tmp_path)
    assert capsys.readouterr().out.count("success") == 1  # the note


def test_a_target_without_a_flag_warns_once(tmp_path):
    with pytest.warns(UserWarning, match="success_rate is None") as caught:
        tiny(lambda: Scripted([[(0, {})]])).learn(10, callback_for(tmp_path, (None, 1), stop_at_success=1))
    assert len(caught) == 1


@pytest.mark.parametrize(("floor", "saved"), [(0.75, ["best_model_8_steps.zip"]), (0.9, [])])
def test_floor(tmp_path, floor, saved):
    tiny().learn(10, callback_for(tmp_path, (2, 0), (3, 0), (1, 0), min_success_to_save=floor, keep_every_best=True))
    assert [path.name for path in tmp_path.glob("*steps.zip")] == saved
    assert (tmp_path / "best_model.zip").exists() == bool(saved)


def test_best_model_has_the_statistics_of_its_own_moment(tmp_path):
    callback = SuccessEvalCallback(Guess(), eval_freq=4, best_model_save_path=tmp_path, seed=5, verbose=0)
    tiny(Guess, normalize=True).learn(30, callback)
    best, path = A2C.load(tmp_path / "best_model.zip"), tmp_path / "best_vecnormalize.pkl"
    assert best.num_timesteps < 30
    assert pickle.loads(path.read_bytes()).obs_rms.count == pytest.approx(best.num_timesteps + 1, abs=0.01)
    assert evaluate(best, Guess(), seed=5, vec_normalize=path) == callback.best_stats


@pytest.mark.parametrize(
    ("eval_freq", "n_envs", "timesteps"),
    [(10, 3, [12, 21, 30, 30]), ((4, "episode"), 1, [8, 16, 24, 30]), (0, 1, [30])],
)
def test_schedule(tmp_path, eval_freq, n_envs, timesteps):
    tiny(n_envs=n_envs).learn(30, callback_for(tmp_path, (1, 0), eval_freq=eval_freq))
    assert history(tmp_path)["timesteps"].tolist() == timesteps


@pytest.mark.parametrize(
    ("options", "stopped_at"), [({}, 8), ({"stop_consecutive": 2}, 20), ({"stop_min_episodes": 5}, 16)]
)
def test_stopping(tmp_path, options, stopped_at):
    callback = callback_for(tmp_path, (3, 0), (4, 0), (3, 0), (4, 0), (4, 0), stop_at_success=1, **options)
    assert tiny().learn(100, callback).num_timesteps == stopped_at
    assert history(tmp_path)["timesteps"].tolist() == list(range(4, stopped_at + 1, 4))


def test_sb3_stopping_callbacks():
    child = StopTrainingOnRewardThreshold(10)
    assert tiny().learn(100, callback_for(None, (1, 5), (2, 10), callback_on_new_best=child)).num_timesteps == 8
    # Success climbs while the return falls: that is improvement.
    child = CallbackList([StopTrainingOnNoModelImprovement(1)])
    callback = callback_for(None, (1, 9), (2, 8), (3, 7), (4, 6), (4, 6), (4, 6), callback_after_eval=child)
    assert tiny().learn(100, callback).num_timesteps == 24


OFF_POLICY = {"learning_starts": 12, "batch_size": 4, "buffer_size": 50, "train_freq": 4}


@pytest.mark.parametrize(
    ("algorithm", "action_space", "options"),
    [
        (PPO, spaces.Discrete(2), {"n_steps": 8, "batch_size": 4, "n_epochs": 1}),
        (SAC, spaces.Box(-1, 1, (1,)), OFF_POLICY),
        (DQN, spaces.Discrete(2), {**OFF_POLICY, "exploration_final_eps": 0.5}),
        (RecurrentPPO, spaces.Discrete(2), {"n_steps": 8, "batch_size": 8, "n_epochs": 1}),
    ],
)
def test_evaluating_never_changes_training(tmp_path, algorithm, action_space, options):
    def env():
        return VecNormalize(make_vec_env(lambda: Guess(action_space), 2, seed=0))

    def train(callback):
        recurrent = algorithm is RecurrentPPO
        policy_kwargs = {"net_arch": [4], **({"lstm_hidden_size": 4} if recurrent else {})}
        policy = "MlpLstmPolicy" if recurrent else "MlpPolicy"
        model = algorithm(policy, env(), seed=0, policy_kwargs=policy_kwargs, device="cpu", **options)
        return th.nn.utils.parameters_to_vector(model.learn(48, callback).policy.parameters())

    paths = dict.fromkeys(["log_path", "best_model_save_path", "episodes_save_path"], tmp_path)
    callback = SuccessEvalCallback(env(), n_eval_episodes=2, eval_freq=10, deterministic=False, verbose=0, **paths)
    assert th.equal(train(None), train([callback, TrainingRecorder(tmp_path, plot=False, save_interval=0)]))


@pytest.mark.filterwarnings("error")
def test_a_worse_continued_run_keeps_best_and_history(tmp_path):
    model = tiny().learn(10, callback_for(tmp_path, (1, 0), (3, 1), (2, 0)))
    best = (tmp_path / "best_model.zip").read_bytes()
    callback = callback_for(tmp_path, (1, [50, 70]), size=2)
    model.learn(5, callback, reset_num_timesteps=False)
    assert (tmp_path / "best_model.zip").read_bytes() == best
    assert callback.best_stats.success_rate == 0.75
    arrays = history(tmp_path)
    assert arrays["timesteps"].tolist() == [4, 8, 10, 12, 15]
    assert arrays["training_episodes"].tolist() == [2, 4, 5, 6, 7]
    # What the zoo's plots compute, though the number of episodes changed.
    assert arrays["results"].mean(axis=1).tolist() == [0, 1, 0, 60, 60]
    assert arrays["successes"].mean(axis=1).tolist() == [0.25, 0.75, 0.5, 0.5, 0.5]
    model.learn(5, callback_for(tmp_path, (4, 0)), reset_num_timesteps=False)
    assert best_step(tmp_path) == 16


def test_the_best_model_is_defended_without_a_history(tmp_path):
    model = tiny().learn(5, callback_for(tmp_path, (3, 0), log_path=None))
    model.learn(5, callback_for(tmp_path, (2, 9), log_path=None), reset_num_timesteps=False)
    assert best_step(tmp_path) == 4


def test_continuing_a_run_of_sb3s_callback(tmp_path):
    paths = {"log_path": str(tmp_path), "best_model_save_path": str(tmp_path)}
    model = tiny().learn(10, EvalCallback(Monitor(evaluations((3, 5), (1, 0))), None, None, 4, 4, verbose=0, **paths))
    model.learn(5, callback_for(tmp_path, (2, 9)), reset_num_timesteps=False)
    assert (history(tmp_path)["timesteps"].tolist(), best_step(tmp_path)) == ([4, 8, 12, 15], 4)


def test_a_new_run_moves_the_old_one_aside(tmp_path):
    callback = callback_for(tmp_path, (4, 0), (4, 0), (1, 0), (1, 0), episodes_save_path=tmp_path, keep_every_best=True)
    tiny(normalize=True).learn(5, callback)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.warns(UserWarning, match="previous_run_1.*reset_num_timesteps=False"):
        tiny().learn(5, callback)
    assert {path.name: path.read_bytes() for path in (tmp_path / "previous_run_1").iterdir()} == files
    assert callback.best_stats.success_rate == 0.25
    assert not (tmp_path / "best_vecnormalize.pkl").exists()
    with pytest.warns(UserWarning, match="previous_run_2"):
        tiny().learn(5, callback)


@pytest.mark.parametrize("name", ["evaluations.npz", "best_model.zip"])
def test_a_damaged_file_is_reported_and_left(tmp_path, name):
    model = tiny().learn(5, callback_for(tmp_path, (1, 0)))
    half = (tmp_path / name).read_bytes()[:200]
    (tmp_path / name).write_bytes(half)
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        model.learn(5, callback_for(tmp_path, (4, 0)), reset_num_timesteps=False)
    assert (tmp_path / name).read_bytes() == half


def test_a_wrong_eval_env_is_refused_before_training():
    model = tiny(Guess)
    for env, message in [
        (model.get_env().envs[0].unwrapped, "Make a second env"),
        (Guess(spaces.Tuple([spaces.Discrete(2)])), "same wrappers"),
        (VecNormalize(make_vec_env(Guess)), "same wrappers"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.learn(5, SuccessEvalCallback(env))
    assert model.num_timesteps == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_at_success": 90}, "0.9 is 90%"),
        ({"eval_freq": (5, "minutes")}, "eval_freq must be"),
        ({"min_success_to_save": 0.9}, "pass best_model_save_path"),
        ({"stop_consecutive": 3}, "pass stop_at_success"),
        ({"max_saved_episodes": 0}, "at least 1"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        SuccessEvalCallback(Guess(), **options)


def test_evaluating_never_changes_hybrid_training():
    env_id = "sb3_hybrid/Platform-v0"

    def train(callback):
        model = HybridPPO("HybridPolicy", env_id, n_steps=8, batch_size=8, n_epochs=1, seed=0, device="cpu")
        return th.nn.utils.parameters_to_vector(model.learn(24, callback).policy.parameters())

    callback = SuccessEvalCallback(make_vec_env(env_id), n_eval_episodes=2, eval_freq=5, deterministic=False, verbose=0)
    assert th.equal(train(None), train(callback))
