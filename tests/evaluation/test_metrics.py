import csv
import json

import numpy as np
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

from sb3_hybrid import trace
from sb3_hybrid.evaluation import EpisodeAccumulator, SuccessEvalCallback, TrainingRecorder, evaluate, plot_training
from sb3_hybrid.evaluation.episodes.metrics import parse_metric_flags
from sb3_hybrid.evaluation.records.history import load_history
from tests.evaluation.toys import WIN, Agent, Scripted, tiny


def metered(key="x"):
    """One episode with the values 1, -, 5, 3 in several types, and then one without the key."""
    infos = [{key: True}, {key: None}, {key: np.float32(5)}, {key: np.array([3]), **WIN}]
    return Scripted([[(0, info) for info in infos], [(0, {})]])


@pytest.mark.parametrize(
    ("how", "episodes", "mean"),
    [("sum", [9, 0], 4.5), ("mean", [3, None], 3), ("max", [5, None], 5), ("last", [3, None], 3)],
)
def test_reductions(how, episodes, mean):
    stats = evaluate(Agent(), make_vec_env(metered, 2), 4, metrics={"x": how})
    assert [each.metrics.get("x") for each in stats.episodes[::2]] == episodes
    assert stats.metrics["x"].mean == stats.to_dict()["metrics"]["x"]["mean"] == mean
    assert f"x {mean:.2f} +/-" in repr(stats)


def test_every_number_in_a_trace_is_a_metric_by_its_column():
    info = {"fuel": {"GT1": 2.0, 7: [3, 4]}, "a.b": {"c": np.array([[5, 6]])}, "cars": [{"km": 7}, {"km": np.ones(1)}]}
    env = Scripted([[(0, info), (0, info)]])
    sums = trace("random", env).filter(like="info").sum().to_dict()
    assert sorted(sums.values()) == [2, 4, 6, 8, 10, 12, 14]
    for expected in sums, {name.removeprefix("info."): value for name, value in sums.items()}:
        assert evaluate(Agent(), env, 1, metrics=list(expected)).episodes[0].metrics == expected
    with pytest.raises(ValueError, match=r"had 'fuel.7\[2\]', 'fuel.GT'. The keys seen are .*'fuel.GT1'"):
        evaluate(Agent(), env, 1, metrics=["fuel.GT", "fuel.7[2]"])


def test_success_may_depend_on_a_metric():
    assert (
        evaluate(Agent(), metered(), 2, metrics=["x"], success=lambda each: each.metrics["x"] > 8).success_rate == 0.5
    )


def test_the_accumulator():
    accumulator = EpisodeAccumulator(2, metrics=["x"])
    accumulator.step(np.zeros(2), [False, True], [{"x": 1}, {"x": 10}])
    accumulator.step(np.zeros(2), [True, True], [{"x": 2}, {"x": 20}])
    assert [each.metrics["x"] for each in accumulator.stats().episodes] == [10, 3, 20]


def test_a_cost_is_summed_whatever_else_is_asked():
    agent = Agent()
    agent.cost_limits = {"x": 1, "never": 1}
    means = {name: each.mean for name, each in evaluate(agent, metered(), 2, metrics={"x": "max"}).metrics.items()}
    assert means == {"x": 5, "x (sum)": 4.5, "never": 0}


@pytest.mark.parametrize("key", ["_a,$b_{$", "a" * 60])
def test_metrics_go_wherever_success_goes(tmp_path, key):
    metrics, logged = [key, f"{key}2"], f"metrics/{key.replace(',', '_')}"

    def make():
        return Scripted([[(0, {key: 1, f"{key}2": 0}), (0, {key: 2, **WIN})]])

    recorder = TrainingRecorder(tmp_path, metrics=metrics, plot=False)
    model = tiny(make)
    model.set_logger(configure(str(tmp_path), ["stdout", "csv"]))
    model.learn(10, [SuccessEvalCallback(make(), log_path=tmp_path, metrics=metrics), recorder], log_interval=1)
    model.logger.close()
    with open(tmp_path / "progress.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[0][f"rollout/{logged}"], rows[-1][f"eval/{logged}"]) == ("3.0", "3.0")
    assert load_history(tmp_path / "evaluations.npz")[-1].stats().metrics[key].mean == 3
    assert json.loads((tmp_path / "training.json").read_text())["episode_metrics"][key] == [3] * 5
    assert recorder.summary()[f"metrics/{key}"] == 3
    (axes,) = [each for each in plot_training(tmp_path, tmp_path / "a.svg").axes if each.get_title("left") == key]
    assert [line.get_ydata()[-1] for line in axes.lines] == [3, 3]


def test_an_off_policy_model_logs_them_after_each_episode(tmp_path):
    model = tiny(metered, DQN, buffer_size=50)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(5, TrainingRecorder(tmp_path, metrics=["x"], plot=False), log_interval=1)
    model.logger.close()
    with open(tmp_path / "progress.csv", newline="") as file:
        assert [row["rollout/metrics/x"] for row in csv.DictReader(file)] == ["9.0", "4.5"]


@pytest.mark.parametrize(
    "use",
    [
        lambda folder: evaluate(Agent(), metered(), 2, metrics=["y"]),
        lambda folder: tiny(metered).learn(5, SuccessEvalCallback(metered(), metrics=["y"])),
        lambda folder: tiny(metered).learn(5, TrainingRecorder(folder, metrics=["y"], plot=False)),
        lambda folder: tiny(metered).learn(10**9, TrainingRecorder(folder, metrics=["y"], plot=False)),
    ],
)
def test_an_unknown_key_lists_those_seen(tmp_path, use):
    with pytest.raises(ValueError, match=r"had 'y'. The keys seen are \['is_success', 'x'\]"):
        use(tmp_path)


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        ({"x": "avg"}, ValueError, "Choose from: sum, mean, max, last"),
        (3, TypeError, "list of info keys"),
        ("word", TypeError, "one number or bool"),
        (["pair"], TypeError, r"pair\[0\]"),
    ],
)
def test_mistakes(metrics, error, message):
    with pytest.raises(error, match=message):
        evaluate(Agent(), Scripted([[(0, {"word": "3", "pair": np.ones(2)})]]), metrics=metrics)


def test_flags():
    assert parse_metric_flags(["energy", "a:b:Mean"]) == {"energy": "sum", "a:b": "mean"}
