import copy
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch as th
from gymnasium.spaces import Discrete, MultiDiscrete, Tuple
from numba.experimental import jitclass
from stable_baselines3 import PPO
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_hybrid import HybridActionWrapper, HybridPolicy, HybridPPO, HybridRolloutBuffer, HybridSAC
from sb3_hybrid.policies.critic import HybridCritic
from tests.algorithms.helpers import OURS, make, weights
from tests.toy_envs import AnySpaceEnv, CueEnv, PictureEnv

TINY = {"n_steps": 32, "batch_size": 16, "n_epochs": 2, "seed": 0}


class DoubledValues(HybridPolicy):
    def evaluate_actions(self, obs, actions):
        values, log_prob, entropy = super().evaluate_actions(obs, actions)
        return 2 * values, log_prob, entropy


@pytest.mark.parametrize(
    ("arguments", "change", "reason"),
    [
        ({"policy": DoubledValues}, None, "policy is a DoubledValues"),
        ({"env": PictureEnv()}, None, "features_extractor is a SmallCNN"),
        ({"rollout_buffer_class": type("Mine", (HybridRolloutBuffer,), {})}, None, "buffer is a Mine"),
        ({"policy_kwargs": {"activation_fn": nn.GELU}}, None, "is a GELU"),
        ({"policy_kwargs": {"optimizer_class": th.optim.RMSprop}}, None, "RMSprop, not Adam"),
        ({"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}, None, "weight_decay"),
        ({}, lambda p: p.log_std.requires_grad_(False), "log_std is frozen"),
        ({}, lambda p: p.log_std.register_hook(lambda g: -g), "log_std has a hook"),
        ({}, lambda p: p.value_net.register_forward_hook(lambda m, i, o: -o), "value_net has a hook"),
        ({}, lambda p: setattr(p.value_net, "forward", p.value_net.forward), "replaced method"),
        ({}, lambda p: p.mlp_extractor.policy_net.append(nn.Tanh()), "not plain MLPs"),
        ({}, lambda p: p.register_parameter("extra", nn.Parameter(th.ones(1))), "extra or tied"),
        ({}, lambda p: p.optimizer.param_groups[0].update(maximize=True), "maximize"),
        ({}, lambda p: p.optimizer.param_groups[0]["params"].pop(0), "does not have"),
    ],
)
def test_anything_customised_goes_to_autograd(arguments, change, reason):
    model = HybridPPO(**{"policy": "HybridPolicy", "env": CueEnv()} | arguments, **TINY)
    if change:
        assert model.learn(32).update_path == "fast"
        change(model.policy)
    assert model.update_path.startswith("autograd: ") and reason in model.update_path
    assert model.learn(32).policy.action_net.weight.grad is not None


def test_an_overridden_evaluate_actions_shapes_the_loss():
    ours = HybridPPO(DoubledValues, CueEnv(), **TINY).learn(32)
    stock = PPO(DoubledValues, HybridActionWrapper(CueEnv()), **TINY).learn(32)
    np.testing.assert_allclose(ours.policy.parameters_to_vector(), stock.policy.parameters_to_vector(), atol=1e-5)


def test_observations_with_a_small_dtype():
    env = AnySpaceEnv(Tuple([Discrete(2)]), MultiDiscrete([2, 3], np.uint8))  # SB3 sizes its layers in that dtype
    assert HybridPPO("HybridPolicy", env, **TINY).learn(32).update_path == "fast"


def swap_activation(model):
    model.critic_target.activation = nn.GELU()


@pytest.mark.parametrize("algorithm", OURS)
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m: m.actor.layers[0].weight.register_hook(th.zeros_like), "hook"),
        (lambda m: m.critic.weight_0.register_post_accumulate_grad_hook(lambda _: None), "hook"),
        (lambda m: m.actor.layers[0].requires_grad_(False), "frozen"),
        (lambda m: m.critic.register_forward_hook(lambda *_: None), "hook"),
        (lambda m: setattr(m.critic, "forward", m.critic.forward), "replaced method"),
        (lambda m: setattr(m.policy, "critic_features", m.policy.critic_features), "replaced method"),
        (lambda m: setattr(m, "_autograd_backend", m._autograd_backend), "_autograd_backend is overridden"),
        (lambda m: m.critic.optimizer.register_step_pre_hook(lambda *_: None), "hook"),
        (lambda m: setattr(m.actor, "optimizer", th.optim.SGD(m.actor.parameters())), "not Adam"),
        (swap_activation, "GELU"),
    ],
)
def test_a_change_during_training_is_honoured(algorithm, change, reason):
    model = make(algorithm, CueEnv()).learn(22)
    assert model.update_path == "fast"
    change(model)
    assert model.update_path.startswith("autograd: ") and reason in model.update_path
    assert model.learn(2, reset_num_timesteps=False).critic.weight_0.grad is not None


def test_a_gradient_hook_holds_a_layer_still():
    model = make(HybridSAC, CueEnv())
    hook = model.actor.layers[0].weight.register_hook(th.zeros_like)
    before = model.actor.layers[0].weight.clone()
    assert th.equal(model.learn(25).actor.layers[0].weight, before)
    hook.remove()
    assert model.update_path == "fast"


@pytest.mark.parametrize(
    "register", [nn.modules.module.register_module_forward_hook, register_optimizer_step_post_hook]
)
def test_global_hooks_are_called(register):
    calls, model = [], make(HybridSAC, CueEnv()).learn(21)
    with register(lambda *_: calls.append(1)):
        model.train(1, 8)
    assert calls and model.update_path == "fast"


@pytest.mark.parametrize(
    ("kind", "name"),
    [(HybridCritic, "forward"), (nn.ReLU, "forward"), (th.optim.Adam, "step")],
)
def test_a_method_that_is_replaced_on_its_class_is_honoured(monkeypatch, kind, name):
    calls, original = [], getattr(kind, name)
    model = make(HybridSAC, CueEnv()).learn(21)
    monkeypatch.setattr(kind, name, lambda *args: calls.append(1) or original(*args))
    model.train(1, 8)
    assert calls


def test_a_subclass_keeps_the_engine_until_it_changes_the_update():
    class Renamed(HybridSAC):
        pass

    class Changed(HybridSAC):
        def _autograd_backend(self):
            return super()._autograd_backend()

    assert make(Renamed, CueEnv()).update_path == "fast"
    assert make(Changed, CueEnv()).update_path == "autograd: _autograd_backend is overridden"


def test_loading_an_optimisers_state_is_followed():
    model, other = (make(HybridSAC, CueEnv(), seed=seed).learn(24) for seed in (0, 1))
    model.set_parameters(copy.deepcopy(other.get_parameters()))
    model.replay_buffer = other.replay_buffer
    for each in model, other:
        each.set_random_seed(2)
        each.train(2, 8)
    assert (weights(model.policy) == weights(other.policy)).all()


def test_without_numba_autograd_runs_and_the_model_says_why():
    script = """
import sys
sys.modules["numba"] = None
from sb3_hybrid import HybridPPO
model = HybridPPO("HybridPolicy", "sb3_hybrid/Platform-v0", n_steps=64, n_epochs=1).learn(64)
assert model.action_space.native_space.contains(model.predict(model.observation_space.sample())[0])
print(model.update_path)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("autograd: Numba")


def test_a_users_own_jitclass_compiles_beside_the_engine():
    import sb3_hybrid.fast.compiler  # noqa: F401

    @jitclass([("level", numba.float64)])
    class Tank:
        def __init__(self, level):
            self.level = level

    assert Tank(2.0).level == 2
