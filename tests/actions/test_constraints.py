"""Masks, followers, moving bounds and sums together, through every kind of algorithm."""

import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridPPO, VecHybridActionWrapper
from sb3_hybrid.actions.constraints.constraints import Constraints
from sb3_hybrid.actions.layout.layout import Layout
from tests.random_spaces import TANGLED, RefereedEnv, constrained_spaces, seeded

TINY = {"n_steps": 16, "seed": 0, "policy_kwargs": {"net_arch": [8]}}
PPO_OPTIONS = TINY | {"batch_size": 16, "n_epochs": 1, "ent_coef": 0.1}
ALGORITHMS = {
    "ppo": lambda env: PPO("HybridPolicy", env, **PPO_OPTIONS),
    "a2c": lambda env: A2C("HybridPolicy", env, **TINY),
    "trpo": lambda env: TRPO("HybridPolicy", env, batch_size=16, cg_max_steps=3, n_critic_updates=1, **TINY),
    "lstm": lambda env: RecurrentPPO(
        "HybridLstmPolicy", env, **PPO_OPTIONS | {"policy_kwargs": {"lstm_hidden_size": 8}}
    ),
    "autograd": lambda env: HybridPPO("HybridPolicy", env, force_autograd=True, **PPO_OPTIONS),
}


def tangled_envs(**options):
    return make_vec_env(lambda: RefereedEnv(TANGLED), 2, seed=0, **options)


@seeded(10)
@given(constrained_spaces())
def test_no_env_receives_an_illegal_action(space):
    env = HybridActionWrapper(RefereedEnv(space))
    assert env.action_space == space
    model = ALGORITHMS["ppo"](env).learn(16)
    assert len(env.unwrapped.actions) == 16 and np.isfinite(model.policy.parameters_to_vector()).all()


@seeded(40)
@given(constrained_spaces(), st.integers(0, 100))
def test_the_wrapper_refuses_exactly_the_illegal_actions_and_encodes_the_others(space, seed):
    env = HybridActionWrapper(RefereedEnv(space))
    entries = {key: value[None] for key, value in env.reset(seed=seed)[0].items()}
    referee, constraints = env.unwrapped.referee, Constraints.carried_by(env.observation_space, space.layout)
    for flat in np.random.default_rng(seed).normal(size=(12, *space.shape)).astype(np.float32):
        action = space.decode(flat, referee.bounds)
        if not referee.allows({path: int(np.ravel(action[path[0]])[0]) for path in referee.choices}):
            with pytest.raises(ValueError, match="masked option"):
                constraints.decode(flat[None], entries)
            continue
        referee.check(action)
        again = space.decode(constraints.encode([action], entries)[0], entries["action_bounds"][0])
        assert all(again[key] == pytest.approx(action[key], abs=1e-5) for key in action)


@seeded(20)
@given(constrained_spaces(), st.integers(0, 100))
def test_random_actions_are_legal(space, seed):
    env = HybridActionWrapper(RefereedEnv(space))
    entries = {key: np.array([value] * 20) for key, value in env.reset(seed=seed)[0].items()}
    flat = Constraints.carried_by(env.observation_space, space.layout).sample(np.random.default_rng(seed), 20, entries)
    for action in space.decode_batch(flat, entries["action_bounds"]):
        env.unwrapped.referee.check(action)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_on_policy_algorithm_trains_saves_and_loads(name, tmp_path):
    env = tangled_envs(wrapper_class=HybridActionWrapper)
    model = ALGORITHMS[name](env)
    before = model.policy.follower_net.embedding.clone()
    model.learn(64).save(tmp_path / "model")
    assert (model.policy.follower_net.embedding != before).any()
    assert np.isfinite(model.policy.parameters_to_vector()).all()
    observations = env.reset()
    actions = [each.predict(observations, deterministic=True)[0] for each in (model, model.load(tmp_path / "model"))]
    np.testing.assert_array_equal(*actions)
    env.step(actions[1])


@pytest.mark.parametrize("options", [{}, {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}])
def test_both_wrappers_give_the_same_run(options):
    envs = VecHybridActionWrapper(tangled_envs(**options)), tangled_envs(wrapper_class=HybridActionWrapper)
    assert envs[0].observation_space == envs[1].observation_space
    actions = []
    for env in envs:
        ALGORITHMS["ppo"](env).learn(32)
        actions.append(env.get_attr("actions"))
        env.close()
    np.testing.assert_equal(*actions)


def test_observations_are_in_their_space():
    class Repeating(HybridActionWrapper):
        """SB3's checker plays random actions."""

        def step(self, action):
            return *self.reset()[:1], 0.0, False, False, {}

    with pytest.warns(UserWarning, match="action_bounds has an unconventional shape"):
        check_env(Repeating(RefereedEnv(TANGLED)))


def test_vec_normalize_may_scale_the_bounds_but_not_the_tables():
    env = tangled_envs(wrapper_class=HybridActionWrapper)
    ALGORITHMS["ppo"](VecNormalize(env, norm_obs_keys=["observation", "action_bounds"])).learn(32)
    with pytest.raises(ValueError, match=r"'action_mask_tables'.*norm_obs_keys"):
        ALGORITHMS["ppo"](VecNormalize(env, norm_obs_keys=["observation", "action_mask_tables"])).learn(32)


@seeded(20)
@given(constrained_spaces())
def test_the_description_holds_the_constraints(space):
    description = json.loads(json.dumps(space.layout.description, allow_nan=False))
    assert Layout.from_description(description) == space.layout == pickle.loads(pickle.dumps(space)).layout
    for option in "drawn_after", "sums_to":
        assert Layout.from_description(description | {option: {}}) != space.layout


def test_a_wrapped_env_can_be_pickled_and_copied():
    env = HybridActionWrapper(RefereedEnv(TANGLED))
    for duplicate in pickle.loads(pickle.dumps(env)), copy.deepcopy(env):
        np.testing.assert_equal(duplicate.reset(seed=0), env.reset(seed=0))


def test_training_may_go_on_in_envs_that_are_not_reset():
    model = ALGORITHMS["autograd"](tangled_envs()).learn(32)
    for _ in range(3):
        model.set_env(model.get_env(), force_reset=False)
        model.learn(32, reset_num_timesteps=False)
    assert [len(actions) for actions in model.get_env().get_attr("actions")] == [64, 64]
