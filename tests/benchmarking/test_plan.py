import itertools
from dataclasses import replace

import pytest

from sb3_hybrid.benchmarking.plan import Protocol, Run, plan_runs
from sb3_hybrid.zoo.config import WRAPPER
from sb3_hybrid_cli import _parser
from tests.zoo.helpers import PLATFORM, TINY_PPO, write_config


def plan(*flags):
    return plan_runs(_parser().parse_args(["benchmark", *map(str, flags)]))


def test_a_stock_algorithm_finds_the_zoos_config_as_in_train():
    (run,) = plan("--algos", "dqn", "--envs", "CartPole-v1", "--seeds", 0)
    assert run.config["policy"] == "MlpPolicy"
    with pytest.raises(ValueError, match="ppo cannot take the actions"):
        plan("--algos", "ppo", "--envs", "tests.evaluation.toys:Courier")


def test_seeds_never_overlap_and_every_setup_shares_them():
    runs = plan("--algos", "hybrid_ppo", "ppo", "--envs", "Platform", "Goal-v0", "--seeds", 0, 1, 49_999)
    assert (len(runs), runs[0].env_id) == (12, PLATFORM)
    seeds = sorted({seed for run in runs for seed in run.seeds.values()})
    assert len(seeds) == 9 and seeds[-1] < 2**31
    assert min(high - low for low, high in itertools.pairwise(seeds)) >= 10_000


def test_the_setup_depends_on_all_that_changes_a_result():
    run = Run("hybrid_ppo", "Cue-v0", 1, TINY_PPO, Protocol(2, 4, 6))
    changes = [{"config": TINY_PPO | {"gamma": 0.9}}, {"algo": "ppo"}, {"env_id": "Other-v0"}]
    changes += [{"protocol": Protocol(2, 4, 7)}, {"protocol": Protocol(2, 4, 6, final=True)}]
    assert len({run.setup, *(replace(run, **change).setup for change in changes)}) == 6
    same = replace(run, seed=2, config=dict(reversed(run.config.items())), variant="label", metrics={"a": "sum"})
    assert same.setup == run.setup


def test_a_rule_plays_once_in_the_env_of_the_configs(tmp_path):
    for algo, metrics in ("hybrid_ppo", ["wind"]), ("ppo", {"joules": "max"}):
        config = TINY_PPO | {"env_kwargs": {"battery": 3}, "metrics": metrics, "env_wrapper": WRAPPER}
        write_config(tmp_path / f"{algo}.yml", "default", config)
    flags = ("--envs", "tests.evaluation.toys:Courier", "--seeds", 0, "--conf-dir", tmp_path, "--rules", "random")
    *_, rule = runs = plan("--algos", "hybrid_ppo", "ppo", *flags)
    assert [run.algo for run in runs] == ["hybrid_ppo", "ppo", "random"]
    assert (rule.config, rule.metrics) == ({"env_kwargs": {"battery": 3}}, {"wind": "sum", "joules": "max"})
