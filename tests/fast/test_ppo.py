import copy

import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC
from sb3_hybrid.backends.ppo import AutogradUpdate
from sb3_hybrid.buffers.rollout import Streams, merge_steps
from sb3_hybrid.fast import entities, threads
from tests.crowds import Cells, crowds
from tests.fast.helpers import assert_same_state, disturb, random_envs
from tests.random_spaces import seeded
from tests.toy_envs import CueEnv, MaskedEnv

TINY = {"n_steps": 32, "batch_size": 16, "n_epochs": 2, "seed": 0}
OPTIONS = st.fixed_dictionaries(
    {
        "separate_clipping": st.booleans(),
        "kl_coef": st.sampled_from([None, 1.5]),
        "normalize": st.booleans(),
        "normalize_advantage": st.booleans(),
        "clip_range_vf": st.sampled_from([None, 0.1]),
        "ent_coef_discrete": st.sampled_from([0, 0.3]),
        "ent_coef_continuous": st.sampled_from([0, 0.2]),
        "bounds_coef": st.sampled_from([0, 2]),
        "max_grad_norm": st.sampled_from([0.1, 100]),
        "critic_learning_rate": st.sampled_from([None, 3e-3]),
        "policy_kwargs": st.fixed_dictionaries(
            {
                "net_arch": st.sampled_from([[], [8], {"pi": [37, 5], "vf": [6]}]),
                "activation_fn": st.sampled_from([nn.Tanh, nn.ReLU, nn.SiLU]),
                "state_dependent_std": st.booleans(),
                "log_std_init": st.sampled_from([-1, 0]),
            }
        ),
    }
)


@seeded(60)
@given(random_envs() | crowds().map(HybridActionWrapper), OPTIONS)
def test_losses_gradients_and_weights_match_autograd(env, options):
    if has_entities := bool(env.action_space.layout.entities):
        options["policy_kwargs"]["net_arch"] = options["policy_kwargs"]["net_arch"] or [4, 5, 6]
    model = HybridPPO("HybridPolicy", env, **TINY | {"batch_size": 20, "n_steps": 40}, **options)
    assert model.learn(40).update_path == "fast"
    disturb(model.policy, 0.1)  # so that some ratios and values are clipped
    last = model.policy.mlp_extractor.policy_net.heads[-1] if has_entities else model.policy.action_net
    last.bias.data[1::2] += 1.4 * bool(options["bounds_coef"])  # and some means are out of range
    reference, settings = copy.deepcopy(model), model._current_settings()
    n_streams = sum(len(streams) for _, streams in model.policy.value_heads())
    credit = model._credit(Streams(*np.random.default_rng(0).normal(size=(3, 40, 1, n_streams))))
    fast = model._backend().update(model.rollout_buffer, credit, settings)
    autograd = AutogradUpdate(reference.policy, model.rollout_buffer, credit, settings)

    for rows in (np.arange(20), np.arange(31, 19, -1), np.array([5])):
        np.testing.assert_allclose(fast.evaluate(rows), autograd.evaluate(rows), rtol=1e-3, atol=1e-4)
        assert fast.step() and autograd.step()
    assert_same_state(model, reference)


@seeded(25)
@given(random_envs() | crowds().map(HybridActionWrapper), st.booleans(), st.booleans())
def test_a_rollout_holds_the_policys_values_and_log_probabilities(env, normalize, state_dependent_std):
    policy_kwargs = {"state_dependent_std": state_dependent_std}
    model = HybridPPO("HybridPolicy", env, normalize=normalize, policy_kwargs=policy_kwargs, **TINY).learn(32)
    disturb(model.policy, 0.1)
    buffer = model.rollout_buffer
    model.collect_rollouts(model.env, model._init_callback(None), buffer, 32)
    batch = buffer.get_parts(np.arange(32))
    with th.no_grad():
        values, log_prob, _ = model.policy.evaluate_parts(batch.observations, batch.actions)
    th.testing.assert_close((values.flatten(), log_prob), (batch.old_values, batch.old_log_prob), rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(merge_steps(buffer.log_probs), sum(batch.old_log_prob))


@pytest.mark.parametrize("algorithm", [HybridPPO, HybridSAC])
def test_chunks_and_a_second_thread_change_nothing(algorithm, monkeypatch):
    def train():
        options = TINY if algorithm is HybridPPO else {"learning_starts": 28, "batch_size": 16, "seed": 0}
        options = options | {"policy_kwargs": {"optimizer_kwargs": {"eps": 1e-3}}}
        model = algorithm("HybridPolicy", Cells("entities", "pairs", "graph"), **options).learn(32)
        assert model.update_path == "fast"
        return model.policy.parameters_to_vector()

    whole = train()
    monkeypatch.setattr(entities, "CHUNK", 10_000)
    monkeypatch.setattr(threads, "LEAST_WORK", 0)
    monkeypatch.setattr(th, "get_num_threads", lambda: 2)
    np.testing.assert_allclose(train(), whole, atol=1e-5)


@pytest.mark.parametrize("target_kl", [None, 0.002])
def test_a_saved_model_trains_and_logs_the_same_on_either_path(tmp_path, target_kl):
    options = TINY | {"n_epochs": 10, "learning_rate": lambda left: 0.003, "ent_coef": 0.01, "target_kl": target_kl}
    first = HybridPPO("HybridPolicy", CueEnv(), force_autograd=True, **options).learn(32)
    first.save(tmp_path / "model")
    first.policy.set_training_mode(False)
    first.collect_rollouts(first.env, first._init_callback(None), first.rollout_buffer, 32)
    models = [HybridPPO.load(tmp_path / "model", CueEnv(), force_autograd=forced) for forced in (False, True)]
    for model in models:
        model.set_logger(copy.deepcopy(first.logger))
        model.rollout_buffer = first.rollout_buffer
        np.random.seed(0)
        model.train()
    fast, autograd = models
    assert (fast.update_path, autograd.update_path) == ("fast", "autograd: force_autograd=True")
    assert (fast._n_updates < 20) == (target_kl is not None)
    assert fast.logger.name_to_value == pytest.approx(autograd.logger.name_to_value, abs=1e-4)
    fast.save(tmp_path / "fast")
    back = HybridPPO.load(tmp_path / "fast", force_autograd=True)
    th.testing.assert_close(back.policy.state_dict(), autograd.policy.state_dict(), rtol=0, atol=1e-4)
    states = (model.policy.optimizer.state_dict()["state"] for model in (back, autograd))
    th.testing.assert_close(*states, rtol=1e-2, atol=1e-5)


class Spy(BaseCallback):
    def _on_training_start(self):
        self.steps = []

    def _on_step(self):
        names = ["actions", "clipped_actions", "values", "log_probs", "obs_tensor", "rewards", "dones", "n_steps"]
        self.steps.append({name: self.locals[name] for name in names})
        with th.no_grad():
            values, log_probs, _ = self.model.policy.evaluate_actions(
                self.locals["obs_tensor"], th.tensor(self.locals["actions"])
            )
        th.testing.assert_close((self.locals["values"], self.locals["log_probs"]), (values, log_probs))
        return self.num_timesteps < 80


def test_callbacks_see_the_same_and_change_nothing():
    def run(callback, steps, algorithm=HybridPPO):
        env = make_vec_env(MaskedEnv, 2, wrapper_class=HybridActionWrapper)
        return algorithm("HybridPolicy", env, **TINY).learn(steps, callback)

    fast, stock = Spy(), Spy()
    watched = run(fast, 1000)
    assert watched.num_timesteps == run(stock, 1000, PPO).num_timesteps == 80
    assert set(stock.locals) - {"idx", "done", "terminal_obs", "terminal_value"} <= set(fast.locals)
    for name, theirs in stock.steps[-1].items():
        ours = fast.steps[-1][name]
        assert (type(ours), np.shape(ours), getattr(ours, "dtype", 0)) == (
            type(theirs),
            np.shape(theirs),
            getattr(theirs, "dtype", 0),
        )
    assert [step["n_steps"] for step in fast.steps] == [step["n_steps"] for step in stock.steps]
    np.testing.assert_array_equal(watched.policy.parameters_to_vector(), run(None, 64).policy.parameters_to_vector())
