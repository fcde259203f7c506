"""What ``check_env`` passes, trains; and what trains, it passes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from sb3_hybrid import HybridActionWrapper, HybridPPO, check_env
from sb3_hybrid_cli import main
from tests.random_spaces import hybrid_spaces, seeded
from tests.toy_envs import AnySpaceEnv

pytestmark = pytest.mark.filterwarnings("ignore")

SOUND = [Box(-1, 1, (2,)), Box(0, 9, (2, 2), np.float64), Box(0, 1, ()), Discrete(3, start=2), MultiBinary(3)]
SOUND += [MultiDiscrete([2, 3]), MultiDiscrete([[2, 3], [2, 2]]), MultiBinary((2, 2)), Box(0, 9, (3,), np.int64)]
UNSUPPORTED = [Text(4), Sequence(Box(0, 1)), Graph(Box(0, 1), None), OneOf((Discrete(2), Box(0, 1)))]
OBSERVATIONS = st.recursive(
    st.sampled_from(3 * SOUND + UNSUPPORTED),
    lambda parts: st.lists(parts, min_size=1, max_size=2).flatmap(
        lambda own: st.sampled_from([Tuple(own), Dict(dict(zip("ab", own, strict=False)))])
    ),
    max_leaves=3,
)
ACTIONS = hybrid_spaces().map(lambda space: space.native_space) | st.sampled_from(
    [Discrete(3), Box(-1, 1, (2,)), Tuple((Discrete(2), Box(-np.inf, np.inf))), Dict(say=Text(3))]
)
FAULTS = {
    "the old reset": (lambda observation, info: observation, None),
    "the old step": (None, lambda observation, reward, ended, _, info: (observation, reward, ended, info)),
    "no info": (None, lambda *result: (*result[:4], None)),
    "a NaN reward": (None, lambda observation, _, *rest: (observation, np.nan, *rest)),
    "two rewards": (None, lambda observation, _, *rest: (observation, np.ones(2), *rest)),
    "a reward in an array": (None, lambda observation, reward, *rest: (observation, np.float32([reward]), *rest)),
    "another shape": (None, lambda _, *rest: (np.zeros(7, np.float32), *rest)),
    "a crash": (None, lambda *_: 1 / 0),
}


class Drawn(AnySpaceEnv):
    """Each example sets ``drawn``, so that the class can be named and called with no argument."""

    drawn = None

    def __init__(self):
        actions, observations, fault = self.drawn
        super().__init__(actions, observations)
        self.after_reset, self.after_step = (each or (lambda *result: result) for each in FAULTS.get(fault, [None] * 2))

    def reset(self, *, seed=None, options=None):
        return self.after_reset(*super().reset(seed=seed))

    def step(self, action):
        return self.after_step(*super().step(action))


gym.register("Drawn-v0", Drawn, disable_env_checker=True)
WAYS = {
    "an instance": Drawn,
    "a class": lambda: Drawn,
    "an id": lambda: "Drawn-v0",
    "a wrapper": lambda: gym.wrappers.TimeLimit(Drawn(), 5),
    "our wrapper": lambda: lambda: HybridActionWrapper(Drawn()),
}
ENVS = st.tuples(ACTIONS, OBSERVATIONS, st.sampled_from([None] * 10 + list(FAULTS)))


@pytest.mark.parametrize("n_envs", [25, pytest.param(300, marks=pytest.mark.slow)])
def test_in_python(n_envs):
    seeded(n_envs)(given(ENVS, st.sampled_from(list(WAYS)))(check_and_train))()


def check_and_train(drawn, way):
    Drawn.drawn = drawn
    errors = [finding for finding in check_env(WAYS[way](), max_seconds=0.05) if finding.fatal]
    try:
        HybridPPO("HybridPolicy", WAYS[way](), preset="auto", n_steps=8, n_epochs=1, seed=0).learn(1)
    except Exception as error:
        assert errors, error
    else:
        assert not errors


@seeded(15)
@given(ENVS)
def test_in_the_command(tmp_path, monkeypatch, drawn):
    monkeypatch.setitem(check_env.__kwdefaults__, "max_seconds", 0.05)
    monkeypatch.setattr("sb3_hybrid.evaluation.callbacks.recorder.draw", lambda *_: None)
    monkeypatch.setattr("sb3_hybrid.evaluation.callbacks.recorder.save_figure", lambda *_: None)
    Drawn.drawn, name = drawn, f"{__name__}:Drawn"
    flags = ["-n", "64", "-f", str(tmp_path), "--eval-freq", "-1", "-params", "n_steps:8", "n_epochs:1"]
    assert main(["check", name]) == main(["train", "--env", name, *flags])
