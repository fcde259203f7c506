"""Whatever an env draws its luck from, and however it goes through data, the episodes stay the user's."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridPPO, evaluate
from sb3_hybrid.stepping.seeds import episode_seeds
from sb3_hybrid.stepping.streams import reset_with_entropy
from sb3_hybrid.stepping.trial import repeats

HOURS, DAYS = 4, 90
TINY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "seed": 0}


class Days(gym.Env):
    """Goes through days that all start in the dark. A reset moves it on, or its steps do."""

    observation_space, action_space = spaces.Box(-9, 99, (1,)), spaces.Discrete(2)

    def __init__(self, by, rewinds, noise):
        self.by, self.rewinds, self.noise, self.day, self.hours, self.played = by, rewinds, noise, -1, 0, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.rewinds and seed is not None:
            self.day, self.hours = -1, 0
        self.day, self.hour = (self.day + 1 if self.by == "reset" else self.hours // HOURS) % DAYS, 0
        return np.float32([self.noise * self.np_random.normal()]), {}

    def step(self, action):
        self.hour, self.hours = self.hour + 1, self.hours + 1
        self.played += [self.day] * (done := self.hour == HOURS)
        sun = self.day * (self.hour > 1) + self.noise * self.np_random.normal()
        return np.float32([sun]), sun * action, done, False, {"day": self.day}


family = pytest.mark.parametrize(
    "make",
    [
        pytest.param(partial(Days, by, rewinds, noise), id=f"{by}-{rewinds}-{noise}")
        for by in ("reset", "step")
        for rewinds in (False, True)
        for noise in (0, 1)
    ],
)


def days_trained_on(model):
    return Counter(day for days in model.get_env().get_attr("played") for day in days)


@family
@pytest.mark.filterwarnings("ignore:Each episode of this env")
def test_training_covers_the_days_that_stock_sb3_would(make):
    stock = days_trained_on(PPO("MlpPolicy", make(), **TINY).learn(128).learn(128))
    for env in make(), make, VecNormalize(make_vec_env(make, 1)):
        model = HybridPPO("HybridPolicy", env, preset="auto", trial_share=0, **TINY).learn(128).learn(128)
        assert len(days_trained_on(model)) == len(stock) == 64 and min(days_trained_on(model)) == 0
    # The preset's own trials play days too
    days = days_trained_on(HybridPPO("HybridPolicy", make, preset="auto", **TINY).learn(256))
    assert len(days) >= 64 and (max(days) == 63 or not make().rewinds)


@pytest.mark.parametrize(
    ("rows_a_step", "n_envs"), [(1, 1), (0, 8)], ids=["resets and steps read rows", "only resets do"]
)
@pytest.mark.filterwarnings("ignore:Each episode of this env")
def test_the_presets_copies_never_read_the_same_rows(rows_a_step, n_envs):
    class Rows(Days):
        row = last_action = 0

        def reset(self, *, seed=None, options=None):
            self.row += 1
            return super().reset(seed=seed)[0] + self.last_action, {}

        def step(self, action):
            self.row, self.last_action = self.row + rows_a_step, 1
            self.played.append(self.row)
            self.hour += 1
            return np.float32([self.row]), 0.0, self.hour == HOURS, False, {}

    model = HybridPPO("HybridPolicy", partial(Rows, "reset", False, 0), preset="auto", trial_share=0, **TINY).learn(128)
    assert model.n_envs == n_envs and max(days_trained_on(model).values()) == (1 if rows_a_step else HOURS)


@family
def test_a_seeded_evaluation_goes_on_through_the_data(make):
    for env, options in [(make(), {}), (make, {})] + [(make, {"n_envs": 3})] * (make().by == "reset"):
        for agent in "random", lambda env, obs: 1:
            days = [each.info["day"] for each in evaluate(agent, env, 12, seed=0, warn=False, **options).episodes]
            assert days == list(range(days[0], days[0] + 12)) and (days[0] == 0 or not make().rewinds)


def test_a_rule_goes_on_through_the_data_of_an_env_that_random_play_breaks():
    class Strict(Days):
        def step(self, action):
            assert action == 1
            return super().step(action)

    stats = evaluate(lambda env, obs: 1, partial(Strict, "reset", False, 0), 12, seed=0, warn=False)
    assert len({each.info["day"] for each in stats.episodes}) == 12


class Lottery(gym.Env):
    """Each step pays a random number, and the actions decide how many are drawn."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, source):
        self.source, self.starts = source, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.source == "own" or (self.source == "own if seeded" and seed is not None):
            self.rng = np.random.default_rng(seed)
        if self.source == "simulator" and seed is not None:
            self.simulator = type("Simulator", (), {})()
            self.simulator.rng = np.random.RandomState(seed)
        if self.source == "old style" and seed is not None:
            self.np_random = np.random.RandomState(seed)
        if self.source == "reseeded":
            random.seed(seed)
            np.random.seed(seed)
        self.starts.append(self.draw())
        self.steps = 0
        return np.float32(self.starts[-1:]), {}

    def draw(self):
        if self.source == "reseeded":
            return random.random() * np.random.random()
        if self.source == "old style":
            return self.np_random.rand()
        if self.source == "simulator":
            return self.simulator.rng.random()
        return {"np_random": self.np_random, "numpy": np.random, "random": random}.get(self.source, self).random()

    def random(self):
        return self.rng.random()

    def step(self, action):
        self.steps += 1
        return np.float32([0]), self.draw(), self.steps >= 2 + action, False, {"start": self.starts[-1]}


sources = pytest.mark.parametrize(
    "source", ["np_random", "numpy", "random", "reseeded", "own", "own if seeded", "simulator", "old style"]
)


@sources
def test_training_episodes_share_luck_and_repeat(source):
    def starts(env):
        model = HybridPPO("HybridPolicy", env, episodes_per_seed=4, **TINY | {"n_steps": 64}).learn(128)
        return [start for own in model.get_env().get_attr("starts") for start in own[1:]]

    for make in lambda: Lottery(source), lambda: make_vec_env(partial(Lottery, source), 2):
        first = starts(make())
        assert first == starts(make())
        sizes = Counter(Counter(first).values())
        assert sizes[4] >= 9 and max(sizes) == 4


@pytest.mark.parametrize("source", ["reseeded", "own"])
def test_a_seeded_run_repeats_though_reset_passes_on_a_seed_of_none(source):
    def starts(seed):
        model = HybridPPO("HybridPolicy", partial(Lottery, source), n_envs=2, **TINY | {"seed": seed}).learn(32)
        return [start for own in model.get_env().get_attr("starts") for start in own]

    first, other = starts(0), starts(1)
    assert first == starts(0) and len(set(first + other)) == len(first + other) > 16


def test_other_threads_keep_the_systems_entropy_and_resets_may_overlap():
    def draws():
        random.seed()
        return np.random.default_rng().random(), random.random()

    class Slow:
        def __init__(self):
            self.has_begun, self.may_end = Event(), Event()

        def reset(self):
            self.has_begun.set()
            assert self.may_end.wait(10)

    real, envs, seen = (np.random.bit_generator.randbits, random.seed), [Slow(), Slow()], []
    with ThreadPoolExecutor(2) as pool:
        resets = []
        for env in envs:
            resets.append(pool.submit(reset_with_entropy, env, 0))
            assert env.has_begun.wait(10)
            seen += draws()
        for env, reset in zip(envs, resets, strict=True):  # the first to begin is the first to end
            env.may_end.set()
            reset.result()
    assert len(set(seen)) == 4 and (np.random.bit_generator.randbits, random.seed) == real


@sources
@pytest.mark.filterwarnings("error")
def test_all_agents_meet_the_same_episodes_in_any_number_of_envs(source):
    def starts(agent, n_envs):
        stats = evaluate(agent, partial(Lottery, source), 8, seed=0, n_envs=n_envs)
        return [each.info["start"] for each in stats.episodes], stats.returns.mean

    def drawing(env, obs):
        return int(np.random.random() + random.random() > 9)

    np.random.normal()
    before = np.random.get_state(), random.getstate()
    short = starts(lambda env, obs: 0, 1)
    assert short == starts(drawing, 3) and short[0] == starts("random", 2)[0] and len(set(short[0])) == 8
    np.testing.assert_equal((np.random.get_state(), random.getstate()), before)
    assert repeats(Lottery(source)) and not repeats(Days("reset", False, 0))


def test_copies_that_were_built_with_other_luck_do_not_repeat_each_other():
    def site(distance):
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward / distance)

    assert repeats(site(1), site(1)) and not repeats(site(1), site(2))


class Toss(Lottery):
    """Tosses a coin at each reset, and keeps a figure from its last episode."""

    served = 0

    def reset(self, *, seed=None, options=None):
        if self.source == "in place":
            self.rng = getattr(self, "rng", None) or random.Random()
            self.rng.seed(self.rng.random() if seed is None else seed)
        result = super().reset(seed=seed)
        self.last_served, self.served, self.is_busy = self.served, 0, self.draw() < 0.5
        return result

    def step(self, action):
        self.served += action
        return super().step(action)


@pytest.mark.parametrize("source", ["reseeded", "own", "own if seeded", "in place"])
@pytest.mark.parametrize("n_envs", [1, 2])
def test_an_env_with_no_data_is_not_taken_to_rewind(source, n_envs):
    for seed in range(6):
        stats = [evaluate(lambda *_, k=k: k, partial(Toss, source), 5, seed=seed, n_envs=n_envs) for k in (0, 1)]
        expected = [Toss(source).reset(seed=episode_seeds(seed)(number))[0][0] for number in range(5)]
        for each in stats:
            assert [episode.info["start"] for episode in each.episodes] == pytest.approx(expected)


def test_data_is_not_called_paired_if_actions_decide_how_much_an_episode_takes():
    class Hurried(Days):
        def step(self, action):
            self.hours += HOURS * action
            return super().step(action)

    assert repeats(Days("step", True, 1)) and repeats(Hurried("reset", True, 1))
    assert not repeats(Hurried("step", True, 1))


@pytest.mark.parametrize("source", ["numpy", "random"])
def test_without_a_seed_each_evaluation_plays_new_episodes(source):
    for env in Lottery(source), partial(Lottery, source):
        assert evaluate(lambda *_: 0, env, 2).returns.mean != evaluate(lambda *_: 0, env, 2).returns.mean


def test_an_env_that_turns_to_random_late_gets_a_stream_of_its_own():
    class Late(Lottery):
        def draw(self):
            return random.random() if len(self.starts) > 200 else 0.0

    first, second = (evaluate(lambda env, obs, k=k: k, Late(None), 400, seed=0, warn=False) for k in (0, 1))
    assert len({each.info["start"] for each in first.episodes[-50:] + second.episodes[-50:]}) == 50


def test_side_episodes_are_paired_and_leave_training_on_fresh_luck():
    env = VecNormalize(make_vec_env(partial(Lottery, "numpy"), 2))
    model = HybridPPO("HybridPolicy", env, episodes_per_seed=2, **TINY).learn(32)
    groups, count = model._episodes.groups, env.obs_rms.count

    def trial(choice, key, **options):
        return model._play_trial(lambda obs: np.eye(2, dtype=np.float32)[[choice] * 2], 5, key, ["start"], **options)

    short, long, other, cut = trial(0, 0), trial(1, 0), trial(0, 1), trial(1, 0, max_steps=2)
    assert short.costs / 2 == pytest.approx(long.costs / 3) and not np.isin(short.costs, other.costs).any()
    assert cut.returns.tolist() == short.returns.tolist() and (long.returns > short.returns).all()
    assert model._episodes.groups.min() > groups.max() and env.obs_rms.count == pytest.approx(count + 8)


@pytest.mark.parametrize("seeds", [(None, None), (0,)])
def test_no_two_runs_train_on_the_same_episodes_after_their_trials(seeds):
    starts = []
    for seed in seeds:
        model = HybridPPO("HybridPolicy", env := Lottery("np_random"), **TINY | {"seed": seed})
        for _ in range(3):
            n_before = len(env.starts)
            model.learn(16, reset_num_timesteps=False)
            starts += env.starts[n_before:]
            model._play_trial(lambda obs: np.float32([[1, 0]]), 1, 0)
    assert len(set(starts)) == len(starts)
