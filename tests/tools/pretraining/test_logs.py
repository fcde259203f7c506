"""A user's own log, as dicts and as tables."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, OneOf, Tuple
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC, pretrain, trace
from sb3_hybrid.evaluation.records.trajectories import Trajectory
from sb3_hybrid.tools.pretraining import teaching
from sb3_hybrid.tools.pretraining.logs import LogReader
from sb3_hybrid.tools.pretraining.steps import stack
from sb3_hybrid.tools.tracing import save_trace
from tests.zoo.user_envs import Constrained


@pytest.fixture(autouse=True)
def few_updates(monkeypatch):
    monkeypatch.setattr(teaching, "_n_updates", lambda _: 150)


class Plant(gym.Env):
    def __init__(self):
        self.observation_space = Dict(Load=Box(-1e3, 1e3, (2,)), last=Tuple((Discrete(2, start=1), Box(0, 1, (1,)))))
        self.action_space = Dict(on=Discrete(2), kw=Box(0, 50, (1,)))
        self.active_when = {"kw": {"on": [1]}}

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), -0.5 * self.time, self.time == 4, False, {"fuel": self.time}


def operator(env, observation):
    load = observation["Load"][0]
    return {"on": int(load > 0), "kw": np.float32([abs(load) / 20])}


def played(env, rule, seed):
    observations, actions, rewards, infos, done = [env.reset(seed=seed)[0]], [], [], [], False
    while not done:
        actions.append(rule(env, observations[-1]))
        observation, reward, done, _, info = env.step(actions[-1])
        observations, rewards, infos = [*observations, observation], [*rewards, reward], [*infos, info]
    return {"observations": observations, "actions": actions, "rewards": rewards, "infos": infos}


def episodes(n=3):
    return [played(Plant(), operator, seed) for seed in range(n)]


def read(log, env=None, **arguments):
    return stack(list(LogReader(HybridPPO("HybridPolicy", env or Plant(), **arguments)).steps(log)))


@pytest.mark.filterwarnings("error:The clone is far")
@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_a_log_teaches(algorithm, capsys):
    model = pretrain(algorithm("HybridPolicy", Plant, preset="auto", seed=0), episodes(100))
    off, on = (model.predict({"Load": [load, 0], "last": (1, [0])}, deterministic=True)[0] for load in (-600, 600))
    assert (off["on"], on["on"]) == (0, 1) and on["kw"] == pytest.approx(30, abs=4)
    assert "On 40 steps" in capsys.readouterr().out


def test_the_replay_buffer_keeps_the_log_and_its_costs_through_learn():
    model = HybridSAC("HybridPolicy", Plant, preset="auto", seed=0, cost_limits={"fuel": 99})
    buffer = pretrain(model, episodes(16)).learn(64).replay_buffer
    assert buffer.size() * buffer.n_envs == 128 and buffer.costs["fuel"][: buffer.size() // 2].sum() == 160
    with pytest.warns(UserWarning, match="do not say what they cost in 'fuel'"):
        pretrain(model, [episode | {"infos": [{}] * 4} for episode in episodes()])


def test_a_log_that_the_observations_do_not_explain_gets_a_warning():
    log = [
        episode | {"actions": other["actions"]} for episode, other in zip(episodes(150), episodes(151)[1:], strict=True)
    ]
    with pytest.warns(UserWarning, match="far from its teacher"):
        pretrain(HybridPPO("HybridPolicy", Plant(), preset="auto", seed=0), log)


def test_a_clone_of_a_log_outlasts_the_first_steps_behind_a_new_vec_normalize(monkeypatch):
    monkeypatch.setattr(teaching, "_n_updates", lambda _: 200)
    env = VecNormalize(make_vec_env("Pendulum-v1", 8, seed=0, wrapper_class=HybridActionWrapper))
    model = PPO("HybridPolicy", env, learning_rate=0, n_steps=8, n_epochs=1, seed=0)
    seen = np.random.default_rng(0).uniform([-1, -1, 20], [1, 1, 40], (2000, 3))
    pretrain(model, {"observations": seen, "actions": (seen[:, 2:] - 30) / 10, "rewards": np.zeros(2000)}, verbose=0)
    slow, fast = model.learn(64).predict(env.normalize_obs(np.array([[0, 0, 22], [0, 0, 38]])), deterministic=True)[0]
    assert env.action_space.decode(slow) < 0 < env.action_space.decode(fast)


def test_inactive_parts_may_be_left_out_and_parts_may_be_columns():
    (episode,) = episodes(1)
    sparse = [action if action["on"] else {"on": 0} for action in episode["actions"]]
    columns = {"on": [each["on"] for each in sparse], "kw": [each.get("kw") for each in sparse]}
    layout = HybridActionWrapper(Plant()).action_space.layout
    expected, *others = (
        layout.compact(read(episode | {"actions": each}).taught) for each in (episode["actions"], sparse, columns)
    )
    assert 0 < expected.choices.sum() < 4 and all(data_equivalence(tuple(expected), tuple(each)) for each in others)


def test_an_episode_that_was_cut_short_is_not_taken_for_one_that_ended():
    (episode,) = episodes(1)
    assert read(episode).terminated.tolist() == [False, False, False, True]
    whole, cut = read(episode | {"truncated": True}), {"truncated": True, "observations": episode["observations"][:4]}
    assert (
        not whole.terminated.any() and (whole.next_observation["Load"][3] == episode["observations"][4]["Load"]).all()
    )
    assert read(episode | cut).last.tolist() == [False, False, True]
    assert whole.done[3] and not read(episode | cut).done.any()


def test_a_stock_model_behind_the_wrapper_reads_native_values():
    model = PPO("HybridPolicy", HybridActionWrapper(Plant()))
    assert data_equivalence(tuple(stack(list(LogReader(model).steps(episodes()))))[:-1], tuple(read(episodes()))[:-1])


def test_a_bare_box_is_native_for_a_raw_env():
    env = gym.make("Pendulum-v1")
    saved = Trajectory(np.zeros((1, 3)), np.float32([[1.0]]), np.zeros(1), 0)
    assert read([saved], env).taught == read([vars(saved)], HybridActionWrapper(env)).taught == 0.5
    assert read([saved], HybridActionWrapper(env)).taught == 1


def test_masks_and_bounds_come_with_the_log():
    action = {"gear": 0, "lane": 0, "speed": 0.5, "shares": [1, 0, 0]}
    episode = {"observations": [0], "actions": [action], "rewards": [1]}
    with pytest.raises(ValueError, match="list of its 'action_masks'"):
        read(episode, Constrained())
    episode |= {"action_masks": [Constrained().action_masks()], "action_bounds": [Constrained().action_bounds()]}
    assert read(episode, Constrained()).taught.max() == 1
    with pytest.raises(ValueError, match=r"step 0.*masked option 1 of 'gear'"):
        read(episode | {"actions": [action | {"gear": 1, "lane": 1}]}, Constrained())


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("actions", {"on": 1, "kw": 60}, "out of range for 'kw'"),
        ("actions", {"on": 2, "kw": 6}, "out of range for 'on'"),
        ("actions", {"on": 1, "kw": np.nan}, "no value for 'kw'"),
        ("actions", {"kw": 3}, "no value for 'on'"),
        ("actions", {"on": "yes", "kw": 3}, "for 'on', got 'yes'"),
        ("actions", {"on": 0, "kW": 3}, "kW"),
        ("actions", list(range(9999)), "Expected a dict"),
        ("observations", {"Load": [0, np.nan], "last": (1, [0])}, r"'Load', at \[1\]"),
        ("observations", {"Load": [0], "last": (1, [0])}, "'Load'"),
        ("observations", {"Load": [0, 0], "last": (7, [0])}, "'last/0'"),
        ("observations", {"last": (1, [0])}, "no 'Load'"),
        ("observations", [0, 0], "Give a dict"),
        ("rewards", None, "the reward"),
    ],
)
def test_a_wrong_value_is_named_with_its_place(key, value, message):
    log = episodes()
    log[1][key][2] = value
    with pytest.raises(ValueError, match=f"episode 1, step 2.*{message}") as caught:
        read(log)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("change", "message"), [({"rewards": [0]}, "4 actions and 1 rewards"), ({"rewards": 1}, "a list")]
)
def test_a_wrong_episode_is_named(change, message):
    with pytest.raises(ValueError, match=f"episode 0.*{message}"):
        read(episodes(1)[0] | change)


class Anything(Plant):
    def __init__(self):
        self.observation_space = Tuple((Tuple((Discrete(2), Discrete(3))), Box(0, 1, (2, 2)), MultiBinary(2)))
        self.action_space = Tuple((OneOf((Box(0, 9, (2,)), Dict(gear=Discrete(3, start=1)))), MultiBinary(2)))


@pytest.mark.parametrize("kind", [Plant, Anything])
def test_traces_are_the_same_log(kind, tmp_path):
    env, log, tables = kind(), [], []
    env.action_space.seed(0)
    for seed in range(3):
        observations, actions = [], []

        def rule(env, observation, observations=observations, actions=actions):
            observations.append(observation)
            actions.append(env.action_space.sample())
            return actions[-1]

        tables.append(trace(rule, env, seed))
        infos = [{"fuel": fuel} for fuel in (1, 2, 3, 4)]
        log.append({"observations": observations, "actions": actions, "rewards": tables[-1]["reward"], "infos": infos})
    save_trace(pd.concat(tables), tmp_path / "log.csv")
    interleaved = pd.concat(tables, keys=["a", "b", "c"], names=["episode"]).sort_index(level="step")

    def content(source):
        steps = read(source, env, cost_limits={"fuel": 1})
        compact = HybridActionWrapper(kind()).action_space.layout.compact(steps.taught)
        return steps.observation, tuple(compact), steps.reward, steps.last, steps.costs.tolist() == infos * 3

    for source in tables, pd.concat(tables), interleaved, tmp_path / "log.csv":
        assert data_equivalence(content(source), content(log))


CSV = """\
step,action.kw,action.on,observation.Load[0],observation.Load[1],observation.last.0,observation.last.1,reward
0,12.5,1,250.5,3,1,0,-1
1,,0,-7,4,2,1,-2.25
"""


def table(tmp_path, text):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    return tuple(read(tmp_path / "log.csv"))[:-1]


def test_a_table_as_spreadsheets_save_it(tmp_path):
    header, *rows = CSV.splitlines()
    european = [header.replace(",", ";"), *(row.replace(",", ";").replace(".", ",") for row in rows)]
    untidy = ["\ufeff" + header.upper().replace(",", ", "), "", rows[0], ",,,,,,,", rows[1].replace(",0,", ",FALSE,")]
    for lines in european, untidy, CSV.replace(",", "\t").splitlines():
        assert data_equivalence(table(tmp_path, "\n".join(lines)), table(tmp_path, CSV))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("250.5", '"1,250"', r"row 1.*Load\[0\].*'1,250'"),
        ("action.kw", "kw", "no column 'action.kw'"),
        ("12.5", "", "episode 0, step 0.*no value for 'kw'"),
        ("1,,", "2,,", "step 2 follows step 0"),
        ("-2.25", "", "step 1.*reward"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        table(tmp_path, CSV.replace(old, new))


def test_a_table_of_no_rows_has_no_steps(tmp_path):
    (tmp_path / "log.csv").write_text(CSV.splitlines()[0])
    with pytest.raises(ValueError, match="no steps"):
        pretrain(HybridPPO("HybridPolicy", Plant()), tmp_path / "log.csv")
