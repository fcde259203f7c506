"""Entities and budgets, from the declaration to a trained, saved and exported agent."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence
from hypothesis import given
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO

from sb3_hybrid import (
    HybridActionWrapper,
    HybridPolicy,
    HybridPPO,
    HybridSAC,
    HybridTD3,
    check_env,
    evaluate,
    explain,
    export_onnx,
    load_from_hub,
    pretrain,
    save_for_hub,
    trace,
)
from tests.crowds import FEATURES, RELATIONS, Cells, Crowd, crowds
from tests.fast.helpers import disturb
from tests.random_spaces import seeded

TINY = {"n_steps": 32, "batch_size": 16, "n_epochs": 1, "seed": 0}
EVERYTHING = partial(Crowd, *(name for name in FEATURES if name != "identity"))


class Wishes(gym.Env):
    """Each user wants as many watts as it shows, and the one that wants most is to be picked."""

    def __init__(self, users=4, **declared):
        self.observation_space = Dict(wish=Box(0, 10, (users,)))
        self.action_space = Dict(watts=Box(0, 10, (users,)), pick=Discrete(users))
        self.entities = {"user": {"observation": ["wish"], "action": ["watts"], "chosen_by": ["pick"]} | declared}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wish = np.float32(self.np_random.uniform(0, 10, self.observation_space["wish"].shape))
        return {"wish": self.wish}, {}

    def step(self, action):
        own, regret = -abs(action["watts"] - self.wish), self.wish.max() - self.wish[action["pick"]]
        return self.reset()[0], own.sum() - regret, True, False, {"own": own, "error": -own.mean(), "regret": regret}


def wishes_rule(env, obs):
    return {"watts": obs["wish"], "pick": obs["wish"].argmax()}


def errors(model, env):
    metrics = evaluate(model, env, 50, seed=1, metrics=["error", "regret"]).metrics
    return max(metrics["error"].mean, metrics["regret"].mean)


@pytest.fixture(scope="module")
def trained():
    return HybridPPO("HybridPolicy", partial(Wishes, reward="own"), preset="auto", seed=0).learn(15_000)


def test_a_model_learns_at_one_size_and_plays_at_another(trained, tmp_path):
    trained.save(tmp_path / "model")
    save_for_hub(trained, tmp_path / "hub", eval_env=Wishes(reward="own"), n_eval_episodes=2)
    larger = partial(Wishes, 15, reward="own")
    assert trained.update_path == "fast" and errors("random", larger()) > 3
    loaded = HybridPPO.load(tmp_path / "model", larger())
    for model in trained, loaded, load_from_hub(tmp_path / "hub"), load_from_hub(tmp_path / "hub", env=larger()):
        assert errors(model, larger()) < 0.7
    assert errors(loaded.learn(500), larger()) < 0.7


def test_reordering_the_rows_reorders_the_action(trained):
    wish, order = np.float32([1, 7, 3, 5]), [2, 0, 3, 1]
    first, second = (trained.predict({"wish": each}, deterministic=True)[0] for each in (wish, wish[order]))
    np.testing.assert_allclose(first["watts"][order], second["watts"], atol=1e-4)
    assert order[second["pick"]] == first["pick"]


def test_many_rows_explore_less_unless_each_has_its_own_reward():
    def noise(users, **declared):
        model = HybridPPO("HybridPolicy", Wishes(users, **declared), preset="auto", seed=0)
        return np.std([model.predict({"wish": np.full(users, 5, np.float32)})[0]["watts"] for _ in range(600 // users)])

    assert noise(60) < noise(2) / 2
    assert noise(60, reward="own") == pytest.approx(noise(2), rel=0.15)


def test_identities_fix_the_count():
    model = HybridPPO("HybridPolicy", Wishes(identity=True), **TINY)
    with pytest.raises(ValueError, match="has an identity"):
        evaluate(model, Wishes(5, identity=True), 1)


def test_sac_learns_with_entities():
    assert (
        errors(HybridSAC("HybridPolicy", Wishes, preset="auto", updates_per_step=0.125, seed=0).learn(2500), Wishes())
        < 2
    )


@pytest.mark.slow
def test_a_rule_teaches_entities():
    model = HybridPPO("HybridPolicy", Wishes, preset="auto", seed=0)
    pretrain(model, wishes_rule, 3000)
    assert errors(model, Wishes(6)) < 0.7


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO])
def test_stock_algorithms_train_within_every_constraint(algorithm):
    options = {} if algorithm is A2C else {"n_steps": 32, "batch_size": 32}
    model = algorithm(HybridPolicy, HybridActionWrapper(EVERYTHING()), seed=0, **options)
    before = model.policy.mlp_extractor.policy_net.heads[0].weight.clone()
    assert not th.equal(before, model.learn(64).policy.mlp_extractor.policy_net.heads[0].weight)


@pytest.mark.parametrize(
    ("algorithm", "features", "message"),
    [(HybridTD3, ["entities"], "cannot use this env's entities"), (HybridTD3, ["sets"], "cannot keep bits to a total")],
)
def test_an_algorithm_says_what_it_cannot_use(algorithm, features, message):
    with pytest.raises(ValueError, match=message):
        algorithm("HybridPolicy", Crowd(*features), buffer_size=10)


def play_at_random(env, steps):
    """The env is the judge."""
    for force_autograd in False, True:
        model = HybridPPO("HybridPolicy", env, force_autograd=force_autograd, **TINY)
        disturb(model.policy, 0.3)
        model.learn(32 if force_autograd else steps)
    for player, deterministic in (model, True), (model, False), ("random", False):
        assert evaluate(player, env, 2, seed=0, deterministic=deterministic).lengths.mean == 5


@seeded(12)
@given(crowds())
def test_no_action_is_illegal(env):
    play_at_random(env, 64)


@pytest.mark.slow
@seeded(100)
@given(crowds())
def test_no_action_is_illegal_in_100_000_steps(env):
    play_at_random(env, 1024)


@pytest.mark.parametrize(
    "make_env",
    [
        partial(Crowd, "sets", "exact", "masks"),
        *(pytest.param(each, marks=pytest.mark.slow) for each in (EVERYTHING, partial(Cells, *RELATIONS))),
        pytest.param(partial(Cells, "entities", "list", "different"), marks=pytest.mark.slow),
    ],
)
def test_the_tools_and_the_exports_keep_the_constraints(make_env, tmp_path):
    model = HybridPPO("HybridPolicy", make_env(), normalize=True, cost_limits={"own[0]": 1}, **TINY).learn(64)
    disturb(model.policy, 0.2)
    assert not any(finding.fatal for finding in check_env(make_env(), max_seconds=1))
    assert len(trace(model, make_env(), seed=0)) == 5
    env = HybridActionWrapper(make_env())
    assert next(iter(env.action_space.layout.totals)).path.partition("[")[0] in str(explain(model, env.reset()[0]))
    save_for_hub(model, tmp_path / "hub", eval_env=make_env(), n_eval_episodes=2)
    ours, shared = (evaluate(each, make_env(), 5, seed=0) for each in (model, load_from_hub(tmp_path / "hub")))
    assert ours.returns.mean == pytest.approx(shared.returns.mean, abs=1e-4)
    assert export_onnx(model, tmp_path / "policy.onnx").exists()  # which compares the file with predict


class Orders(gym.Env):
    observation_space, action_space = Sequence(Box(0, 1, (1,))), Discrete(5)

    def __init__(self, longest=5):
        self.longest, self.entities = longest, {"order": {"observation": [""], "count": 5, "chosen_by": [""]}}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fees = np.float32(self.np_random.random((self.np_random.integers(1, self.longest + 1), 1)))
        return tuple(self.fees), {}

    def step(self, action):
        regret = self.fees.max() - self.fees[action, 0]
        return self.reset()[0], -regret, True, False, {}


def test_it_learns_to_pick_from_a_list():
    model = HybridPPO("HybridPolicy", Orders, preset="auto", seed=0).learn(5000)
    assert evaluate(model, Orders(), 50, seed=1).returns.mean > -0.02
    assert model.predict((np.float32([0.1]), np.float32([0.9])), deterministic=True)[0] == 1
    with pytest.raises(ValueError, match="count"):
        evaluate(model, Orders(9), 50, seed=1)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"observation": ["wishes"]}, "no part 'wishes'. Did you mean 'wish'"),
        ({"action": ["wats"]}, "Did you mean 'watts'"),
        ({"count": 3}, "not a row for each of 3"),
        ({"chosen": ["pick"]}, "Did you mean 'chosen_by'"),
        ({"reward": "error"}, "a finite number there for each of the 4 rows"),
    ],
)
def test_a_wrong_declaration_names_the_part_and_the_fix(declared, message):
    with pytest.raises(ValueError, match=message):
        HybridPPO("HybridPolicy", Wishes(**declared), **TINY).learn(32)


def test_check_env_suggests_a_declaration(capsys):
    env = Wishes()
    declared, env.entities = env.entities, None
    check_env(env, max_seconds=0.5)
    assert repr({"item": declared["user"]}) in capsys.readouterr().out
    assert "each of the 4 rows" in check_env(Wishes(reward="error"), max_seconds=0.5)[0]


class Best(gym.Env):
    """The three highest of twelve are to be switched on."""

    observation_space, action_space, sums_to = Box(0, 1, (12,)), MultiBinary(12), {"": 3}
    entities = {"user": {"observation": [""], "action": [""]}}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values = np.float32(self.np_random.random(12))
        return self.values, {}

    def step(self, action):
        assert action.sum() == 3
        regret = np.sort(self.values)[-3:].sum() - self.values @ action
        return self.reset()[0], -regret, True, False, {}


def test_it_learns_the_best_set():
    model = HybridPPO("HybridPolicy", Best, preset="auto", seed=0).learn(8000)
    assert evaluate(model, Best(), 50, seed=1).returns.mean > -0.05


def test_an_impossible_total_names_the_path_and_the_values():
    env = Crowd("sets", "exact", "masks")
    env.action_masks = lambda: {"on": np.array([[True, False]] * 3 + [[True, True]])}
    with pytest.raises(ValueError, match=r"'on'.*2"):
        HybridActionWrapper(env).reset(seed=0)
