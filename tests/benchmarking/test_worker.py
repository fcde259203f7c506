"""The protocol of one run."""

import pytest
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hybrid import Episode
from sb3_hybrid.benchmarking import worker
from sb3_hybrid.benchmarking.plan import Protocol, Run
from sb3_hybrid.benchmarking.summary import group_results
from sb3_hybrid.evaluation.episodes import playing
from tests.zoo.helpers import ENVS, PLATFORM, TINY_PPO
from tests.zoo.user_envs import Cue


def cue_run(protocol=None, algo="hybrid_ppo", **config):
    return Run(algo, "Cue-v0", 1, TINY_PPO | config, protocol or Protocol(2, 4, 6))


def outcome(run):
    (result,) = worker.execute([run])
    assert "error" not in result, result["traceback"]
    return result


def test_envs_get_the_seeds_of_their_phase(monkeypatch):
    monkeypatch.setattr(Cue, "seeds", [])
    seeds = outcome(cue_run())["env_seeds"]
    phases = ["training", "validation", "validation", "validation", "test"]
    assert [seed for seed in Cue.seeds if seed in seeds.values()] == [seeds[phase] for phase in phases]
    assert len(set(Cue.seeds[-8:])) == 8 and not set(Cue.seeds[-8:]) & set(Cue.seeds[:-8])


def test_every_setup_plays_the_same_test_episodes(monkeypatch):
    played = []
    for run in (cue_run(), cue_run(n_envs=3), Run("random", "Cue-v0", 1, {}, Protocol(0, 0, 6), rule="")):
        monkeypatch.setattr(Cue, "seeds", [])
        first = outcome(run)["env_seeds"]["test"]
        played.append(set(Cue.seeds[Cue.seeds.index(first) :]))
    assert len(set.intersection(*played)) >= 6


def spy_on_play(monkeypatch, note):
    seen, play = [], playing.play

    def spy(player, *args, **kwargs):
        seen.append(note(player))
        return play(player, *args, **kwargs)

    monkeypatch.setattr(playing, "play", spy)
    return seen


@pytest.mark.parametrize(("budget", "expected"), [(128, [(64, 0), (128, 1), (128, 2)]), (151, [(74, 1), (150, 2)])])
def test_no_checkpoint_has_seen_more_than_the_budget(monkeypatch, budget, expected):
    seen = spy_on_play(monkeypatch, lambda player: (player._model.num_timesteps, player._model._n_updates))
    assert outcome(cue_run(n_timesteps=budget))["curve"]["timesteps"] == [expected[0][0], expected[-1][0]]
    assert seen[:-1] == expected


@pytest.mark.parametrize(("n_evaluations", "validated"), [(0, []), (2, [(74, 1), (150, 2)])])
def test_the_final_weights_are_those_that_learn_ends_with(monkeypatch, n_evaluations, validated):
    seen = spy_on_play(monkeypatch, lambda player: (player._model.num_timesteps, player._model._n_updates))
    result = outcome(cue_run(Protocol(n_evaluations, 4, 6, final=True), n_timesteps=151))
    assert (seen, result["best_timesteps"]) == ([*validated, (192, 3)], 192)


def test_a_misspelt_metric_fails_before_training(monkeypatch):
    seen = spy_on_play(monkeypatch, lambda player: player._model.num_timesteps)
    run = Run("hybrid_ppo", "Cue-v0", 1, TINY_PPO, Protocol(0, 4, 6, final=True), metrics={"enrgy": "sum"})
    assert "'enrgy'" in worker.execute([run])[0]["error"] and seen == [0]


def test_runs_that_share_a_model_each_measure_their_own_metrics():
    protocol = Protocol(1, 1, 1, train_at={"watts": 1})
    job = [
        Run("hybrid_ppo", f"{ENVS}:Meter", 0, TINY_PPO | {"env_kwargs": {"watts": watts}}, protocol, metrics=metrics)
        for watts, metrics in [(1, {}), (5, {"energy": "sum"})]
    ]
    assert worker.execute(job)[1]["test"]["metrics"]["energy"]["mean"] == 15


@pytest.mark.parametrize("stochastic", [False, True])
def test_validation_and_test_sample_actions_only_if_asked(monkeypatch, stochastic):
    seen = spy_on_play(monkeypatch, lambda player: player._deterministic)
    result = outcome(cue_run(Protocol(2, 4, 6, stochastic)))
    assert set(seen) == {not stochastic}
    assert (result["setup"] != cue_run().setup) == stochastic
    assert group_results([result])[0].label == "hybrid_ppo" + ", stochastic" * stochastic


def test_the_later_of_equal_checkpoints_wins(monkeypatch):
    scores = iter([(9.0, False), (1.0, True), (1.0 - 1e-9, True), (0.5, True), (0, True)])

    def scripted(*args, **kwargs):
        total_reward, success = next(scores)
        return [Episode(total_reward, 1, success)]

    monkeypatch.setattr(playing, "play", scripted)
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
