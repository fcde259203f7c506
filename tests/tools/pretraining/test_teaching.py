import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import (
    PDQN,
    HybridActionWrapper,
    HybridPPO,
    HybridSAC,
    HybridTD3,
    SuccessEvalCallback,
    evaluate,
    explain,
    load_episodes,
    pretrain,
)
from sb3_hybrid.tools.pretraining import teaching
from tests.actions.helpers import SIMPLE
from tests.algorithms.helpers import make, weights
from tests.toy_envs import AnySpaceEnv, CueEnv, MaskedEnv


@pytest.fixture(autouse=True)
def few_updates(monkeypatch):
    monkeypatch.setattr(teaching, "_n_updates", lambda _: 200)


def rule(env, observation, error=0.0):
    """The right option, with nonsense in the others' parameters."""
    cue = int(observation[:3].argmax())
    parameters = [box.high.copy() for box in env.action_space[1]]
    box = env.action_space[1][cue]
    parameters[cue] = box.low + (box.high - box.low) * np.float32(observation[3] + error + 1) / 2
    return cue, tuple(parameters)


def returns(model, env=None):
    return evaluate(model, env or CueEnv(), 20, seed=1).returns.mean


@pytest.mark.parametrize("algorithm", [HybridPPO, PPO, HybridSAC, HybridTD3, PDQN])
@pytest.mark.filterwarnings("error:The clone is far")
def test_a_rule_teaches_the_policy_and_the_critic(algorithm, capsys):
    wrapper = HybridActionWrapper if algorithm is PPO else None
    env = make_vec_env(CueEnv, 4, seed=0, wrapper_class=wrapper)
    model = algorithm("HybridPolicy", env, seed=0) if issubclass(algorithm, PPO) else make(algorithm, env, 32)
    assert pretrain(model, rule, 800) is model
    assert "the teacher returns 2 and the clone " in capsys.readouterr().out
    assert returns(model, wrapper and wrapper(CueEnv())) > 1.85
    assert explain(model, np.float32([1, 0, 0, 0.6])).value > 1


def test_learning_goes_on_from_a_flawed_teacher_without_a_collapse():
    model = HybridPPO("HybridPolicy", CueEnv, preset="auto", seed=0)
    taught = returns(pretrain(model, lambda env, obs: rule(env, obs, error=0.2), 800))
    seen = []

    def watch(scope, _):
        seen.append(scope["rewards"].mean())
        return True

    assert returns(model.learn(20_000, watch)) > taught + 0.1
    assert np.reshape(seen[:304], (-1, 8)).mean(1).min() > taught - 0.15


class Day(AnySpaceEnv):
    def __init__(self):
        super().__init__(SIMPLE, length=24)


def hours_taught(env, n_steps):
    hours = []

    def teacher(env, _):
        hours.append(env.steps)
        return 0, np.zeros(1, np.float32)

    pretrain(HybridPPO("HybridPolicy", env, seed=0, force_autograd=True), teacher, n_steps)
    return np.bincount(hours[:n_steps], minlength=24)


def test_many_envs_on_a_small_budget_show_whole_episodes(monkeypatch):
    monkeypatch.setattr(teaching, "_n_updates", lambda _: 4)
    assert hours_taught(make_vec_env(Day, 32), 4 * 72).tolist() == [12] * 24
    assert hours_taught(make_vec_env(Day, 32), 24).tolist() == [1] * 24
    with pytest.warns(UserWarning, match="only how episodes start"):  # these envs can only be stepped together
        hours_taught(VecNormalize(make_vec_env(Day, 32)), 4 * 72)


def test_saved_episodes_teach(tmp_path):
    teacher = pretrain(HybridPPO("HybridPolicy", CueEnv(), n_steps=2, batch_size=2, learning_rate=0, seed=0), rule, 400)
    teacher.learn(2, SuccessEvalCallback(CueEnv(), n_eval_episodes=60, episodes_save_path=tmp_path, verbose=0))
    student = pretrain(HybridPPO("HybridPolicy", CueEnv(), seed=1), load_episodes(tmp_path))
    assert returns(student) > 1.8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_teaches(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, episodes = CueEnv(), []
    for seed in range(60):
        observation = env.reset(seed=seed)[0]
        choice, parameters = action = rule(env, observation)
        actions = np.array([choice]), tuple(each[None] for each in parameters)
        steps = {"rewards": [env.step(action)[1]], "terminations": [True], "truncations": [False]}
        episodes.append(minari.data_collector.EpisodeBuffer(observations=[observation] * 2, actions=actions, **steps))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("cue-v0", episodes, **spaces)
    assert returns(pretrain(HybridPPO("HybridPolicy", CueEnv(), seed=0), dataset)) > 1.8


def test_an_illegal_action_of_the_teacher_is_named():
    def careless(env, _):
        return int(np.argmin(env.masks[0])), int(np.argmax(env.masks[1])), np.zeros(1, np.float32)

    with pytest.raises(ValueError, match=r"teacher gave an illegal action.*0"):
        pretrain(HybridPPO("HybridPolicy", MaskedEnv(), seed=0), careless, 40)


@pytest.mark.parametrize(("teacher", "message"), [(3, "Give a function"), ([[1]], "holds a list"), ([], "no steps")])
def test_other_teachers_are_refused(teacher, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pretrain(HybridPPO("HybridPolicy", CueEnv()), teacher)


class Hidden(gym.Env):
    """The right option is not in the observation."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(4)

    def __init__(self, offset=0.0, waits=False):
        self.offset, self.waits = offset, waits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = int(self.np_random.integers(4))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        right = bool(action == self.turn)
        return np.zeros(1, np.float32), self.offset + right, right or not self.waits, False, {}


@pytest.mark.parametrize("arguments", [{}, {"offset": 1000.0}, {"offset": -1.0}, {"waits": True}])
def test_a_clone_that_cannot_see_what_its_teacher_does_gets_a_warning(arguments):
    with pytest.warns(UserWarning, match="far from its teacher.*observation lacks"):
        pretrain(HybridPPO("HybridPolicy", Hidden(**arguments), seed=0), lambda env, _: env.turn, 600)


@pytest.mark.parametrize("n_workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_seed_gives_one_model_whatever_the_workers(n_workers):
    def trained(n_workers):
        model = HybridPPO("HybridPolicy", CueEnv, n_envs=16, n_steps=4, n_workers=n_workers, seed=0)
        pretrain(model, rule, 40).learn(64).env.close()
        return weights(model.policy)

    assert (trained(1) == trained(n_workers)).all()
