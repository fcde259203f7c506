"""Envs from an id or a callable, in this process and in workers."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from copy import deepcopy

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.monitor import Monitor

from sb3_hybrid import HybridPPO, HybridSAC, HybridTD3, SuccessEvalCallback, check_env, evaluate, trace
from sb3_hybrid.stepping import cores, making, workers
from sb3_hybrid.stepping.making import make_envs
from tests.algorithms.helpers import weights

PLATFORM = "sb3_hybrid/Platform-v0"
TINY = {"n_steps": 8, "batch_size": 16, "n_epochs": 1, "seed": 0}


def shop_class():
    """A local class travels by value, as one from a script or a notebook does."""

    class Shop(gym.Env):
        observation_space = spaces.Dict(cash=spaces.Box(0, 1, (1,)), shelf=spaces.Dict(item=spaces.Discrete(3)))
        action_space = spaces.Dict(item=spaces.Discrete(3), spend=spaces.Box(0, 1, (1,)))
        trouble = None

        def look(self):
            self.cash, self.gone = self.np_random.uniform(0.1, 1), int(self.np_random.integers(3))
            return {"cash": np.float32([self.cash]), "shelf": {"item": self.gone}}

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = 0
            return self.look(), {}

        def action_masks(self):
            return np.arange(3) != self.gone

        def action_bounds(self):
            return {"spend": (0, self.cash)}

        def step(self, action):
            assert action["item"] != self.gone and action["spend"][0] <= self.cash
            self.steps += 1
            if self.trouble is not None and self.steps == 2:
                self.trouble()
            reward, done = float(action["spend"][0] * action["item"]), self.steps > 2 + self.gone
            return self.look(), reward, done, False, {"spent": float(action["spend"][0])}

    return Shop


Shop = shop_class()


@pytest.mark.parametrize(("algorithm", "settings"), [(HybridPPO, TINY), (HybridSAC, {"preset": "auto", "seed": 0})])
def test_workers_change_no_result_of_training_or_evaluation(algorithm, settings):
    class Saver:
        """Spends more at each step of an episode, by chance."""

        def reset(self):
            self.share = 0.0

        def __call__(self, env, observation):
            assert (self.share == 0) == (env.steps == 0)
            self.share += 0.1 + 0.1 * np.random.random()
            return {"item": (observation["shelf"]["item"] + 1) % 3, "spend": np.float32([self.share * env.cash])}

    results, rule = [], Saver()
    for n_workers in (1, 2):
        model = algorithm("HybridPolicy", Shop, n_envs=4, n_workers=n_workers, episodes_per_seed=2, **settings)
        model.learn(96, lambda *_: np.random.normal() < 9)  # as action noise draws
        stats = [evaluate(agent, Shop, 7, seed=1, metrics=["spent"], n_workers=n_workers) for agent in (model, rule)]
        results.append((weights(model.policy).tolist(), list(model.ep_info_buffer)[-1]["r"], stats))
        model.env.close()
    assert results[0] == results[1]
    assert results[0][2][1] == evaluate(rule, Shop(), 7, seed=1, metrics=["spent"])


def market_class():
    class Receipt:
        def limit(self):
            return LIMIT

    class Market(gym.Env):
        """Draws from every generator, even while it is built, and goes through its days."""

        observation_space, action_space = spaces.Box(-99, 99, (3,)), spaces.Discrete(2)
        metadata, render_mode, level, day = {"render_modes": ["rgb_array"]}, "rgb_array", 0, 0

        def __init__(self):
            self.size = np.random.random() + random.random()

        def look(self):
            return np.float32([self.size + self.level, self.day, np.random.normal() + random.random()])

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.day += 1
            return self.look(), {"options": options}

        def step(self, action):
            return self.look(), action * self.level, self.np_random.random() < 0.3, False, {"receipt": Receipt()}

        def render(self):
            return np.full((2, 2, 3), self.day, np.uint8)

        def shock(self, scale=1):
            self.level = scale * np.random.random()
            return self.level

    return Market


LIMIT = 1


def test_workers_change_nothing_that_a_vec_env_answers(monkeypatch):
    def resize(venv, rng):
        venv.resize(int(rng.integers(1, 6)))
        return venv.reset()

    def step(venv, rng):
        observations, rewards, dones, infos = venv.step(rng.integers(2, size=venv.num_envs))
        for info in infos:
            info.get("episode", {}).pop("t", None)
        return observations, rewards, dones, [info | {"receipt": type(info["receipt"])} for info in infos]

    def some(venv, rng):
        return [None, -1, rng.integers(venv.num_envs, size=3).tolist()][rng.integers(3)]

    calls = [
        *[step] * 6,
        resize,
        lambda venv, rng: (venv.reset(), venv.reset_infos, venv.metadata),
        lambda venv, rng: venv.seed(int(rng.integers(99))),
        lambda venv, rng: venv.set_options({"rate": rng.random()}),
        lambda venv, rng: venv.set_attr(rng.choice(["level", "new"]).item(), rng.random(), some(venv, rng)),
        lambda venv, rng: venv.get_attr(rng.choice(["level", "episode_lengths"]).item(), some(venv, rng)),
        lambda venv, rng: venv.env_method("shock", scale=2, indices=some(venv, rng)),
        lambda venv, rng: (venv.has_attr("new"), venv.get_images(), venv.render(), list(venv.reset_infos)),
        lambda venv, rng: [venv.env_is_wrapped(kind) for kind in (Monitor, gym.Wrapper, gym.wrappers.TimeLimit)],
    ]
    market, answers = market_class(), []
    for n_workers in 1, 2:
        venv, rng = make_envs(market, 5, n_workers, seed=0), np.random.default_rng(0)
        venv.seed(0)
        venv.reset()
        answers.append([deepcopy(calls[call](venv, rng)) for call in rng.integers(len(calls), size=300)])
        assert n_workers == 1 or venv.apply(lambda *_: "torch" in sys.modules, 0) == [False]
        receipt = venv.step(np.zeros(venv.num_envs))[3][0]["receipt"]
        venv.close()
    np.testing.assert_equal(*answers)
    monkeypatch.setitem(globals(), "LIMIT", 2)
    assert receipt.limit() == 2  # and not what a worker's copy of the class had
    with pytest.raises(RuntimeError, match="closed"):
        venv.reset()


@pytest.mark.skipif(sys.platform == "win32", reason="stops a program by signal")
def test_a_presets_workers_know_our_ids_keep_what_was_set_and_close_every_env(tmp_path, monkeypatch):
    class Simulator(Shop):
        def stop_a_program(self):
            program = subprocess.Popen(["sleep", "9"])
            program.send_signal(signal.SIGINT)
            return program.wait()

        def close(self):
            time.sleep(0.02 * hasattr(self, "steps"))
            (tmp_path / f"{os.getpid()}-{id(self)}").touch()

    monkeypatch.setattr(workers, "ENDING_SECONDS", 0.01)
    spec = EnvSpec("Simulator-v0", lambda: gym.wrappers.TransformReward(Simulator(), lambda reward: 5.0))
    monkeypatch.setitem(gym.registry, spec.id, spec)
    model = HybridPPO("HybridPolicy", lambda: gym.make("Simulator-v0"), preset="auto", n_workers=2)
    model.get_env().set_attr("trouble", int)
    venv = model.learn(16).get_env()
    assert venv.get_attr("trouble") == [int] * 8 and venv.env_method("stop_a_program", indices=0) == [-signal.SIGINT]
    venv.close()
    assert len(list(tmp_path.iterdir())) == model.preset_n_envs + 1  # with the one that was tried out


def test_a_daemonic_process_steps_its_envs_itself(monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert cores.workers_worth_using(1.0, 64) == 1
    with pytest.raises(ValueError, match='n_workers="auto"'):
        make_envs(Shop, 2, 2)


def test_an_error_arrives_with_its_traceback_and_a_death_is_an_error():
    def break_down():
        raise KeyError("no stock")

    model = HybridPPO("HybridPolicy", Shop, n_envs=2, n_workers=2, **TINY)
    model.env.set_attr("trouble", break_down, 1)
    with pytest.raises(KeyError, match="no stock") as caught:
        model.learn(16)
    assert "in break_down" in str(caught.value.__cause__)
    assert "Env 1 raised this on step 2 of the episode with seed" in str(caught.getrepr())
    model.env.set_attr("trouble", lambda: os._exit(3), 1)
    with pytest.raises(RuntimeError, match="exit code 3"):
        model.learn(16)
    model.env.close()


@pytest.mark.skipif(sys.platform == "win32", reason="kills by signal")
def test_a_busy_worker_ends_with_a_parent_that_is_killed(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, time\nfrom sb3_hybrid.stepping.making import make_envs\n"
        "venv = make_envs('CartPole-v1', 2, 2)\n"
        "venv.apply(lambda *_: (os.write(1, b'%d\\n' % os.getpid()), time.sleep(99)))\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
        parent.stdout.read()  # until all who share it are gone
    assert all(not each.is_running() or each.status() == psutil.STATUS_ZOMBIE for each in workers)


def test_every_way_in_takes_an_id_or_a_callable(tmp_path):
    model = HybridSAC("HybridPolicy", Shop, n_envs=3, learning_starts=6, batch_size=4, seed=0)
    callback = SuccessEvalCallback(Shop, n_eval_episodes=3, verbose=0)
    model.learn(12, callback).save(tmp_path / "model")
    assert callback.last_stats.n_episodes == 3 and len(trace(model, Shop, seed=0)) >= 3
    assert HybridSAC.load(tmp_path / "model", Shop).n_envs == 3
    loaded = HybridSAC.load(tmp_path / "model", Shop, n_envs=2)
    loaded.set_env(Shop)
    assert loaded.learn(4).get_env().num_envs == 2
    with pytest.raises(ValueError, match="n_workers=2 needs a way to make copies"):
        HybridTD3("HybridPolicy", Shop(), n_workers=2)
    one = Shop()
    with pytest.raises(ValueError, match="the same env each time"):
        HybridTD3("HybridPolicy", lambda: one, n_envs=2)


def test_a_bundled_id_is_batched_with_the_results_of_ordinary_envs():
    models = (HybridPPO("HybridPolicy", env, preset="auto", seed=0) for env in (PLATFORM, lambda: gym.make(PLATFORM)))
    batched, ordinary = (model.learn(1500) for model in models)
    assert type(batched.get_env()).__name__ == "BatchedVecEnv" and len(batched.get_env().envs) == batched.n_envs
    np.testing.assert_allclose(weights(batched.policy), weights(ordinary.policy), atol=1e-5)
    venv = batched.get_env()
    assert venv.step(batched.predict(venv.reset())[0])[1].shape == (venv.num_envs,)


def test_runs_with_different_seeds_share_no_episode():
    models = [HybridTD3("HybridPolicy", Shop, n_envs=8, seed=seed) for seed in (0, 1)]
    first, second = (set(model.env.reset()["cash"].ravel()) for model in models)
    assert len(first) == 8 and not first & second


def test_the_number_of_envs_follows_the_budget_and_not_the_clock(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(making, "time", type("Clock", (), {"perf_counter": lambda: clock[0]}))

    def dear():
        clock[0] += 2
        return Shop()

    for make in Shop, dear:
        sizes = [HybridPPO("HybridPolicy", make, preset="auto").learn(n, lambda *_: False).n_envs for n in (9, 10**7)]
        assert sizes == [8, HybridPPO.preset_n_envs] and ("pass n_envs" in capsys.readouterr().err) == (make is dear)


def test_auto_uses_workers_for_slow_envs_only_and_keeps_to_the_job(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 48)
    assert [cores.workers_worth_using(seconds, 64) for seconds in (1e-5, 1e-4, 1e-3)] == [1, 11, 32]
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert cores.workers_worth_using(1e-3, 64) == 4


def test_one_line_says_when_cores_are_idle(monkeypatch, capsys):
    class Slow(Shop):
        def step(self, action):
            time.sleep(1e-3)
            return super().step(action)

    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    monkeypatch.setattr(cores, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(cores, "MIN_ENV_TIME_SHARE", 0)
    HybridPPO("HybridPolicy", Slow, n_envs=2, **TINY).learn(64)
    assert capsys.readouterr().err.count("n_workers=2") == 1


class Simple(gym.Env):
    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Dict(go=spaces.Discrete(2), far=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(2, np.float32), float(action["far"][0] + action["go"]), self.steps == 5, False, {}


class NoSeed(Simple):
    def reset(self):
        return super().reset()[0]


class NoInfo(Simple):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class FourValues(Simple):
    def step(self, action):
        return *super().step(action)[:3], {}


@pytest.mark.parametrize(
    ("kind", "fix"), [(NoSeed, "seed=None"), (NoInfo, "return obs, {}"), (FourValues, "done, False")]
)
def test_a_half_ported_env_is_told_the_line_that_mends_it(kind, fix):
    with pytest.raises(TypeError, match=fix):
        HybridPPO("HybridPolicy", kind, n_envs=2, **TINY).learn(16)
    assert any(finding.fatal and fix in finding for finding in check_env(kind))


def test_an_env_that_ignores_its_seed_is_pointed_out(recwarn):
    class Unseeded(Simple):
        def step(self, action):
            return np.ones(2, np.float32), np.random.default_rng().random(), *super().step(action)[2:]

    evaluate("random", Simple(), 2, seed=0)
    evaluate("random", Unseeded(), 2)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"super\(\).reset\(seed=seed\)"):
        evaluate("random", Unseeded(), 2, seed=0)


def test_an_env_of_another_size_is_called_that(tmp_path):
    class Larger(Simple):
        observation_space = spaces.Box(0, 1, (3,))

    model = HybridPPO("HybridPolicy", Simple())
    model.save(tmp_path / "model")
    for attempt in lambda: evaluate(model, Larger()), lambda: HybridPPO.load(tmp_path / "model", Larger):
        with pytest.raises(ValueError, match="another size") as caught:
            attempt()
        assert "wrapper" not in str(caught.value)
