"""The protocol of one run."""

import itertools
from dataclasses import replace

import pytest
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hybrid import Episode, EpisodeStats
from sb3_hybrid.benchmarking import validation, worker
from sb3_hybrid.benchmarking.plan import Protocol, Run, plan_runs
from sb3_hybrid.benchmarking.summary import group_results
from tests.zoo.helpers import PLATFORM, TINY_PPO
from tests.zoo.user_envs import Cue


def cue_run(protocol=None, algo="hybrid_ppo", **config):
    return Run(algo, "Cue-v0", 1, TINY_PPO | config, protocol or Protocol(2, 4, 6))


def outcome(run):
    result = worker.execute(run)
    assert "error" not in result, result["traceback"]
    return result


def test_seeds_never_overlap():
    runs = plan_runs(["hybrid_ppo", "ppo"], ["Platform", "Goal-v0"], [0, 1, 49_999], Protocol(20, 300, 1000))
    assert (len(runs), runs[0].env_id) == (12, PLATFORM)
    tests = [run.seeds["test"] for run in runs]
    others = {run.seeds[phase] for run in runs for phase in ("training", "validation")}
    assert len(others) == 6 and max(others) < 2**32 - 10_000 and max(tests) < 2**63
    assert min(high - low for low, high in itertools.pairwise(sorted([*tests, *others]))) >= 10_000


def test_envs_get_the_seeds_of_their_phase(monkeypatch):
    monkeypatch.setattr(Cue, "seeds", [])
    seeds = outcome(cue_run())["env_seeds"]
    phases = ["training", "validation", "validation", "validation", "test"]
    assert Cue.seeds == [seeds[phase] + index for phase in phases for index in (0, 1)]


def test_the_setup_depends_on_all_that_changes_a_result():
    run = cue_run()
    changed = [cue_run(gamma=0.9), cue_run(Protocol(2, 4, 7)), cue_run(algo="ppo"), replace(run, env_id="Other-v0")]
    assert len({each.setup for each in [run, *changed]}) == 5
    assert replace(run, seed=2, config=dict(reversed(run.config.items()))).setup == run.setup


@pytest.mark.parametrize(("budget", "expected"), [(128, [(64, 0), (128, 1), (128, 2)]), (151, [(74, 1), (150, 2)])])
def test_no_checkpoint_has_seen_more_than_the_budget(monkeypatch, budget, expected):
    seen, evaluate = [], validation.evaluate

    def spy(model, *args, **kwargs):
        seen.append((model.num_timesteps, model._n_updates))
        return evaluate(model, *args, **kwargs)

    monkeypatch.setattr(validation, "evaluate", spy)
    assert outcome(cue_run(n_timesteps=budget))["curve"]["timesteps"] == [expected[0][0], expected[-1][0]]
    assert seen == expected


@pytest.mark.parametrize("stochastic", [False, True])
def test_validation_and_test_sample_actions_only_if_asked(monkeypatch, stochastic):
    seen, evaluate = set(), validation.evaluate

    def spy(*args, **kwargs):
        seen.add(kwargs["deterministic"])
        return evaluate(*args, **kwargs)

    for module in (validation, worker):
        monkeypatch.setattr(module, "evaluate", spy)
    result = outcome(cue_run(Protocol(2, 4, 6, stochastic)))
    assert seen == {not stochastic}
    assert (result["setup"] != cue_run().setup) == stochastic
    assert group_results([result])[0].label == "hybrid_ppo" + ", stochastic" * stochastic


def test_the_later_of_equal_checkpoints_wins(monkeypatch):
    scores = iter([(9.0, False), (1.0, True), (1.0 - 1e-9, True), (0.5, True)])

    def scripted(*args, **kwargs):
        total_reward, success = next(scores)
        return EpisodeStats([Episode(total_reward, 1, success)])

    monkeypatch.setattr(validation, "evaluate", scripted)
    assert outcome(cue_run(Protocol(4, 1, 1), n_timesteps=120))["best_timesteps"] == 90


class Ruin(BaseCallback):
    """Spoils the weights, or the statistics, near the end."""

    def __init__(self, what):
        super().__init__()
        self.what = what

    def _on_step(self):
        if self.num_timesteps > 2000 and self.what == "weights":
            self.model.policy.action_net.weight.data.zero_()
        if self.num_timesteps > 2000 and self.what == "statistics":
            self.training_env.obs_rms.mean += 100
        return True


def test_the_best_checkpoint_is_scored_with_its_own_statistics():
    config = {
        "n_timesteps": 2040,
        "normalize": True,
        "learning_rate": "lin_0.01",
        "n_epochs": 4,
        "n_envs": 8,
        "n_steps": 8,
    }
    weights, statistics = (
        outcome(cue_run(Protocol(2, 40, 200), callback=[{f"{__name__}.Ruin": {"what": what}}], **config))
        for what in ("weights", "statistics")
    )
    for result in (weights, statistics):
        assert result["best_timesteps"] == 1016 and result["curve"]["success_rate"][-1] < 0.5
        assert result["test"]["n_episodes"] == 200 and result["test"]["success_rate"] > 0.8
    assert weights["curve"]["mean_return"][0] == statistics["curve"]["mean_return"][0]  # a seed repeats


@pytest.mark.parametrize(
    ("algo", "config"),
    [
        ("ppo_argmax", TINY_PPO | {"policy": "MlpPolicy", "env_wrapper": "sb3_hybrid.HybridActionWrapper"}),
        ("pdqn", {"n_timesteps": 30, "policy": "HybridPolicy", "learning_starts": 25, "buffer_size": 100}),
    ],
)
def test_other_algorithms_on_a_batched_task(tmp_path, monkeypatch, algo, config):
    monkeypatch.chdir(tmp_path)
    result = outcome(Run(algo, PLATFORM, 0, config, Protocol(1, 3, 60)))
    assert result["curve"]["timesteps"] == [config["n_timesteps"]]
    assert result["test"]["n_episodes"] == 60 and 0 < result["test"]["returns"]["mean"] < 1
    assert not list(tmp_path.iterdir())
