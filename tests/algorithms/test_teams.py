import json

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple, flatten
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

from sb3_hybrid import (
    HybridActionWrapper,
    HybridPPO,
    HybridSAC,
    check_env,
    evaluate,
    export_onnx,
    load_from_hub,
    pretrain,
    save_for_hub,
    trace,
)
from tests.fast.helpers import disturb

TINY = {"n_steps": 32, "batch_size": 16, "n_epochs": 1, "seed": 0}
SCOUT = Dict(go=Discrete(2, start=1), metres=Box(0, 10, (1,)))


class Patrol(ParallelEnv):
    """
    A scout should go as far as it sees, if that is over 5. The base should take its best legal option.

    One scout leaves after two steps, and another joins after one. A time limit stops the others after four.
    """

    metadata, render_mode = {"name": "patrol"}, None
    possible_agents = ["scout_0", "scout_1", "scout_2", "base"]  # noqa: RUF012
    active_when = {"metres": {"go": [2]}}  # noqa: RUF012
    state_space = Box(0, 4, (1,))

    def __init__(self, masks="observation"):
        self.masks, self.rng = masks, np.random.default_rng()

    def observation_space(self, agent):
        if agent != "base":
            return Box(0, 10, (1,))
        own = Dict(worth=Box(0, 1, (3,)), phase=Discrete(5))
        return Dict(observation=own, action_mask=MultiBinary(3)) if self.masks == "observation" else own

    def action_space(self, agent):
        return Discrete(3) if agent == "base" else SCOUT

    def state(self):
        return np.float32([self.time])

    def look(self, agents):
        self.far = {agent: np.float32(self.rng.uniform(0, 10, 1)) for agent in agents if agent != "base"}
        self.worth, self.legal = np.float32(self.rng.random(3)), self.rng.permutation(np.int8([0, 1, 1]))
        base, infos = {"worth": self.worth, "phase": self.time}, {agent: {} for agent in agents}
        if self.masks == "observation":
            base = {"observation": base, "action_mask": self.legal}
        else:
            infos["base"]["action_mask"] = self.legal
        return self.far | {"base": base}, infos

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time = ["scout_0", "scout_1", "base"], 0
        return self.look(self.agents)

    def error(self, agent, action):
        if agent == "base":
            assert self.legal[action]
            return float((self.worth * self.legal).max() - self.worth[action])
        assert SCOUT.contains(action)
        far = self.far[agent][0]
        return float(abs(far * (far > 5) - action["metres"][0] * (action["go"] == 2)) / 10)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        errors = {agent: self.error(agent, action) for agent, action in actions.items()}
        self.time += 1
        agents = self.agents + ["scout_2"] * (self.time == 1)
        ended = {agent: agent == "scout_0" and self.time == 2 for agent in agents}
        self.agents = [agent for agent in agents if not ended[agent] and self.time < 4]
        observations, infos = self.look(agents)
        for agent, error in errors.items():
            infos[agent] |= {"error": error, "is_success": error < 0.01, "close": error < 0.01}
        rewards = {agent: -errors.get(agent, 0.0) for agent in agents}
        return observations, rewards, ended, dict.fromkeys(agents, self.time == 4), infos


def rule(game, observations, lazy=None):
    actions = {
        agent: {"go": 1 + int(seen[0] > 5), "metres": seen} if agent != lazy else {"go": 2, "metres": 10 - seen}
        for agent, seen in observations.items()
        if agent != "base"
    }
    return actions | {"base": int((game.worth * game.legal).argmax())}


def play(predict, game):
    (observations, infos), total = game.reset(seed=3), 0
    while game.agents:
        masks = {"base": infos["base"]["action_mask"]} if game.masks == "info" else None
        actions, _ = predict(
            {agent: observations[agent] for agent in game.agents}, deterministic=True, action_masks=masks
        )
        observations, rewards, _, _, infos = game.step(actions)
        total += sum(rewards.values())
    return total


@pytest.mark.parametrize("share_weights", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_each_agent_learns_its_part(share_weights):
    model = HybridPPO("HybridPolicy", Patrol, preset="auto", share_weights=share_weights, seed=0).learn(6_000)
    stats = evaluate(model, Patrol(), 50, seed=1, metrics=["error"])
    assert model.update_path == "fast" and evaluate("random", Patrol(), 50, seed=1).returns.mean < -3
    assert stats.lengths.mean == 4 and stats.returns.mean > -0.9
    assert stats.returns.mean == pytest.approx(-stats.metrics["error"].mean, abs=1e-5)  # Monitor rounds returns
    actions, _ = model.predict(dict.fromkeys(["scout_0", "scout_1"], np.float32([8])), deterministic=True)
    assert (actions["scout_0"]["metres"] == actions["scout_1"]["metres"]) == share_weights


@pytest.mark.parametrize("success", [None, "close"])
def test_a_game_is_won_if_every_agent_wins_even_one_that_left(success):
    assert evaluate(rule, Patrol(), 5, seed=0, success=success).success_rate == 1
    lazy = evaluate(lambda game, seen: rule(game, seen, "scout_0"), Patrol(), 5, seed=0, success=success)
    assert lazy.success_rate == 0


@pytest.mark.parametrize("masks", ["observation", "info"])
def test_saved_and_shared_models_play_the_game_as_it_comes(masks, tmp_path):
    model = HybridPPO("HybridPolicy", Patrol(masks), normalize=True, **TINY).learn(64)
    disturb(model.policy, 0.2)
    model.save(tmp_path / "model")
    save_for_hub(model, tmp_path / "hub", eval_env=Patrol(masks), n_eval_episodes=2)
    expected = play(model.predict, Patrol(masks))
    for loaded in HybridPPO.load(tmp_path / "model"), load_from_hub(tmp_path / "hub"):
        assert play(loaded.predict, Patrol(masks)) == pytest.approx(expected, abs=1e-5)
    snippet = (tmp_path / "hub" / "README.md").read_text().split("```python")[1].split("```")[0]
    source = snippet.split("load_from_hub(")[1].split(")")[0]
    exec(snippet.replace(source, json.dumps(str(tmp_path / "hub"))), scope := {"make_game": lambda: Patrol(masks)})
    assert scope["total_reward"] < 0
    if masks == "info":
        with pytest.raises(ValueError, match="predict needs them too"):
            model.predict(Patrol(masks).reset()[0])


def test_an_agent_acts_on_its_own_observation_and_the_critic_sees_all():
    model = HybridPPO("HybridPolicy", env := HybridActionWrapper(Patrol()), **TINY)
    disturb(model.policy, 0.2)
    observations = Patrol().reset(seed=0)[0]
    together, alone = (
        model.predict(each, deterministic=True)[0] for each in (observations, {"scout_1": observations["scout_1"]})
    )
    assert list(alone) == ["scout_1"] and alone["scout_1"]["metres"] == pytest.approx(together["scout_1"]["metres"])
    first, later = env.reset(seed=0)[0], env.reset(seed=0)[0]
    later["observation"][-1] = 3  # the state
    values = [model.policy.predict_values(model.policy.obs_to_tensor(each)[0]) for each in (first, later)]
    assert values[0] != values[1]
    np.testing.assert_array_equal(*(model.predict(each, deterministic=True)[0] for each in (first, later)))


@pytest.mark.parametrize(
    ("share_weights", "names"),
    [(True, ["base", "scout"]), pytest.param(False, sorted(Patrol.possible_agents), marks=pytest.mark.slow)],
)
def test_each_group_gets_an_onnx_file_that_acts_as_the_model(share_weights, names, tmp_path):
    model = HybridPPO("HybridPolicy", game := Patrol(), normalize=True, share_weights=share_weights, **TINY).learn(64)
    disturb(model.policy, 0.3)
    folder = export_onnx(model, tmp_path / "team.onnx")
    assert sorted(file.stem for file in folder.iterdir()) == names
    base, scout = (onnxruntime.InferenceSession(folder / f"{name}.onnx") for name in (names[0], names[-1]))
    for seed in range(20):
        seen = game.reset(seed=seed)[0]
        actions, _ = model.predict({"base": seen["base"], "scout_2": seen["scout_0"]}, deterministic=True)
        flat = np.float32(flatten(game.observation_space("base")["observation"], seen["base"]["observation"]))
        assert base.run(None, {"observation": flat[None], "action_mask": game.legal[None] == 1})[0] == actions["base"]
        inputs = {"observation": seen["scout_0"][None], "action_mask": np.ones((1, 2), bool)}
        go, metres = scout.run(None, inputs)
        assert (go, metres[0]) == (actions["scout_2"]["go"], pytest.approx(actions["scout_2"]["metres"], abs=1e-4))


def test_the_tools_take_a_game():
    assert check_env(Patrol(), max_seconds=1) == check_env(Patrol, max_seconds=1) == []
    steps = trace(rule, Patrol(), seed=0)
    assert len(steps) == 4 and "action.scout_1.metres" in steps
    model = HybridPPO("HybridPolicy", Patrol, preset="auto", seed=0)
    pretrain(model, rule, 3000)
    assert evaluate(model, Patrol(), 20, seed=0).returns.mean > -1


@pytest.mark.parametrize("key", ["scout", "scout_1"])
def test_declarations_are_for_all_agents_a_group_or_one(key):
    env = HybridActionWrapper(Patrol(), active_when={key: {"metres": {"go": [1]}}}, bounds={"metres": (1, 2)})
    rules = env.action_space.layout.description["active_when"]
    assert rules["scout_1.metres"] == {"scout_1.go": [1]} and ("scout_0.metres" in rules) == (key == "scout")
    assert env.action_space.native_space["scout_2"]["metres"] == Box(1, 2, (1,))


def test_by_position_is_for_the_agents_that_it_fits():
    game = Patrol()
    game.action_space = lambda agent: Discrete(3) if agent == "base" else Tuple((Discrete(2), Box(0, 1), Box(0, 1)))
    game.active_when = "by_position"
    assert HybridActionWrapper(game).action_space.layout.description["active_when"]["scout_0.2"] == {"scout_0.0": [1]}


@pytest.mark.slow
def test_workers_step_games():
    model = HybridPPO("HybridPolicy", Patrol, n_envs=4, n_workers=2, **TINY).learn(128)
    assert {episode["l"] for episode in model.ep_info_buffer} == {4}
    assert evaluate(rule, Patrol, 4, seed=0, n_workers=2).success_rate == 1
    model.env.close()


def test_what_cannot_be_learned_is_refused_with_the_way_out():
    with pytest.raises(TypeError, match="aec_to_parallel"):
        HybridPPO("HybridPolicy", parallel_to_aec(Patrol()))
    with pytest.raises(ValueError, match="cannot learn a PettingZoo game"):
        HybridSAC("HybridPolicy", Patrol(), buffer_size=10)
    with pytest.raises(ValueError, match="'scout_9' is not among"):
        HybridPPO("HybridPolicy", Patrol()).predict({"scout_9": np.zeros(1)})
