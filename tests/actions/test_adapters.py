import copy
import json
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import vector
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_hybrid import HybridActionSpace, HybridActionWrapper, HybridPPO, VecHybridActionWrapper, evaluate, pretrain
from tests.actions.helpers import SIMPLE, TINY, UNIT, random_flat, tiny_ppo
from tests.toy_envs import AnySpaceEnv, HandWrittenVecEnv, MaskedEnv

ASYNC = partial(gym.vector.AsyncVectorEnv, context="fork")


class Counting(AnySpaceEnv):
    """Shows its step. Episodes end and time out by turns."""

    def __init__(self, length=3):
        super().__init__(SIMPLE, Box(0, 9, (1,)), reward=lambda action: 1, length=length)

    def reset(self, **kwargs):
        return np.float32([0]), super().reset(**kwargs)[1]

    def step(self, action):
        return np.float32([self.steps + 1]), *super().step(action)[1:]


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, ASYNC, partial(ASYNC, shared_memory=False)])
def test_a_gymnasium_vector_env_steps_as_a_dummy_vec_env_does(kind, mode):
    makers = [Counting, partial(Counting, 2)]
    envs = VecHybridActionWrapper(kind(makers, autoreset_mode=mode)), VecHybridActionWrapper(DummyVecEnv(makers))
    np.testing.assert_equal(*(env.reset() for env in envs))
    for flat in random_flat(envs[0].action_space, 16).reshape(8, 2, -1):
        np.testing.assert_equal(*(env.step(flat) for env in envs))
    np.testing.assert_equal(*(env.get_attr("actions") for env in envs))
    envs[0].close()


def test_a_call_for_one_env_of_a_gymnasium_vector_env_does_not_change_the_others():
    env = VecHybridActionWrapper(gym.vector.SyncVectorEnv([Counting, partial(Counting, 2)]))
    with pytest.raises(NotImplementedError, match="Omit indices"):
        env.env_method("set_wrapper_attr", "length", 9, indices=0)
    assert env.get_attr("length", 1) == [2]
    env.env_method("set_wrapper_attr", "length", 9)
    assert env.get_attr("length") == [9, 9]


def play(env, n_steps):
    env.reset()
    steps = [env.step(np.zeros((env.num_envs, *env.action_space.shape), np.float32)) for _ in range(n_steps)]
    env.close()
    return steps


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_episode_statistics_are_those_of_whole_episodes(mode):
    envs = vector.RecordEpisodeStatistics(
        gym.vector.SyncVectorEnv([Counting, partial(Counting, 7)], autoreset_mode=mode)
    )
    steps = play(VecHybridActionWrapper(vector.DictInfoToList(vector.NormalizeReward(envs))), 14)
    for index, expected in enumerate([[3] * 4, [7] * 2]):
        episodes = [infos[index]["episode"] for *_, dones, infos in steps if dones[index]]
        assert [each["l"] for each in episodes] == [each["r"] for each in episodes] == expected


def test_observations_are_normalised_across_the_reset_of_one_env():
    envs = vector.NormalizeObservation(gym.vector.SyncVectorEnv([Counting, partial(Counting, 7)]))
    envs.update_running_mean, envs.obs_rms.mean[:] = False, 10
    steps = play(VecHybridActionWrapper(vector.RecordEpisodeStatistics(envs)), 4)
    assert [(step[0].ravel() + 10).tolist() for step in steps] == [[1, 1], [2, 2], [0, 3], [1, 4]]
    assert steps[2][3][0]["terminal_observation"] + 10 == 3 and "reset" not in vars(envs)


def test_a_gymnasium_vector_env_is_seeded_monitored_and_masked():
    runs = [tiny_ppo(gym.vector.SyncVectorEnv([MaskedEnv] * 2)).learn(32) for _ in range(2)]
    np.testing.assert_equal(*(model.get_env().get_attr("actions") for model in runs))
    assert {episode["l"] for episode in runs[0].ep_info_buffer} == {3}


def test_a_vector_env_that_spends_steps_on_resets_is_refused():
    with pytest.raises(ValueError, match="SAME_STEP"):
        tiny_ppo(gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point"))


@pytest.mark.parametrize("space", [SIMPLE, Dict(verb=Discrete(3), power=UNIT), MultiDiscrete([2, 3]), Box(0, 9, (2,))])
def test_a_vec_env_gets_the_form_that_it_takes(space):
    def takes_arrays(actions):
        assert not isinstance(actions, list) and gym.vector.utils.batch_space(space, 3).contains(actions)

    def takes_rows(actions):
        assert len(actions) == 3 and all(map(space.contains, actions))

    for check in takes_arrays, takes_rows:
        env = HandWrittenVecEnv(space, check)
        if space.shape is None:
            with pytest.raises(TypeError, match="batched_actions = False"):
                VecHybridActionWrapper(env)
            env.batched_actions = check is takes_arrays
        PPO("HybridPolicy", VecHybridActionWrapper(env), **TINY).learn(48)
        assert len(env.received) == 16


def test_the_form_can_be_declared():
    env = HandWrittenVecEnv(SIMPLE)
    tiny_ppo(VecHybridActionWrapper(env, batched_actions=True)).learn(48)
    assert [part.shape for part in env.received[0]] == [(3,), (3, 1)]


@pytest.mark.parametrize("base_class", ["stable_baselines3", "gymnasium"])
def test_a_pettingzoo_game_through_supersuit(base_class):
    pettingzoo, supersuit = pytest.importorskip("pettingzoo"), pytest.importorskip("supersuit")

    class Duel(pettingzoo.ParallelEnv):
        metadata, render_mode, possible_agents = {"name": "duel"}, None, ["left", "right"]
        active_when = {"1": {"0": [2]}}  # noqa: RUF012

        def action_space(self, agent):
            return SIMPLE

        def observation_space(self, agent):
            return Dict(observation=UNIT, action_mask=MultiBinary(3))

        def each(self, value):
            return {agent: copy.copy(value) for agent in self.possible_agents}

        def look(self):
            return self.each({"observation": np.zeros(1, np.float32), "action_mask": np.arange(3) != self.turn})

        def reset(self, seed=None, options=None):
            self.agents, self.turn = list(self.possible_agents), 0
            return self.look(), self.each({})

        def step(self, actions):
            assert all(SIMPLE.contains(action) and action[0] != self.turn for action in actions.values())
            self.turn += 1
            return self.look(), self.each(1.0), self.each(False), self.each(self.turn == 4), self.each({})

    model = tiny_ppo(supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(Duel()), 2, 0, base_class))
    model.learn(64)
    assert model.action_space == HybridActionSpace(SIMPLE, Duel.active_when)
    assert [episode["r"] for episode in model.ep_info_buffer] == [4] * 16
    infos = [model.env.step(np.float32([np.arange(4) == (turn + 1) % 3] * 4))[3] for turn in range(4)]
    assert [step[0]["TimeLimit.truncated"] for step in infos] == [False, False, False, True]
    if base_class == "stable_baselines3":  # as in SuperSuit's own tutorials
        envs = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(Duel()), 1, 0, base_class)
        model = HybridPPO("HybridPolicy", VecMonitor(envs), **TINY | {"seed": None}).learn(32)
        assert [episode["r"] for episode in model.ep_info_buffer] == [4] * 8


def duels(num_cpus=0, loser_dies=False):
    """Two games of five steps. Each agent's last step is a success, costs 1, and allows no action."""
    pettingzoo, supersuit = pytest.importorskip("pettingzoo"), pytest.importorskip("supersuit")

    class Duel(pettingzoo.ParallelEnv):
        metadata, render_mode, possible_agents = {"name": "duel"}, None, ["left", "right"]
        action_space, observation_space = (lambda self, agent: SIMPLE), (lambda self, agent: UNIT)

        def look(self, ended):
            legal = np.arange(3) == self.turn % 3
            infos = {k: {"is_success": v, "cost": float(v), "action_mask": legal & (not v)} for k, v in ended.items()}
            return {agent: np.zeros(1, np.float32) for agent in ended}, infos

        def reset(self, seed=None, options=None):
            self.agents, self.turn = list(self.possible_agents), 0
            return self.look(dict.fromkeys(self.agents, False))

        def step(self, actions):
            assert all(action[0] == self.turn % 3 for action in actions.values())
            self.turn += 1
            ended = {agent: self.turn == (2 if loser_dies and agent == "left" else 5) for agent in self.agents}
            self.agents = [agent for agent in ended if not ended[agent]]
            observations, infos = self.look(ended)
            return observations, dict.fromkeys(ended, 1.0), ended, dict.fromkeys(ended, False), infos

    game = supersuit.black_death_v3(Duel()) if loser_dies else Duel()
    envs = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(game), 2, num_cpus, "stable_baselines3")
    envs.venv.graceful_shutdown_timeout = 0
    return VecHybridActionWrapper(envs, masks="info")


@pytest.mark.parametrize("loser_dies", [False, True])
def test_supersuit_keeps_the_last_steps_info_and_each_mask(loser_dies):
    stats = evaluate("random", duels(loser_dies=loser_dies), 8, metrics=["cost"])
    assert (stats.success_rate, stats.metrics["cost"].mean, stats.returns.mean) == (1, 1, 3.5 if loser_dies else 5)


def test_supersuit_in_other_processes_keeps_masks_and_says_what_is_lost():
    envs = duels(num_cpus=2)
    with pytest.warns(UserWarning, match=r"\['cost', 'is_success'\] will be missing"):
        stats = evaluate("random", envs, 8)
    envs.close()
    assert (stats.success_rate, stats.returns.mean) == (None, 5)


def test_a_godot_game():
    godot = pytest.importorskip("godot_rl.core.godot_env")
    sent = []

    class Game(godot.GodotEnv):
        """The real client, with the game's side of the conversation played here."""

        def _start_server(self):
            pass

        def _handshake(self):
            pass

        def _close(self):
            pass

        def _send_as_json(self, message):
            sent.append(json.loads(json.dumps(message)))

        def _get_json_dict(self):
            actions = {"aim": {"action_type": "continuous", "size": 2}, "gun": {"action_type": "discrete", "size": 5}}
            spaces = {"action_space": actions, "observation_space": {"obs": {"space": "box", "size": [1]}}}
            step = {"obs": [{"obs": [0.5]}] * 3, "reward": [1.0] * 3, "done": [len(sent) % 4 == 0] * 3}
            return {"type": sent[-1]["type"], "n_agents": 3} | spaces | step

    tiny_ppo(Game()).learn(48)
    actions = [action for message in sent if message["type"] == "action" for action in message["action"]]
    assert {action["gun"] for action in actions} == set(range(5))
    assert np.shape([action["aim"] for action in actions]) == (48, 2)

    def rule(game, observation):
        assert isinstance(game, Game) and observation == {"obs": [0.5]}
        return np.zeros(2, np.float32), 3

    assert pretrain(tiny_ppo(Game()), rule, 48).predict({"obs": np.float32([0.5])}, deterministic=True)[0][1] == 3


@pytest.mark.filterwarnings("ignore")
def test_an_old_gym_env():
    old, _ = pytest.importorskip("gym"), pytest.importorskip("shimmy")

    class Old(old.Env):
        action_space = old.spaces.Tuple((old.spaces.Discrete(2), old.spaces.Box(0, 5, (2,))))
        observation_space = old.spaces.Tuple((old.spaces.Box(-1, 1, (2,)), old.spaces.Discrete(3)))
        active_when = "by_position"

        def seed(self, seed=None):
            return [seed]

        def reset(self):
            return self.observation_space.sample()

        def step(self, action):
            assert self.action_space.contains(action)
            return self.reset(), 1.0, True, {}

    for model in tiny_ppo(Old()), PPO("HybridPolicy", HybridActionWrapper(Old()), **TINY):
        assert len(model.learn(16).ep_info_buffer) == 16
        assert model.action_space.layout.description["active_when"] == {"1[0]": {"0": [0]}, "1[1]": {"0": [1]}}


def test_an_old_gym_env_without_shimmy_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "shimmy", None)
    with pytest.raises(ImportError, match="pip install shimmy"):
        HybridActionWrapper(type("Env", (), {"__module__": "gym.core"})())
