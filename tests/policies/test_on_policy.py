import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformReward
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO

from sb3_hybrid import HybridActionWrapper, HybridPPO
from tests.toy_envs import AnySpaceEnv, CueEnv, MaskedEnv, PictureEnv

TINY = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "seed": 0}


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (PPO, "HybridPolicy", {"share_features_extractor": False}),
        (RecurrentPPO, "HybridLstmPolicy", {"lstm_hidden_size": 4, "n_lstm_layers": 2}),
        (RecurrentPPO, "HybridLstmPolicy", {"lstm_hidden_size": 4, "shared_lstm": True, "enable_critic_lstm": False}),
    ],
)
def test_a_policy_can_be_copied_and_saved_alone(tmp_path, algorithm, policy, options):
    env = HybridActionWrapper(CueEnv())
    policy = algorithm(policy, env, policy_kwargs=options, **TINY).learn(8).policy
    policy.save(tmp_path / "policy.pt")
    observation = env.reset()[0]
    for duplicate in (copy.deepcopy(policy), type(policy).load(tmp_path / "policy.pt")):
        np.testing.assert_equal(*(p.predict(observation, deterministic=True) for p in (policy, duplicate)))


def test_the_prior_sets_the_first_probabilities():
    def probabilities(prior):
        env = AnySpaceEnv(Dict(a=Discrete(2), b=Discrete(3), x=Box(0, 1, (1,))))
        policy = HybridPPO("HybridPolicy", env, policy_kwargs={"option_prior": prior}).policy
        return policy.get_distribution(th.zeros(1, 2)).option_log_probs_given(None).exp()[0].tolist()

    assert probabilities({"b": [8, 1, 1]}) == pytest.approx([0.5, 0.5, 0.8, 0.1, 0.1])
    for prior, message in [([1, 2], "which choice"), ({"b": [1, 0, 1]}, "3 positive"), ({"x": [1]}, "not a single")]:
        with pytest.raises(ValueError, match=message):
            probabilities(prior)


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, HybridPPO])
def test_refusals(algorithm):
    if algorithm is not HybridPPO:
        with pytest.raises(TypeError, match=r"HybridActionWrapper\(env\)"):
            algorithm("HybridPolicy", gym.make("Pendulum-v1"))
    with pytest.raises(ValueError, match=r"gSDE.*use_sde=False"):
        algorithm("HybridPolicy", HybridActionWrapper(CueEnv()), use_sde=True)


def test_no_tensor_is_left_on_the_cpu():
    # The meta device stands in for a GPU: it has no values, but refuses to mix with CPU tensors as CUDA does
    env = HybridActionWrapper(AnySpaceEnv(Dict(a=Discrete(2), b=Discrete(3), x=Box(0, 1, (1,)))), {"b": {"a": [1]}})
    policy = PPO("HybridPolicy", env).policy.to("meta")
    observations = th.zeros(5, 2, device="meta")
    actions = policy(observations)[0]
    results = [
        actions,
        *policy.evaluate_actions(observations, actions),
        policy.get_distribution(observations).entropy(),
    ]
    assert {result.device.type for result in results} == {"meta"}


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("env_class", [MaskedEnv, PictureEnv])
@pytest.mark.parametrize("algorithm", [PPO, HybridPPO])
def test_cuda(algorithm, env_class):
    env = HybridActionWrapper(env_class())
    model = algorithm("HybridPolicy", env, device="cuda", **TINY).learn(16)
    assert model.policy.device.type == "cuda"
    assert env.action_space.contains(model.predict(env.reset()[0])[0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("algorithm", "policy"), [(PPO, "HybridPolicy"), (HybridPPO, "HybridPolicy"), (RecurrentPPO, "HybridLstmPolicy")]
)
def test_nan_weights_are_an_error_even_if_the_first_option_has_no_parameter(algorithm, policy):
    env = AnySpaceEnv(Dict(a=Discrete(2), x=Box(0, 1, (1,))), reward=lambda action: 0)
    with pytest.raises(ValueError, match=r"weights NaN|gradient is NaN"):
        algorithm(policy, TransformReward(HybridActionWrapper(env, {"x": {"a": [1]}}), lambda _: np.nan), **TINY).learn(
            16
        )
