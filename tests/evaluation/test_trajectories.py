import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_hybrid import HybridPPO
from sb3_hybrid.evaluation import SuccessEvalCallback, load_episodes
from sb3_hybrid.evaluation.episodes.metrics import MetricRule
from sb3_hybrid.evaluation.episodes.players import ModelPlayer
from sb3_hybrid.evaluation.episodes.playing import play
from sb3_hybrid.evaluation.episodes.success import SuccessRule
from sb3_hybrid.evaluation.records.trajectories import TrajectoryCollector
from tests.evaluation.toys import LOSS, WIN, Agent, Scripted, tiny

BOX = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_the_latest_successes_are_kept_raw(tmp_path, wrap):
    script = [episode for n in range(1, 5) for episode in ([(n, {}), (10 * n, WIN)], [(-1, LOSS)])]
    env = wrap(make_vec_env(lambda: Scripted(script)))
    options = {"episodes_save_path": tmp_path, "max_saved_episodes": 3, "verbose": 0}
    tiny(normalize=True).learn(5, SuccessEvalCallback(env, n_eval_episodes=4, eval_freq=4, **options))
    episodes = load_episodes(tmp_path)
    assert [(each.timesteps, each.rewards.tolist()) for each in episodes] == [(4, [2, 20]), (5, [3, 30]), (5, [4, 40])]
    assert episodes[0].observations.tolist() == [[0, 10], [1, 10]]
    assert episodes[0].actions.shape == (2,)
    assert load_episodes(tmp_path / "episode_000004.npz")[0].rewards.tolist() == [4, 40]


class Sampled(Scripted):
    def __init__(self, action_space):
        super().__init__([12 * [(1, WIN)]])
        self.observation_space = spaces.Dict(position=BOX, action_mask=spaces.MultiBinary(3), seed=0)
        self.action_space = action_space
        self.observations, self.actions = [], []

    def observe(self):
        self.observations.append(self.observation_space.sample())
        return self.observations[-1]

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(3), spaces.Tuple([BOX, spaces.Box(0, 1, ())])], seed=0),
        spaces.Dict({"a/b": spaces.Dict(speed=BOX), "c": spaces.MultiDiscrete([2, 3])}, seed=0),
        spaces.OneOf(
            [BOX, spaces.Box(0, 1, (3, 2)), spaces.Dict(x=spaces.Discrete(2)), spaces.Box(0, 1, (0,))], seed=0
        ),
    ],
)
def test_nested_values_round_trip(tmp_path, space):
    env = DummyVecEnv([lambda: Sampled(space)] * 2)
    collector = TrajectoryCollector(2, limit=5)
    agent = Agent(lambda _: [space.sample(), space.sample()])
    play(ModelPlayer(agent, env, None, deterministic=True), 2, SuccessRule(), MetricRule(), on_step=collector)
    collector.save(tmp_path, 0)
    for episode, played in zip(load_episodes(tmp_path), env.envs, strict=True):
        assert data_equivalence(tuple(episode.actions), tuple(played.actions), exact=True)
        np.testing.assert_equal(episode.observations, played.observations[:12])


def test_native_actions_of_a_hybrid_model_replay(tmp_path):
    env_id = "sb3_hybrid/Platform-v0"
    options = {"success": 0, "seed": 3, "episodes_save_path": tmp_path, "verbose": 0}
    callback = SuccessEvalCallback(gym.make(env_id), n_eval_episodes=1, deterministic=False, **options)
    HybridPPO("HybridPolicy", env_id, n_steps=8, batch_size=8, n_epochs=1, seed=0).learn(8, callback)
    (episode,) = load_episodes(tmp_path)
    env = gym.make(env_id)
    np.testing.assert_array_equal(env.reset(seed=3)[0], episode.observations[0])
    assert all(action in env.action_space for action in episode.actions)
    assert [env.step(action)[1] for action in episode.actions] == pytest.approx(episode.rewards)


def test_loading_errors(tmp_path):
    assert load_episodes(tmp_path) == []
    with pytest.raises(FileNotFoundError, match="episodes_save_path"):
        load_episodes(tmp_path / "missing")
    np.savez(tmp_path / "episode_1.npz", version=2)
    with pytest.raises(ValueError, match=r"newer format.*Upgrade"):
        load_episodes(tmp_path)
