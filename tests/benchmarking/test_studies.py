import csv
import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import dask
import psutil
import pytest
from distributed import LocalCluster

from sb3_hybrid.benchmarking import runner
from sb3_hybrid.benchmarking.plan import Protocol, Run
from sb3_hybrid.benchmarking.results import load_results
from sb3_hybrid.benchmarking.worker import execute
from sb3_hybrid_cli import main
from tests.zoo.helpers import TINY_PPO, refusal, run, write_config

ROOT = Path(__file__).parents[2]
LOOPBACK_ONLY = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


pytestmark = pytest.mark.usefixtures("no_figures")
COURIER, RULE = "tests.evaluation.toys:Courier", "tests.evaluation.toys:every_other_step"


def command(tmp_path, **config):
    write_config(tmp_path / "hybrid_ppo.yml", "Cue-v0", TINY_PPO | config)
    protocol = ("--n-evaluations", 2, "--eval-episodes", 4, "--test-episodes", 8)
    return (
        "benchmark",
        "-o",
        tmp_path / "out",
        "--conf-dir",
        tmp_path,
        "--gym-packages",
        "tests.zoo.user_envs",
        *protocol,
    )


def by_seed(tmp_path):
    return {result["seed"]: result for result in load_results(tmp_path / "out").values()}


def in_this_process(monkeypatch):
    """Skip the start of worker processes, and return the list of the runs that are executed."""
    executed = []
    monkeypatch.setattr(runner, "run_locally", lambda jobs, _: (executed.extend(j) or (j, execute(j)) for j in jobs))
    return executed


@pytest.mark.slow
def test_it_survives_an_error_and_a_dead_process_then_resumes(tmp_path, capsys, monkeypatch):
    env_kwargs = {"raise_on": 20_000, "exit_on": 40_000}  # the training seeds of runs 1 and 2
    arguments = (*command(tmp_path, env_kwargs=env_kwargs), "--n-jobs", 1)
    assert "2 of 4 runs failed" in refusal(capsys, *arguments, "--seeds", 0, 1, 2, 3)
    results = by_seed(tmp_path)
    assert "process crashed" in results[2]["error"] and "user_envs.py" in results[1]["traceback"]
    assert results[3]["test"]["n_episodes"] == 8 and results[3]["cpu_seconds"] > 0 and "torch" in results[3]["versions"]
    text = (tmp_path / "out" / "results.md").read_text()
    assert "| 2 | 128 | 8 |" in text and r"seed 1: RuntimeError: the &lt;b>simulator&lt;/b> \| broke" in text

    executed = in_this_process(monkeypatch)
    assert "1 of 4 runs failed" in refusal(capsys, *arguments, "--seeds", 0, 1, 3, 4)
    assert [each.seed for each in executed] == [1, 4]
    assert by_seed(tmp_path)[0] == results[0]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(tmp_path, number):
    flags = (*command(tmp_path), "--seeds", 0, "-n", 10**8, "--n-jobs", 1)
    with subprocess.Popen([sys.executable, "-m", "sb3_hybrid", *map(str, flags)], cwd=ROOT) as job:
        # A worker loads the engine once it has its run
        while job.poll() is None and not any(map(has_engine, workers := psutil.Process(job.pid).children())):
            time.sleep(0.1)
        job.send_signal(number)
    deadline = time.monotonic() + 60
    while (left := list(filter(is_running, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in left:
        worker.kill()
    assert job.returncode == -number and not left


def has_engine(process):
    return any("llvmlite" in each.path for each in process.memory_maps())


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_other_settings_are_neither_reused_nor_replaced(tmp_path, monkeypatch):
    executed = in_this_process(monkeypatch)
    for flags in ((), (), ("-params", "learning_rate:lin_1e-3", "-n", "1e2")):
        run(*command(tmp_path), "--seeds", 0, *flags)
    assert [each.config["n_timesteps"] for each in executed] == [128, 100]
    text = (tmp_path / "out" / "results.md").read_text()
    assert "(n_timesteps=128)" in text and "(learning_rate=lin_1e-3, n_timesteps=100)" in text


def study(tmp_path, *flags):
    write_config(tmp_path / "hybrid_ppo.yml", "default", TINY_PPO | {"normalize": True})
    protocol = ("--n-evaluations", 2, "--eval-episodes", 2, "--test-episodes", 6)
    return "benchmark", "-o", tmp_path / "out", "--conf-dir", tmp_path, "--envs", COURIER, *protocol, *flags


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_a_sweep_with_rules_and_a_variant(tmp_path, monkeypatch):
    in_this_process(monkeypatch)
    flags = ("--sweep", "battery=10, 0.5", "--rules", "Random", RULE, "--variant", "wide", "n_envs:4")
    run(*study(tmp_path, *flags, "--seeds", 0, 1, "--metrics", "joules", "wind:last"))
    rows = read_csv(tmp_path / "out" / "results.csv")
    labels = ["hybrid_ppo", "hybrid_ppo, wide", "every_other_step", "random"]
    assert [(row["battery"], row["algorithm"]) for row in rows] == [(b, a) for b in ("10", "0.5") for a in labels]
    assert float(rows[2]["return"]) - float(rows[6]["return"]) == pytest.approx(2 * (10 - 0.5), abs=1e-3)
    assert float(rows[2]["joules"]) == 2000
    # The wind is drawn at reset, so it shows which episodes were played
    assert {row["wind_difference_high"] for row in rows if row["reference"] == "every_other_step"} == {"0.0"}
    episodes = read_csv(tmp_path / "out" / "episodes.csv")
    assert len(episodes) == 8 * 2 * 6 and len({(row["seed"], row["episode"], row["wind"]) for row in episodes}) == 12


def test_only_what_is_lacking_is_done_again(tmp_path, capsys, monkeypatch):
    executed = in_this_process(monkeypatch)
    for flags, count in [(["--metrics", "wind"], 1), ([], 1), (["--metrics", "joules"], 2), (["--keep-models"], 3)]:
        run(*study(tmp_path, "--seeds", 0, *flags))
        assert len(executed) == count
    assert "1 of 1 runs failed" in refusal(capsys, *study(tmp_path, "--seeds", 0, "--metrics", "joule"))
    assert list(by_seed(tmp_path)[0]["test"]["metrics"]) == ["wind", "joules"]


def test_every_run_of_a_model_that_failed_is_reported(tmp_path, capsys, monkeypatch):
    in_this_process(monkeypatch)
    flags = ("--seeds", 0, "--sweep", "battery=1,2,3", "--train-at", 1, "--metrics", "joule")
    assert "3 of 3 runs failed" in refusal(capsys, *study(tmp_path, *flags))


def test_an_edited_rule_plays_again(tmp_path, monkeypatch):
    executed, path = in_this_process(monkeypatch), tmp_path / "edited_rule.py"
    for comment in ("", "", "# edited"):
        path.write_text(f"def rest(env, obs):\n    return {{'ride': 0, 'speed': [1]}}  {comment}\n")
        run(*study(tmp_path, "--seeds", 0, "--rules", f"{path}:rest"))
    assert [each.rule is not None for each in executed] == [False, True, True]


def test_a_kept_model_repeats_its_score(tmp_path, capsys, monkeypatch):
    in_this_process(monkeypatch)
    run(*study(tmp_path, "--seeds", 0, "--keep-models", "--env-kwargs", "battery:3"))
    ((path, result),) = load_results(tmp_path / "out").items()
    capsys.readouterr()
    run("evaluate", path.with_suffix(""), "--episodes", 6, "--seed", result["env_seeds"]["test"], "--json")
    assert json.loads(capsys.readouterr().out)["returns"] == pytest.approx(result["test"]["returns"])
    assert (path.with_suffix("") / "training.json").is_file()


def test_dask_gives_the_results_of_a_local_run(tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, protocol="tcp", **LOOPBACK_ONLY) as cluster:
        run(*command(tmp_path), "--seeds", 0, 1, "--scheduler", cluster.scheduler_address)
    results = by_seed(tmp_path)
    assert results[0]["test"] != results[1]["test"]
    for seed in (0, 1):
        (local,) = execute([Run("hybrid_ppo", "Cue-v0", seed, TINY_PPO, Protocol(2, 4, 8))])
        assert (results[seed]["test"], results[seed]["curve"]) == (local["test"], local["curve"])


@pytest.mark.slow
def test_dask_survives_a_run_that_kills_its_worker(tmp_path, capsys):
    options = LOOPBACK_ONLY | {"scheduler_kwargs": LOOPBACK_ONLY["scheduler_kwargs"] | {"allowed_failures": 0}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        arguments = (*command(tmp_path, env_kwargs={"exit_on": 20_000}), "--scheduler", cluster.scheduler_address)
        assert "1 of 2 runs failed" in refusal(capsys, *arguments, "--seeds", 1, 2)
    assert "KilledWorker" in by_seed(tmp_path)[1]["error"] and "test" in by_seed(tmp_path)[2]


def test_a_scheduler_that_does_not_answer(tmp_path, capsys):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.1s"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert f"Cannot reach a Dask scheduler at {address}" in refusal(
            capsys, *command(tmp_path), "--scheduler", address
        )


def test_mistakes_stop_it_before_any_run(tmp_path, capsys):
    for flags, message in [
        (("--algos", "hybrid_pp"), "Did you mean 'hybrid_ppo'"),
        (("--algos", "a2c"), "no config file"),
        (("--envs", "Platfrom"), "Did you mean 'Platform'"),
        (("--envs", "Platform"), "no entry for sb3_hybrid/Platform-v0"),
        (("-params", "gama:0.9"), "Did you mean 'gamma'"),
        (("--n-evaluations", 0), "Add --final"),
        (("--sweep", "bonus=1;2"), "with commas"),
        (("--sweep", "bonsu=1,2"), "unexpected keyword argument 'bonsu'"),
        (("--metrics", "delay:avg"), "Choose from: sum, mean"),
        (("--curve", "energy"), "add it to --metrics"),
        (("--reference", "ppo"), "Choose from: hybrid_ppo"),
        (("--rules", "tests.zoo.user_envs:rule"), "no class or function 'rule'"),
        (("--variant", "gamma:0.5"), "give a label"),
        (("--variant", "same", "n_epochs:1"), "the settings of another row"),
        (("--seeds", 50_000), "below 50000"),
        (("--gym-packages", "no_such_module"), "no module 'no_such_module'"),
        (("-o", tmp_path / "hybrid_ppo.yml"), "Choose another folder"),
    ]:
        assert message in refusal(capsys, *command(tmp_path), *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_one_model_is_tested_at_several_sizes(tmp_path, capsys):
    env, rule = (f"tests.algorithms.test_entities:{name}" for name in ("Wishes", "wishes_rule"))
    flags = [
        "-n",
        "512",
        "--seeds",
        "0",
        "--n-evaluations",
        "1",
        "--eval-episodes",
        "2",
        "--test-episodes",
        "20",
        "--n-jobs",
        "1",
    ]
    sizes = ["--sweep", "users=2,30", "--train-at", "3"]
    assert main(["benchmark", "-o", str(tmp_path), "--envs", env, "--rules", rule, *sizes, *flags]) == 0
    results = [each for each in load_results(tmp_path).values() if each["rule"] is None]
    small, large = sorted(results, key=lambda result: result["sweep"]["position"])
    assert small["curve"] == large["curve"] and large["test"]["returns"]["mean"] < 3 * small["test"]["returns"]["mean"]
    assert "wishes_rule" in capsys.readouterr().out


def test_a_row_is_pretrained_and_a_task_is_named_after_its_file(tmp_path, monkeypatch):
    executed, envs = in_this_process(monkeypatch), "tests.zoo.user_envs"
    arguments = ("benchmark", "-o", tmp_path, "--envs", f"{envs}:make", "-n", 100, "--seeds", 0, "--final")
    arguments += ("--n-evaluations", 0, "--test-episodes", 2)
    arguments += ("--variant", "taught", f"pretrain:{envs}:full_speed", "pretrain_steps:60")
    run(*arguments)
    with open(tmp_path / "results.csv", newline="") as file:
        plain, taught = csv.DictReader(file)
    assert (taught["task"], plain["steps"], taught["steps"]) == ("user_envs", "100", "160")
    assert float(plain["return"]) < 25 < 28 < float(taught["return"])

    (tmp_path / "user_envs").rename(tmp_path / "make")  # as earlier releases named it
    run(*arguments)
    assert len(executed) == 2


@pytest.mark.parametrize("seeded", [True, False])
def test_rows_are_paired_only_if_the_env_repeats(tmp_path, monkeypatch, seeded):
    in_this_process(monkeypatch)
    arguments = ("-o", tmp_path, "--envs", "tests.zoo.user_envs:Weather", "--env-kwargs", f"seeded:{seeded}")
    arguments += ("-n", 100, "--seeds", 0, "--final", "--n-evaluations", 0, "--test-episodes", 30)
    run("benchmark", *arguments, "--rules", "random")
    with open(tmp_path / "results.csv", newline="") as file:
        row = next(csv.DictReader(file))
    assert row["paired"] == str(seeded) and ("not paired" in (tmp_path / "differences.tex").read_text()) != seeded
    assert (float(row["return_difference_high"]) - float(row["return_difference_low"]) < 1e-6) == seeded
