"""Each of these fails without learning: an untrained agent succeeds in at most about a third of the episodes."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_hybrid import HybridActionWrapper, HybridPPO, evaluate
from tests.toy_envs import AnySpaceEnv, CueEnv, MemoryEnv, PictureEnv

QUICK_PPO = {"n_steps": 16, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3}


def success_after(steps, algorithm, env_class, policy="HybridPolicy", **options):
    env = make_vec_env(env_class, 16, wrapper_class=HybridActionWrapper)
    model = algorithm(policy, env, seed=0, **options).learn(steps)
    return evaluate(model, HybridActionWrapper(env_class()), 50, seed=99).success_rate


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (PPO, QUICK_PPO),
        (A2C, {"n_steps": 2, "learning_rate": 1e-3, "normalize_advantage": True}),
        (TRPO, {"n_steps": 16, "batch_size": 256, "target_kl": 0.05, "n_critic_updates": 4}),
        (HybridPPO, QUICK_PPO),
        (HybridPPO, QUICK_PPO | {"force_autograd": True, "separate_clipping": True}),
    ],
)
def test_choice_and_parameter_follow_the_observation(algorithm, options):
    assert success_after(4000, algorithm, CueEnv, **options) >= 0.95


def test_a_cnn_learns_from_pictures():
    assert success_after(4000, HybridPPO, PictureEnv, "CnnPolicy", **QUICK_PPO | {"learning_rate": 1e-3}) >= 0.95


def test_memory_is_learned_and_needed():
    lstm = {"lstm_hidden_size": 16, "net_arch": [32], "enable_critic_lstm": False}
    options = QUICK_PPO | {"learning_rate": 1e-2, "batch_size": 256}
    assert success_after(8000, RecurrentPPO, MemoryEnv, "HybridLstmPolicy", policy_kwargs=lstm, **options) >= 0.95
    assert success_after(8000, HybridPPO, MemoryEnv, **options) < 0.5


def test_a_shared_parameter_learns_a_value_for_each_option():
    best = [-0.6, 0.0, 0.6]
    space = Tuple((Discrete(3), Box(-1, 1, (1,))))
    env = AnySpaceEnv(space, Box(0, 1e-3, (1,)), reward=lambda a: -abs(a[1][0] - best[a[0]]), length=1)
    model = HybridPPO("HybridPolicy", env, seed=0, ent_coef_discrete=1.0, **QUICK_PPO | {"n_steps": 256}).learn(4000)
    actions = model.predict(np.zeros((600, 1)))[0]
    means = [np.mean([value for option, value in actions if option == k]) for k in range(3)]
    np.testing.assert_allclose(means, best, atol=0.12)
