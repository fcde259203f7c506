import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, evaluate
from sb3_hybrid.fast.decoding import Decoder
from sb3_hybrid.stepping.stepper import Stepper, can_seed
from tests.toy_envs import AnySpaceEnv

ACTIONS = Tuple([Discrete(2), Box(0, 9, (1,))])


class Chatty(AnySpaceEnv):
    def step(self, action):
        return *super().step(action)[:4], {"all": self.actions}


class Diary(gym.Env):
    """Episodes of five steps, each of which costs 1. It keeps the seed and the length of each."""

    observation_space, action_space = Box(-9, 9, (1,)), ACTIONS

    def __init__(self, fails_at=None):
        self.episodes, self.fails_at = [], fails_at

    def reset(self, *, seed=None, options=None):
        self.episodes.append([seed, 0])
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.episodes[-1][1] += 1
        if (len(self.episodes), self.episodes[-1][1]) == self.fails_at:
            raise ZeroDivisionError("the plant blew up")
        done = self.episodes[-1][1] == 5
        return np.ones(1, np.float32), 1.0, done, False, {"is_success": done, "cost": 1}


def stacked(venv):
    return VecNormalize(VecFrameStack(venv, 2))


@pytest.mark.parametrize("outside", [lambda venv: venv, stacked])
@pytest.mark.parametrize("wrapper", [None, HybridActionWrapper])
@pytest.mark.parametrize("observations", [Box(-1, 1, (2,)), Dict(a=Box(-1, 1, (1,)), b=Box(0, 1, (2,)))])
def test_the_stepper_gives_the_vec_envs_own_results(wrapper, observations, outside):
    def results(quick):
        raw = make_vec_env(lambda: Chatty(ACTIONS, observations), 2, wrapper_class=wrapper)
        env = HybridPPO("HybridPolicy", outside(raw), seed=0).env
        stepped = Stepper(env) if quick else env
        if quick:
            stepped.use_decoder(Decoder(env.action_space, 2))
        stepped.reset()
        steps = [stepped.step(np.float32([[0, 1, 0.5], [1, 0, -1]])) for _ in range(7)]
        for info in (info for *_, infos in steps for info in infos):
            info.get("episode", {}).pop("t", None)
        return [*steps, env.step(np.float32([[0, 1, 0.5], [1, 0, -1]]))[:3]]

    np.testing.assert_equal(results(True), results(False))


def test_a_customised_vec_env_is_stepped_by_its_own_code():
    class Doubling(DummyVecEnv):
        def step_wait(self):
            observations, rewards, *rest = super().step_wait()
            return observations, 2 * rewards, *rest

    env = Doubling([Diary])
    assert not can_seed(env)
    assert evaluate(lambda env, obs: (0, [1.0]), env, 2, seed=0).returns.mean == 10


def test_evaluation_leaves_the_vec_env_as_it_is_while_it_plays():
    env = VecNormalize(make_vec_env(Diary, 2, wrapper_class=HybridActionWrapper))
    parts = [env, env.venv, *env.venv.envs]

    def wiring():
        return [
            (vars(part).get("venv"), vars(part).get("env"), vars(part).keys() & {"step", "step_wait"}) for part in parts
        ]

    before = wiring()

    class Watcher:
        def predict(self, observations, **_):
            assert wiring() == before and env.venv.envs == parts[2:]
            return np.zeros((2, 3), np.float32), None

    assert evaluate(Watcher(), env, 4, seed=0).n_episodes == 4


def test_an_env_may_hold_a_compiled_simulator_as_its_env():
    class Simulator:
        __slots__ = ()  # as in pybind11 or Cython

        def step(self): ...

    env = Diary()
    env.env = Simulator()
    assert evaluate("random", env, 2, seed=0, warn=False).returns.mean == 5


def test_an_id_works_though_its_env_refuses_to_be_filmed(monkeypatch):
    class Printed(Diary):
        metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012

        def __init__(self, render_mode=None):
            assert render_mode is None or render_mode in self.metadata["render_modes"]  # as Gymnasium's tutorial does
            super().__init__()

    monkeypatch.setitem(gym.registry, "Printed-v0", EnvSpec("Printed-v0", Printed, disable_env_checker=True))
    assert evaluate("random", "Printed-v0", 4, seed=0, n_envs=2, warn=False).returns.mean == 5


def notes(error):
    return " ".join(map(str, getattr(error, "__notes__", error.args)))


def test_an_envs_error_names_the_episodes_seed_and_step():
    env = Diary(fails_at=(2, 3))
    with pytest.raises(ZeroDivisionError) as caught:
        evaluate("random", env, 5, seed=0)
    assert f"on step 3 of the episode with seed {env.episodes[-1][0]}" in notes(caught.value)
    with pytest.raises(ZeroDivisionError) as caught:
        HybridPPO("HybridPolicy", Diary(fails_at=(2, 3)), seed=7).learn(99)
    assert "on step 3 of its episode 2, counting from a reset with seed 7" in notes(caught.value)
