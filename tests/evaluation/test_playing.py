import random
import weakref
from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_hybrid.evaluation import evaluate
from tests.evaluation.toys import LOSS, WIN, Agent, Guess, Scripted, tiny


def one_in_five(win, loss):
    return Scripted([[(1, info) for info in infos] for infos in [win] + 4 * [loss]])


@pytest.mark.parametrize(
    ("win", "loss", "options"),
    [
        pytest.param([LOSS, WIN], [LOSS, LOSS], {}, id="every step"),
        pytest.param([{}, WIN], [{}, LOSS], {}, id="last step"),
        pytest.param([{}, WIN], [{}, {}], {}, id="only on wins, which SB3 reports as 100%"),
        pytest.param([{"success": True}], [{"success": False}], {}, id="success"),
        pytest.param([{**WIN, "success": False}], [{**LOSS, "success": True}], {}, id="is_success comes first"),
        pytest.param([{"is_success": 1.0}], [{"is_success": np.float32(0)}], {}, id="float"),
        pytest.param([{"is_success": 1.0}], [{"is_success": 0.4}], {}, id="partial credit"),
        pytest.param([{"is_success": np.True_}], [{"is_success": np.array([False])}], {}, id="NumPy"),
        pytest.param([WIN, LOSS], [LOSS, LOSS], {"success_at_any_step": True}, id="for a moment"),
        pytest.param([WIN, {}], [{}, {}], {"success_at_any_step": True}, id="for a moment, only on wins"),
        pytest.param([LOSS, WIN], [WIN, LOSS], {}, id="a moment does not count by default"),
        pytest.param([{"goal": 1}], [WIN], {"success": "goal"}, id="another key"),
        pytest.param([{"end": {"won": 1}}], [WIN], {"success": "end.won"}, id="a nested key"),
        pytest.param([{}, {}], [{}], {"success": 2}, id="a return"),
        pytest.param([{"d": 0}], [{"d": 3}], {"success": lambda episode: episode.info["d"] < 1}, id="a function"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_ways_of_reporting_success(win, loss, options):
    assert evaluate(Agent(), one_in_five(win, loss), 20, **options).success_rate == 0.2


@pytest.mark.filterwarnings("error")
def test_an_env_need_not_have_a_notion_of_success():
    stats = evaluate(Agent(), one_in_five([{"goal": 1}], [{}]), 10)
    assert (stats.success_rate, stats.success_interval, stats.returns.mean) == (None, None, 1)


@pytest.mark.parametrize("options", [{"success": "gaol"}, {"success_at_any_step": True}])
def test_a_flag_that_was_asked_for_and_never_came_gets_one_warning(options):
    with pytest.warns(UserWarning, match=r"\['goal'\].*success='an_info_key'") as caught:
        stats = evaluate(Agent(), one_in_five([{"goal": 1}], [{}]), 10, **options)
    assert (stats.success_rate, len(caught)) == (None, 1)


def test_short_episodes_are_not_favoured():
    env = DummyVecEnv([lambda: Scripted([[(0, LOSS)]]), lambda: Scripted([9 * [(1, WIN)]])])
    stats = evaluate(Agent(), env, 10)
    assert (stats.success_rate, stats.lengths.mean) == (0.5, 5)
    assert [evaluate(Agent(), env, n).n_episodes for n in (1, 3)] == [1, 3]


def test_recurrent_state_and_episode_starts():
    agent = Agent()
    evaluate(agent, Scripted([2 * [(0, WIN)]]), 2)
    assert [(state, bool(start[0])) for _, state, start in agent.calls] == [
        (None, True),
        (1, False),
        (2, True),
        (3, False),
    ]


class Lives(gym.Wrapper):
    """Says "done" after every step. If ``carries_on``, the game goes on, as in Atari."""

    def __init__(self, env, carries_on):
        super().__init__(env)
        self.carries_on, self.over = carries_on, True

    def step(self, action):
        self.last, reward, self.over, _, info = self.env.step(action)
        return self.last, reward, True, False, info

    def reset(self, **kwargs):
        return (self.last, {}) if self.carries_on and not self.over else self.env.reset(**kwargs)


@pytest.mark.parametrize(("carries_on", "length"), [(True, 3), (False, 1)])
def test_endings_outside_the_monitor(carries_on, length):
    stats = evaluate(Agent(), Lives(Monitor(Scripted([3 * [(1, WIN)]])), carries_on), 2)
    assert stats.returns.mean == stats.lengths.mean == length


def test_a_seed_repeats_and_global_generators_are_untouched():
    model = tiny(Guess)

    def draws():
        return random.random(), np.random.rand(), th.rand(1).item(), model.action_space.np_random.random()

    model.set_random_seed(1)
    expected = draws()
    model.set_random_seed(1)
    first, again, other = (evaluate(model, Guess(), 20, deterministic=False, seed=seed) for seed in (3, 3, 4))
    assert first == again != other
    evaluate(model, Guess(), 2, deterministic=False)
    assert draws() == expected


def test_an_env_that_ignores_its_seed_is_pointed_out():
    own = np.random.default_rng(0)
    env = gym.wrappers.TransformReward(Guess(), lambda reward: own.random())
    with pytest.warns(UserWarning, match="did not give the same episode"):
        evaluate(Agent(), env, 2, seed=0)


def normalizer(env, mean):
    env = VecNormalize(env)
    env.obs_rms.mean[:], env.obs_rms.var[:], env.ret_rms.var = mean, 4, np.float64(100)
    return env


def plain():
    return DummyVecEnv([lambda: Scripted([[(7, WIN)]])])


@pytest.mark.parametrize("source", ["object", "file", "model"])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        lambda env: normalizer(env, -50),
        lambda env: VecMonitor(normalizer(env, -50)),
        lambda env: VecFrameStack(normalizer(env, -50), 2),
    ],
)
def test_observations_are_normalised_once_and_returns_never(tmp_path, source, wrap):
    statistics, agent, env = normalizer(plain(), 2), Agent(), wrap(plain())
    statistics.save(tmp_path / "statistics.pkl")
    if source == "model":
        agent.get_vec_normalize_env = lambda: statistics
    given = {"object": statistics, "file": tmp_path / "statistics.pkl", "model": None}[source]
    assert evaluate(agent, env, 3, vec_normalize=given).returns.mean == 7
    assert agent.calls[-1][0][0, -2:] == pytest.approx([-1, 4])
    assert statistics.obs_rms.mean.tolist() == [2, 2]
    if not isinstance(env, DummyVecEnv):
        assert (env.obs_rms.mean.tolist(), env.training, env.norm_reward) == ([-50, -50], True, True)


def test_the_training_env_keeps_its_statistics():
    model = tiny(Guess, normalize=True).learn(10)
    before = deepcopy(vars(model.get_env().obs_rms))
    assert {episode.total_reward for episode in evaluate(model, model.get_env(), 5).episodes} <= {0, 5, 10, 15}
    np.testing.assert_equal(vars(model.get_env().obs_rms), before)


def test_a_reloaded_model_without_its_statistics_warns(tmp_path):
    tiny(Guess, normalize=True).learn(5).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="pass vec_normalize="):
        evaluate(A2C.load(tmp_path / "model"), Guess(), 1)


def test_images_may_keep_their_channels_last():
    def images():
        space = spaces.Box(0, 255, (5, 6, 3), np.uint8)
        return gym.wrappers.TransformObservation(Guess(), lambda _: np.zeros(space.shape, np.uint8), space)

    assert evaluate(tiny(images), images(), 2).lengths.sum == 6


def test_missing_wrappers_are_named():
    box = tiny(lambda: Guess(spaces.Box(-1, 1, (2,))))
    nested = Guess()
    nested.observation_space = spaces.Tuple([spaces.Tuple([spaces.Discrete(2)])])
    for env, options in [
        (Guess(spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])), {}),
        (Guess(spaces.OneOf([spaces.Discrete(2)])), {}),
        (Guess(spaces.Discrete(2)), {}),
        (Guess(spaces.Box(-5, 5, (2,))), {}),
        (nested, {}),
        (Guess(box.action_space), {"vec_normalize": VecNormalize(VecFrameStack(plain(), 2))}),
    ]:
        with pytest.raises(ValueError, match="same wrappers as the training env"):
            evaluate(box, env, 1, **options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_episodes": 0}, ValueError, "n_episodes must be"),
        ({"success": True}, TypeError, "Pass an info key"),
        ({"success": 3, "success_at_any_step": True}, ValueError, "whole episode"),
        ({"success": "word"}, TypeError, "one bool or number"),
        ({"env": 3}, TypeError, "an id, or a function"),
        ({"model": "model.zip"}, TypeError, "Load a file first"),
        ({"vec_normalize": "missing.pkl"}, FileNotFoundError, "no file missing.pkl"),
        ({"vec_normalize": __file__}, ValueError, "not a saved VecNormalize"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        evaluate(**{"model": Agent(), "env": Scripted([[(0, {"word": "no"})]]), **options})


def test_no_image_outlives_its_episode():
    frames, space = [], spaces.Box(0, 255, (64, 64, 3), np.uint8)
    env = Scripted([[(1, {**WIN, "frames": [np.zeros(space.shape)], "position": np.ones(2)})]])
    env = gym.wrappers.TransformObservation(env, lambda _: np.zeros(space.shape, np.uint8), space)

    def success(episode):
        frames.extend(map(weakref.ref, [episode.info["terminal_observation"], *episode.info["frames"]]))
        return True

    stats = evaluate(Agent(), env, 20, success=success)
    assert len(frames) == 40 and sum(frame() is not None for frame in frames) <= 2
    assert stats.episodes[0].info["position"].tolist() == [1, 1]


def test_each_episode_is_reset_with_a_seed_of_its_own():
    class Noting(Guess):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    runs = []
    for seed in 3, 4:
        seeds = []
        evaluate(Agent(), Noting(), 5, seed=seed)
        runs += seeds[:5]
    assert (runs[0], runs[5], len(set(runs))) == (3, 4, 10)
