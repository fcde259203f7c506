import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC, HybridTD3
from tests.algorithms.helpers import OURS, make
from tests.fast.helpers import disturb, random_envs
from tests.random_spaces import TANGLED, RefereedEnv, seeded
from tests.toy_envs import CueEnv

OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (50, 4)).astype(np.float32)


def build(algorithm, env, **kwargs):
    if algorithm is HybridPPO:
        return HybridPPO("HybridPolicy", env, n_steps=16, batch_size=16, n_epochs=1, seed=0, **kwargs)
    return make(algorithm, env, **kwargs)


def assert_acts_as_torch(model, observations=OBSERVATIONS):
    expected = model.policy.predict(observations, deterministic=True)[0]
    np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], expected, atol=1e-5)


@seeded(40)
@given(random_envs(), st.sampled_from([HybridPPO, HybridSAC, HybridTD3]), st.booleans())
def test_deterministic_actions_match_torch(env, algorithm, normalize):
    model = build(algorithm, env, normalize=normalize).learn(16)
    disturb(model.policy, 0.3)
    assert_acts_as_torch(model, model._last_obs)
    assert model._acting.is_bound


@pytest.mark.parametrize("algorithm", [HybridPPO, *OURS])
def test_sampling_follows_torch_under_every_constraint(algorithm):
    env, n = HybridActionWrapper(RefereedEnv(TANGLED)), 1000
    model = build(algorithm, env)
    disturb(model.policy, 0.1)
    observations = {key: np.repeat(value[None], n, 0) for key, value in env.reset(seed=3)[0].items()}
    ours, theirs = (np.vstack([each.predict(observations)[0] for _ in range(8)]) for each in (model, model.policy))
    layout = env.action_space.layout
    for flat in ours, theirs:  # what is inactive does not count
        for choice, active in enumerate(layout.active_choices(layout.choices(flat)).T):
            flat[np.ix_(~active, layout.routing.option_score_slot[layout.options_of(choice)])] = 0
    ours, theirs = (np.einsum("bi,bj->bij", flat, flat).reshape(len(flat), -1) for flat in (ours, theirs))
    assert (np.abs(ours.mean(0) - theirs.mean(0)) <= 7 * theirs.std(0) / len(ours) ** 0.5 + 2e-3).all()


def replace_weight(model, other):
    layer = next(module for module in model.policy.modules() if isinstance(module, nn.Linear))
    layer.weight = nn.Parameter(-layer.weight.detach())


def replace_data(model, other):
    for weight, new in zip(model.policy.parameters(), other.policy.parameters(), strict=True):
        weight.data = new.data.clone()


@pytest.mark.parametrize("algorithm", [HybridPPO, *OURS])
@pytest.mark.parametrize(
    "change",
    [
        lambda model, other: model.set_parameters(other.get_parameters()),
        lambda model, other: model.policy.load_state_dict(other.policy.state_dict()),
        lambda model, other: model.policy.load_state_dict(other.policy.state_dict(), assign=True),
        lambda model, other: disturb(model.policy, 0.3),
        lambda model, other: setattr(model, "policy", other.policy),
        lambda model, other: model.policy.normalizer.mean.add_(1),
        replace_weight,
        replace_data,
    ],
)
def test_predict_never_serves_stale_weights(algorithm, change):
    model, other = (build(algorithm, HybridActionWrapper(CueEnv()), normalize=True) for _ in range(2))
    disturb(model.policy, 0.1)
    disturb(other.policy, 0.3)
    before = model.predict(OBSERVATIONS, deterministic=True)[0]
    change(model, other)
    assert_acts_as_torch(model)
    assert not np.allclose(model.predict(OBSERVATIONS, deterministic=True)[0], before)


def test_a_copy_of_a_model_acts_on_its_own_weights():
    model = build(HybridPPO, HybridActionWrapper(CueEnv())).learn(16)
    assert_acts_as_torch(model)
    for duplicate in copy.deepcopy(model), pickle.loads(cloudpickle.dumps(model)):
        disturb(duplicate.policy, 0.3)
        assert_acts_as_torch(duplicate)


@pytest.mark.parametrize("algorithm", [HybridPPO, *OURS])
@pytest.mark.parametrize("force_autograd", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_predict_refuses_what_is_not_finite(algorithm, force_autograd, bad):
    with pytest.raises(ValueError, match="observation has a NaN or an infinite"):
        build(algorithm, CueEnv(), force_autograd=force_autograd).predict(np.float32([0, bad, 0, 0]))


@pytest.mark.parametrize("algorithm", [HybridPPO, *OURS])
@pytest.mark.parametrize("deterministic", [False, True])
def test_predict_refuses_spoilt_weights(algorithm, deterministic):
    model = build(algorithm, CueEnv())
    for weight in model.policy.parameters():
        weight.data.fill_(np.nan)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(OBSERVATIONS[0], deterministic=deterministic)


def test_torchs_seed_repeats_sampled_actions():
    model = build(HybridPPO, HybridActionWrapper(CueEnv()))
    first, second, third = (th.manual_seed(seed) and model.predict(OBSERVATIONS)[0] for seed in (1, 1, 2))
    assert (first == second).all() and (first != third).any()


def test_threads_get_their_own_actions():
    model = build(HybridSAC, HybridActionWrapper(CueEnv()))
    observations = np.tile(OBSERVATIONS, (20, 1))
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(lambda each: model.predict(each, deterministic=True)[0], observations))
    np.testing.assert_allclose(actions, model.predict(observations, deterministic=True)[0], atol=1e-6)
