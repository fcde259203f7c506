"""Envs that were not written for this package. Each message's advice is followed, and has to work."""

import random
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pettingzoo.utils
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TimeLimit
from pettingzoo.classic import rps_v2, tictactoe_v3

from sb3_hybrid import HybridActionWrapper, HybridPPO, check_env, evaluate, explain, trace
from sb3_hybrid.evaluation.episodes import playing
from sb3_hybrid.fast import devices
from tests.actions.helpers import TINY, UNIT, tiny_ppo

MANUAL = Path(__file__).parents[2] / "docs"


class Plain(gym.Env):
    observation_space, action_space, reward, info, length = UNIT, Discrete(2), None, {}, 3

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), self.info

    def step(self, action):
        self.steps += 1
        return np.float32([0]), self.reward or float(np.sum(action)), self.steps == self.length, False, self.info


def variant(**attributes):
    return type("Variant", (Plain,), attributes)


@pytest.mark.parametrize(("change", "word"), [({"info": None}, "dict as"), ({"reward": {0: 1.0}}, "ParallelEnv")])
def test_a_malformed_step_is_explained(change, word):
    with pytest.raises(TypeError, match=f"Variant .*{word}"):
        tiny_ppo(variant(**change)).learn(16)


def test_a_plain_class_is_told_what_to_add_and_the_manuals_adapter_works():
    class Simulator:
        def reset(self):
            self.time = 0
            return [0, 0, 0]

        def step(self, mode, power):
            self.time += 1
            return np.random.random(3), mode * power, self.time == 5

    for given in Simulator, Simulator():
        with pytest.raises(TypeError, match=r"class Simulator\(gymnasium.Env\).*action_space"):
            tiny_ppo(given)
        assert "action_space" in check_env(given)[0]
    names, page = {"Simulator": Simulator}, (MANUAL / "other-envs.md").read_text(encoding="utf-8")
    exec(re.search(r"```py\n(import gymnasium[^`]*class Adapter[^`]*)```", page)[1], names)
    assert len(tiny_ppo(names["Adapter"]).learn(16).ep_info_buffer) == 3


def test_a_mask_for_a_box_becomes_bounds():
    mask = np.float32([1, 0])
    masked = variant(action_space=Box(0, 1, (2,)), info={"action_mask": mask})
    (finding,) = (each for each in check_env(masked, max_seconds=1) if "action_mask" in each)
    answer = eval(re.search(r"return (\{.*\})", finding)[1], {"low": 0, "high": 1, "mask": mask})
    masked.action_bounds = lambda self: answer
    assert trace("random", masked)["action[1]"].tolist() == [0] * 3
    assert not any("action_mask" in each for each in check_env(masked, max_seconds=1))


def test_what_outlives_a_reset_is_a_finding():
    class Leaky(Plain):
        latest = 0

        def step(self, action):
            observation, _, *rest = super().step(action)
            reward, self.latest = self.latest, action
            return observation, float(reward), *rest

    assert [each.split(",")[0] for each in check_env(Leaky)] == ["The same seed and actions give another episode"]


@pytest.mark.filterwarnings("error")
def test_an_endless_episode_is_pointed_out(monkeypatch):
    monkeypatch.setattr(playing, "ENDLESS_STEPS", 50)
    with pytest.raises(UserWarning, match=r"in 50 steps.*TimeLimit\(env"):
        evaluate("random", variant(length=-1)(), 1)
    assert evaluate("random", TimeLimit(variant(length=-1)(), 40), 3).lengths.mean == 40


def test_a_model_with_no_env_says_how_to_give_it_one(tmp_path):
    tiny_ppo(Plain).save(tmp_path / "model")
    with pytest.raises(ValueError, match="set_env"):
        (model := HybridPPO.load(tmp_path / "model")).learn(16)
    model.set_env(Plain)
    assert model.learn(16).num_timesteps == 16


def test_a_model_with_entities_is_told_to_declare_them_at_the_new_size():
    def cell(n, declared):
        def look(env, **_):
            env.steps = 2
            return np.zeros(n, np.float32), {}

        spaces = {"observation_space": Box(0, 1, (n,)), "action_space": Box(0, 1, (n,))}
        env = variant(**spaces, reset=look, step=lambda env, _: (look(env)[0], 0.0, True, False, {}))()
        entities = {"user": {"observation": [f"[0:{n}]"], "action": [""], "count": n}}
        return HybridActionWrapper(env, entities=entities) if declared else env

    model = HybridPPO("HybridPolicy", cell(3, True), force_autograd=True)
    with pytest.raises(ValueError, match="does not declare its entities"):
        evaluate(model, cell(5, False), 1)
    assert evaluate(model, cell(5, True), 1).n_episodes == 1


def test_moving_bounds_are_refused_on_mps(monkeypatch):
    monkeypatch.setattr(devices, "get_device", devices.th.device)
    with pytest.raises(ValueError, match=r"action_bounds\(\) .* mps"):
        HybridPPO("HybridPolicy", variant(action_space=UNIT, action_bounds=lambda self: {}), device="mps")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [{}, {"seed": 0}])
def test_an_old_gym_env_needs_no_seed_method_and_keeps_its_name(seed):
    old = pytest.importorskip("gym")

    def step(env, action):
        return np.random.random(1), env.price * action, False, {}

    members = {"action_space": old.spaces.Discrete(2), "observation_space": old.spaces.Box(0, 1, (1,)), "price": 1.0}
    uplink = type("Uplink", (old.Env,), members | seed | {"reset": lambda env: np.zeros(1), "step": step})
    (finding,) = check_env(uplink, max_seconds=1)
    assert "TimeLimit(HybridActionWrapper(env)" in finding
    model = HybridPPO("HybridPolicy", lambda: TimeLimit(HybridActionWrapper(uplink()), 4), preset="auto").learn(64)
    model.get_env().set_attr("price", np.inf)
    with pytest.raises(ValueError, match="Uplink"):
        model.learn(64)


@pytest.mark.parametrize("game", [tictactoe_v3, rps_v2])
def test_a_game_of_turns_trains_after_the_conversion_that_is_named(game):
    with pytest.raises(TypeError) as refusal:
        tiny_ppo(game.env())
    convert = getattr(pettingzoo.utils, re.search(r"utils\.(\w+)\(env\)", str(refusal.value))[1])
    model = HybridPPO("HybridPolicy", convert(game.env()), force_autograd=True, **TINY).learn(32)
    if game is tictactoe_v3:
        assert evaluate(model, convert(game.env()), 4, seed=0).returns.mean == 0  # an illegal move would cost 1
        assert list(model.predict(convert(game.env()).reset()[0])[0]) == ["player_1"]


class Relay(pettingzoo.ParallelEnv):
    """Agents have the names of action keys. One joins on the third step."""

    metadata, possible_agents, level, last = {}, ["power", "mode"], 1, None
    active_when = {"power": {"mode": [1]}}  # noqa: RUF012

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Dict(mode=Discrete(2), power=UNIT)

    def set_level(self, level):
        self.level = level

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["power"]
        return {"power": np.float32([self.level])}, {"power": {}}

    def step(self, actions):
        self.steps += 1
        here = self.possible_agents[: 1 + (self.steps >= 2)]
        self.agents = [] if self.steps == 4 else here
        return tuple(dict.fromkeys(here, each) for each in (np.float32([self.level]), 0.0, self.steps == 4, False, {}))


def test_rewards_that_cancel_are_not_called_constant():
    assert not check_env(pettingzoo.utils.turn_based_aec_to_parallel(tictactoe_v3.env()), max_seconds=1)
    assert any("never changes" in finding for finding in check_env(Relay(), max_seconds=1))


def test_evaluating_a_game_leaves_the_scripts_random_numbers_alone():
    class Dealt(Relay):
        def reset(self, seed=None, options=None):
            self.level = random.random()
            return super().reset()

    before = random.getstate()
    evaluate("random", Dealt(), 2, seed=0)
    assert random.getstate() == before


def test_a_game_is_reached_explained_and_traced_like_any_env():
    model = HybridPPO("HybridPolicy", game := Relay(), force_autograd=True)
    rules = model.action_space.layout.description["active_when"]
    assert rules["power.power"] == {"power.mode": [1]} and rules["mode.power"] == {"mode.mode": [1]}
    model.get_env().env_method("set_level", 3)
    assert game.level == 3
    model.get_env().set_attr("level", 7)

    observations = game.reset()[0]
    explanation = explain(model, observations)
    np.testing.assert_equal(explanation.action, model.predict(observations, deterministic=True)[0])
    assert list(explanation.probabilities) == ["power.mode"] and "mode.mode" not in repr(explanation)

    for agent in model, "random", lambda game, seen: {name: {"mode": 1, "power": [1.0]} for name in seen}:
        table = trace(agent, game, seed=0)
        assert table[["observation.mode", "action.mode.mode"]].notna().sum(axis=1).tolist() == [0, 0, 2, 2]
        assert table["observation.power"].tolist() == [7] * 4


def test_a_python_number_in_an_observation_stays_on_the_engine(monkeypatch):
    model = HybridPPO("HybridPolicy", variant(observation_space=Dict(clock=Discrete(5), level=UNIT)), seed=0)
    expected = model.policy.predict({"clock": np.int64(3), "level": np.float32([1])}, deterministic=True)[0]
    monkeypatch.setattr("stable_baselines3.common.policies.obs_as_tensor", None)  # the way into torch
    assert model.predict({"clock": 3, "level": np.float32([1])}, deterministic=True)[0] == expected.argmax()
