import csv
import json

import pytest

from sb3_hybrid_cli import main
from tests.zoo.helpers import ENVS, TINY_OFF_POLICY, TINY_PPO, refusal, run, train

pytestmark = pytest.mark.usefixtures("no_plots")


def test_evaluate_and_plot(trained, tmp_path, capsys):
    outputs = []
    for path in (trained, trained / "best_model.zip", trained / "rl_model_1000_steps.zip"):
        run("evaluate", path, "--episodes", 40, "--seed", 5, "--json")
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1] != outputs[2]
    assert outputs[0]["n_episodes"] == 40 and outputs[0]["success_rate"] > 0.6
    run("plot", trained, "-o", tmp_path / "plot.svg")
    assert "<svg" in (tmp_path / "plot.svg").read_text()
    assert "No run recorded 'energy'" in refusal(capsys, "plot", trained, "--metrics", "return", "energy")


def test_trace(tmp_path, capsys):
    folder = train(tmp_path, TINY_PPO | {"normalize": True}, "--env", f"{ENVS}:Meter")
    run("trace", folder, "--env-kwargs", "watts:7", "--seed", 0)
    with open(folder / "trace.csv") as file:
        rows = list(csv.DictReader(file))
    assert [(float(row["observation"]), float(row["info.energy"])) for row in rows] == [(0, 7), (1, 7), (2, 7)]
    assert (folder / "trace.png").read_bytes().startswith(b"\x89PNG")
    assert "steps.csv" in refusal(capsys, "trace", folder, "-o", tmp_path / "steps.xlsx")


def test_a_seed_also_fixes_what_an_env_draws_when_it_is_built(tmp_path, capsys):
    folder = train(tmp_path, TINY_PPO, "--env", f"{ENVS}:Terrain")
    outputs = []
    for seed in 0, 0, 1:
        capsys.readouterr()
        run("evaluate", folder, "--episodes", 1, "--seed", seed)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != outputs[2]


def test_a_her_model_is_evaluated_and_shared(tmp_path, capsys):
    her = {"policy": "MultiInputPolicy", "replay_buffer_class": "HerReplayBuffer", "n_timesteps": 8}
    folder = train(tmp_path, TINY_OFF_POLICY | her, "--env", f"{ENVS}:Reach", "--algo", "sac")
    (folder / "training.json").unlink()
    run("evaluate", folder, "--episodes", 3)
    assert "3 episodes, return 1.00" in capsys.readouterr().out
    run("push", folder, "someone/agent", "--episodes", 1, "--save-to", tmp_path / "repo")


@pytest.mark.parametrize(("env", "status"), [("Platform", 0), (f"{ENVS}:Meter", 0), (f"{ENVS}:Broken", 1)])
def test_check_fails_only_on_what_would_stop_training(capsys, env, status):
    assert main(["check", env, "--traceback"]) == status
    assert "Discrete" in (output := capsys.readouterr().out) or "choice" in output


@pytest.mark.slow
def test_export_flags(trained, tmp_path):
    import onnx

    run("export", trained, "-o", tmp_path / "plain.onnx")
    run("export", trained, "-o", tmp_path / "phone.onnx", "--float32", "--probabilities")
    plain, phone = (onnx.load(tmp_path / f"{name}.onnx").graph for name in ("plain", "phone"))
    assert len(phone.output) == len(plain.output) + 1
    assert onnx.TensorProto.DOUBLE not in {tensor.data_type for tensor in phone.initializer}
