from collections import Counter
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, SuccessEvalCallback, VecHybridActionWrapper, evaluate
from sb3_hybrid.envs import make_batched_env
from sb3_hybrid.tools.tracing import trace
from tests.evaluation.toys import Courier, Guess, every_other_step


class Doors(gym.Env):
    """Two of five doors are open, and a shut one raises. SB3 cannot take its observations as they are."""

    action_space = spaces.Tuple([spaces.Discrete(5, start=1), spaces.Box(0, 10, (1,))])
    observation_space = spaces.Tuple([spaces.Dict(door=spaces.Discrete(5, start=1)), spaces.Box(0, 1, ())])

    def __init__(self):
        self.taken = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.open = self.np_random.permutation(5)[:2] + 1
        self.seen = ({"door": self.open[0]}, np.array(0.5, np.float32))
        return self.seen, {}

    def action_masks(self):
        return np.isin(np.arange(1, 6), self.open)

    def step(self, action):
        assert action[0] in self.open
        self.taken.append(action)
        return self.seen, float(action[1][0]), True, False, {"is_success": action[0] == self.open[0]}


def forked(make):
    return SubprocVecEnv([make] * 2, start_method="fork")


def forms(make):
    def wrapped():
        return HybridActionWrapper(make())

    return [
        pytest.param(make, id="raw"),
        pytest.param(lambda: gym.wrappers.TimeLimit(HybridActionWrapper(wrapped()), 9), id="wrapped"),
        pytest.param(lambda: make_vec_env(wrapped, 3), id="vector"),
        pytest.param(lambda: forked(wrapped), id="subprocess"),
    ]


COURIERS = [
    *forms(Courier),
    pytest.param(lambda: VecFrameStack(VecNormalize(VecHybridActionWrapper(make_vec_env(Courier, 2))), 2), id="layers"),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("make", COURIERS)
def test_a_rule_gets_the_users_env_and_observation(make):
    def rule(env, observation):
        assert type(env) is Courier and observation.tolist() == env.observe().tolist()
        return every_other_step(env, observation)

    with closing(make()) as env:
        stats = evaluate(rule, env, 5, seed=3, metrics=["joules"])
    assert stats.metrics["joules"].mean == 2000
    expected = evaluate(every_other_step, Courier(), 5, seed=3).episodes
    assert [each.total_reward for each in stats.episodes] == pytest.approx([each.total_reward for each in expected])


@pytest.mark.parametrize("make", forms(Doors))
def test_a_rule_reads_nested_observations(make):
    with closing(make()) as env:
        stats = evaluate(lambda env, obs: (obs[0]["door"], np.float32([4 * obs[1]])), env, 6)
    assert (stats.success_rate, stats.returns.mean) == (1, pytest.approx(2))


def test_a_rules_array_is_a_native_action():
    env = HybridActionWrapper(Guess(spaces.Box(-1, 9, (1,))))  # read as flat, -0.5 would be 1.5
    assert evaluate(lambda env, obs: np.float32([0.5 * np.sign(env.x)]), env, 20, seed=0).success_rate == 1


def test_a_rule_on_a_batched_task():
    def run(env, obs):
        return 0, (np.float32([20]), np.float32([0]), np.float32([0]))

    task = "sb3_hybrid/Platform-v0"
    batched, plain = (evaluate(run, env, 7, seed=1) for env in (make_batched_env(task, 3), gym.make(task)))
    assert [each.total_reward for each in batched.episodes] == pytest.approx(
        [each.total_reward for each in plain.episodes], abs=1e-4
    )


def test_playing_leaves_the_env_as_it_was():
    courier = Courier()
    env = DummyVecEnv([lambda: HybridActionWrapper(courier)])
    with pytest.raises(ZeroDivisionError):
        evaluate(lambda env, obs: 1 / 0, env)
    assert env.envs[0].env is courier and "step_wait" not in vars(env)


def test_everyone_plays_the_same_episodes():
    model = HybridPPO("HybridPolicy", Courier(), seed=0)
    winds = [
        [each.info["wind"] for each in evaluate(agent, make_vec_env(Courier, n_envs), 7, seed=5).episodes]
        for agent, n_envs in [(model, 1), (model, 4), (every_other_step, 2), ("random", 3)]
    ]
    assert len(set(winds[0])) == 7 and winds[1:] == [winds[0]] * 3


@pytest.mark.parametrize("make", forms(Doors))
def test_random_play_is_legal_and_repeats(make):
    with closing(make()) as env:
        assert evaluate("random", env, 30, seed=0) == evaluate("random", env, 30, seed=0)


class Depot(gym.Env):
    """Has every kind of constraint, and raises on an action that breaks one."""

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Dict(
        truck=spaces.Discrete(3), city=spaces.Discrete(3), load=spaces.Box(0, 10, (1,)), shares=spaces.Box(0, 1, (3,))
    )

    def __init__(self):
        self.drawn_after, self.sums_to = {"city": "truck"}, {"shares": 1.0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.reach = self.np_random.uniform(1, 5), self.np_random.permutation(np.eye(3, dtype=bool))
        self.reach[self.np_random.integers(3)] = False
        return np.float32([self.stock]), {}

    def action_masks(self):
        return {"city": self.reach}

    def action_bounds(self):
        return {"load": (0.0, self.stock)}

    def step(self, action):
        assert self.reach[action["truck"], action["city"]] and abs(action["shares"].sum() - 1) < 1e-5
        share = float(action["load"][0]) / self.stock
        return np.float32([0]), share, True, False, {"is_success": share <= 1, "load": action["load"]}


@pytest.mark.parametrize("make", [*forms(Depot), pytest.param(lambda: forked(Depot), id="raw subprocess")])
def test_random_play_keeps_every_constraint(make):
    with closing(make()) as env:
        stats, table = evaluate("random", env, 100, seed=0), trace("random", env, seed=0)
    assert stats.success_rate == 1 and stats.returns.mean == pytest.approx(0.5, abs=0.1)
    assert table["action.load"].tolist() == table["info.load"].tolist()
    assert list(table.filter(like="observation")) == ["observation"]


@pytest.mark.parametrize("make", [Depot, Doors])
def test_a_model_of_a_raw_env_is_given_its_masks_and_bounds(make):
    model = HybridPPO("HybridPolicy", make(), n_steps=8, batch_size=8, n_epochs=1, seed=0)
    callback = SuccessEvalCallback(make(), n_eval_episodes=9, eval_freq=0, seed=1, deterministic=False, verbose=0)
    stats = evaluate(model.learn(8, callback), make(), 9, seed=1, deterministic=False)
    assert stats == callback.last_stats and stats.returns.std > 0
    assert trace(model, make(), 1, deterministic=False)["reward"][0] == pytest.approx(stats.episodes[0].total_reward)


def test_a_trained_model_notices_other_conditions():
    model = HybridPPO("HybridPolicy", Courier(), n_steps=64, n_epochs=1, seed=0).learn(64)
    stormy = gym.wrappers.TransformObservation(Courier(), lambda observation: observation + np.float32([0, 2]), None)
    with pytest.warns(UserWarning, match=r"observation\[1\] is 2") as caught:
        evaluate(model, Courier(), 5, seed=0)
        evaluate(model, stormy, 5, seed=0)
    assert len(caught) == 1


def test_a_gymnasium_vector_env_plays_the_same_episodes():
    model = HybridPPO("HybridPolicy", Courier(), seed=0)
    for agent in (model, every_other_step):
        vector, single = (
            evaluate(agent, env, 8, seed=2) for env in (gym.vector.SyncVectorEnv([Courier] * 3), Courier())
        )
        assert [each.info["wind"] for each in vector.episodes] == [each.info["wind"] for each in single.episodes]


def test_random_play_is_even():
    env = Doors()
    stats = evaluate("random", env, 1000, seed=0)
    assert stats.success_rate == pytest.approx(0.5, abs=0.05)
    assert (stats.returns.mean, stats.returns.std) == pytest.approx((5, 10 / 12**0.5), abs=0.3)
    assert min(Counter(int(door) for door, _ in env.taken).values()) > 160


@pytest.mark.parametrize(
    ("agent", "message"),
    [("randm", "or 'random', but is 'randm'"), (HybridPPO, "the class"), (lambda env, obs: None, "returned None")],
)
def test_mistakes(agent, message):
    with pytest.raises(TypeError, match=message):
        evaluate(agent, Courier())
