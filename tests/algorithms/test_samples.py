"""Models and a buffer of versions 2 and 3, with the preset, every kind of constraint, and a limit on cost."""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC, VecHybridActionWrapper, evaluate, load_from_hub
from tests.algorithms.helpers import reads_pickled_samples, weights
from tests.algorithms.test_entities import EVERYTHING
from tests.algorithms.test_teams import Patrol
from tests.random_spaces import TANGLED, RefereedEnv

SAMPLES = Path(__file__).parents[1] / "samples" / "models_v2"
pytestmark = reads_pickled_samples


class FuelEnv(RefereedEnv):
    def step(self, action):
        *result, info = super().step(action)
        return *result, info | {"fuel": 1 + float(action["w"][1])}


def make_env():
    return FuelEnv(TANGLED)


@pytest.mark.filterwarnings("ignore:The limit")
@pytest.mark.parametrize(
    ("algorithm", "fuel", "multiplier"), [(HybridPPO, 4.099707, 0.599440), (HybridSAC, 4.067302, 0.088435)]
)
def test_a_model_acts_as_it_did_and_trains_on(algorithm, fuel, multiplier):
    model = algorithm.load(SAMPLES / f"{algorithm.__name__}.zip", make_env(), device="cpu")
    stats = evaluate(model, make_env(), 3, seed=0, warn=False, metrics=["fuel"])
    assert stats.metrics["fuel"].mean == pytest.approx(fuel, abs=1e-4)
    assert model.cost_multipliers == pytest.approx({"fuel": multiplier}, abs=1e-5)
    start = weights(model.policy)
    assert (weights(model.learn(96, reset_num_timesteps=False).policy) != start).any()


@pytest.mark.parametrize("wrap", [HybridActionWrapper, lambda env: VecHybridActionWrapper(DummyVecEnv([lambda: env]))])
def test_a_new_wrapper_decodes_an_old_models_actions_as_they_were(wrap):
    model = HybridPPO.load(SAMPLES / "HybridPPO.zip", wrap(make_env()), device="cpu")
    stats = evaluate(model, wrap(make_env()), 3, seed=0, warn=False, metrics=["fuel"])
    assert stats.metrics["fuel"].mean == pytest.approx(4.099707, abs=1e-4)


def test_a_new_model_finds_the_same_native_actions_in_an_old_buffer():
    old = HybridSAC.load(SAMPLES / "HybridSAC.zip", make_env(), device="cpu")
    new, found = HybridSAC("HybridPolicy", make_env(), buffer_size=10), []
    for model in old, new:
        model.load_replay_buffer(SAMPLES / "replay_buffer.pkl")
        np.random.seed(0)
        batch = model.replay_buffer.sample(30)
        actions = model.action_space.decode_batch(batch.actions.numpy(), batch.observations["action_bounds"].numpy())
        found.append([action["w"] for action in actions])
    assert old.action_space.shape != new.action_space.shape
    np.testing.assert_allclose(*found, atol=1e-5)


def test_the_buffer_holds_each_steps_cost():
    model = HybridSAC.load(SAMPLES / "HybridSAC.zip", make_env(), device="cpu")
    model.load_replay_buffer(SAMPLES / "replay_buffer.pkl")
    buffer = model.replay_buffer
    assert (buffer.pos, buffer.buffer_size) == (32, 40)
    assert buffer.costs["fuel"][[0, 8, 31], 0] == pytest.approx([1.4180055, 1.0, 1.2595086])


@pytest.mark.parametrize(
    ("name", "make", "expected"), [("entities", EVERYTHING, 4.403086), ("team", Patrol, -1.051899)]
)
def test_a_model_of_version_3_acts_as_it_did_and_trains_on(name, make, expected):
    folder = SAMPLES.with_name("models_v3") / name
    model = HybridPPO.load(folder / "model.zip", make(), device="cpu")
    for agent in model, load_from_hub(folder):
        assert evaluate(agent, make(), 3, seed=0, warn=False).returns.mean == pytest.approx(expected, abs=1e-4)
    start = weights(model.policy)
    assert (weights(model.learn(64).policy) != start).any()
