import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC

from sb3_hybrid import PDQN, HybridActionWrapper, HybridPPO, HybridSAC, HybridTD3, explain
from tests.fast.helpers import disturb
from tests.random_spaces import TANGLED, RefereedEnv
from tests.toy_envs import CueEnv


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC, HybridTD3, PDQN])
def test_it_gives_predicts_action_under_every_constraint(algorithm):
    env = RefereedEnv(TANGLED)
    model = algorithm("HybridPolicy", env, seed=0)
    disturb(model.policy, 0.05)
    observation = env.reset(seed=0)[0]
    asked = {"action_masks": env.action_masks(), "action_bounds": env.action_bounds()}
    explanation, action = explain(model, observation, **asked), model.predict(observation, None, None, True, **asked)[0]
    np.testing.assert_allclose(TANGLED.encode(explanation.action), TANGLED.encode(action), atol=1e-4)
    env.step(explanation.action)
    for probabilities in explanation.probabilities.values():
        assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert not explanation.probabilities["a"][~np.array(asked["action_masks"]["a"], bool)].any()
    with pytest.raises(ValueError, match="action_masks"):
        explain(model, observation)


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_probabilities_are_those_of_sampled_actions(algorithm):
    model = algorithm("HybridPolicy", CueEnv(), policy_kwargs={"option_prior": [6, 3, 1]}, seed=0)
    observation = np.zeros(4, np.float32)
    sampled = np.bincount([choice for choice, _ in model.predict(np.tile(observation, (1000, 1)))[0]]) / 1000
    (probabilities,) = explain(model, observation).probabilities.values()
    np.testing.assert_allclose([probabilities, sampled], [[0.6, 0.3, 0.1]] * 2, atol=0.05)


def test_the_table_has_each_options_parameters_in_native_units():
    model = HybridPPO("HybridPolicy", CueEnv(), policy_kwargs={"option_prior": [1, 1, 2]})
    _, first, second, third, value = str(explain(model, np.zeros(4, np.float32))).splitlines()
    assert first.endswith("= 5") and second.endswith("= 0") and third.endswith("= 150")
    assert third.startswith("*") and "0.500" in third and value == "value: 0"


@pytest.mark.parametrize(
    ("algorithm", "policy"), [(PPO, "HybridPolicy"), (SAC, "HybridPolicy"), (RecurrentPPO, "HybridLstmPolicy")]
)
def test_stock_algorithms_are_explained_in_native_actions(algorithm, policy):
    env = HybridActionWrapper(CueEnv())
    model, observation = algorithm(policy, env, seed=0), env.reset(seed=0)[0]
    choice, parameters = explain(model, observation).action
    expected = env.action_space.decode(model.predict(observation, deterministic=True)[0])
    assert choice == expected[0] and parameters[choice] == pytest.approx(expected[1][choice], abs=1e-3)


def test_a_batch_and_a_plain_model_are_refused():
    with pytest.raises(ValueError, match="one observation"):
        explain(HybridPPO("HybridPolicy", CueEnv()), np.zeros((2, 4), np.float32))
    with pytest.raises(TypeError, match="HybridPolicy"):
        explain(PPO("MlpPolicy", "CartPole-v1"), np.zeros(4))
