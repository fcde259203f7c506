import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from sb3_contrib.common.maskable.evaluation import evaluate_policy as maskable_evaluate_policy
from sb3_contrib.common.maskable.utils import get_action_masks
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from examples.envs.courier import Courier
from sb3_hybrid import HybridActionWrapper, HybridPPO, HybridSAC
from tests.actions.helpers import SIMPLE, TINY, UNIT, env_having, tiny_ppo
from tests.random_spaces import TANGLED, RefereedEnv
from tests.toy_envs import AnySpaceEnv, MaskedEnv


def test_a_raw_env_with_every_constraint(tmp_path):
    env = RefereedEnv(TANGLED)
    tiny_ppo(env).learn(16).save(tmp_path / "model")
    model = HybridPPO.load(tmp_path / "model")
    for seed in range(10):
        observation = env.reset(seed=seed)[0]
        env.step(model.predict(observation, action_masks=env.action_masks(), action_bounds=env.action_bounds())[0])
    with pytest.raises(ValueError, match=r"trained with action_masks\(\)"):
        model.predict(observation, action_bounds=env.action_bounds())
    with pytest.raises(ValueError, match=r"trained with action_bounds\(\)"):
        model.predict(observation, action_masks=env.action_masks())

    envs = make_vec_env(lambda: RefereedEnv(TANGLED), 3)
    observations = envs.reset()
    asked = {name: envs.env_method(name) for name in ("action_masks", "action_bounds")}
    envs.step(model.predict(observations, **asked)[0])
    with pytest.raises(ValueError, match="needs a list of 3 action_bounds"):
        model.predict(observations, **asked | {"action_bounds": {}})


@pytest.mark.parametrize(
    ("space", "mask", "only"),
    [
        (Discrete(3, start=5), [0, 0, 1], 7),
        (MultiDiscrete([2, 3]), [0, 1, 1, 0, 0], [1, 0]),
        (MultiBinary(2), [0, 1, 1, 0], [1, 0]),
    ],
)
def test_code_written_for_maskable_ppo_runs(space, mask, only):
    envs = make_vec_env(lambda: ActionMasker(AnySpaceEnv(space), lambda env: np.array(mask, bool)), 2)
    model = HybridPPO("MlpPolicy", envs, **TINY).learn(32)
    assert np.array_equal(envs.get_attr("actions")[0], [only] * 16)
    actions, _ = model.predict(envs.reset(), action_masks=get_action_masks(envs))
    assert actions.tolist() == [only] * 2
    assert model.predict(envs.reset()[0], action_masks=mask)[0].tolist() == only
    assert maskable_evaluate_policy(model, envs, 2, return_episode_rewards=True)[1] == [3, 3]


def test_a_wrapped_envs_model_takes_either_form():
    env = HybridActionWrapper(MaskedEnv())
    model, observation = tiny_ppo(env), env.reset(seed=0)[0]
    for given in observation, observation["observation"]:
        flat = model.predict(given, action_masks=[0, 0, 0, 1, 0, 1, 0])[0]
        assert env.action_space.decode(flat)[:2] == (3, 1)


def test_what_a_model_was_not_trained_with_is_refused():
    with pytest.raises(ValueError, match=r"trained without action_masks\(\)"):
        tiny_ppo(AnySpaceEnv(SIMPLE)).predict(np.zeros(2), action_masks=[1, 0, 0])


def test_a_bare_box_is_taken_raw_if_it_has_constraints():
    model = tiny_ppo(env_having(Box(0, 5, (3,)), sums_to={"": 4})).learn(16)
    assert model.predict(np.zeros((5, 2)))[0].sum(1) == pytest.approx([4] * 5)


@pytest.mark.parametrize(
    "observations",
    [
        Tuple((UNIT, Discrete(5, start=-2))),
        Dict(eye=Dict(rgb=Box(0, 255, (8, 8, 3), np.uint8)), hand=Tuple((UNIT, UNIT))),
        Dict(floor=Discrete(3, start=1)),
        Box(0, 255, (8, 8, 3), np.uint8),
    ],
)
def test_raw_observations_give_the_action_that_wrapped_ones_do(observations, tmp_path):
    def make():
        return env_having(SIMPLE, observations, action_masks=lambda: [0, 1, 1])

    tiny_ppo(make()).learn(16).save(tmp_path / "model")
    raw, wrapped = make(), HybridActionWrapper(make())
    native = HybridPPO.load(tmp_path / "model").predict(
        raw.reset(seed=1)[0], deterministic=True, action_masks=[0, 1, 1]
    )
    flat = HybridPPO.load(tmp_path / "model", wrapped).predict(wrapped.reset(seed=1)[0], deterministic=True)
    assert native[0] == wrapped.action_space.decode(flat[0])


def test_vec_normalize_around_a_raw_masked_env():
    tiny_ppo(VecNormalize(DummyVecEnv([MaskedEnv]))).learn(16)
    with pytest.raises(ValueError, match="normalize=True"):
        HybridSAC("HybridPolicy", VecNormalize(DummyVecEnv([MaskedEnv])), buffer_size=10)


def test_an_observation_in_the_wrong_form_is_explained():
    model, (observation, info) = tiny_ppo(Courier()), Courier().reset(seed=0)
    with pytest.raises(ValueError, match="what reset"):
        model.predict((observation, info))
    with pytest.raises(ValueError, match=r"observation\['orders'\] has items of another shape"):
        model.predict(observation | {"orders": [np.zeros(4)]})


def test_each_env_of_a_batch_may_give_its_masks_in_another_form():
    env = env_having(Tuple([Discrete(2)] * 2), action_masks=dict, drawn_after={"1": "0"})
    model = HybridPPO("HybridPolicy", env, **TINY)
    masks = [{"1": [[0, 0], [1, 0]]}, np.array([1, 0, 0, 1]), (None, [[0, 0], [0, 1]])]
    assert model.predict(np.zeros((3, 2), np.float32), action_masks=masks)[0] == [(1, 0), (0, 1), (1, 1)]
    env = env_having(Tuple([Discrete(2)] * 2), action_masks=dict, active_when={"1": {"0": [1]}})
    with pytest.raises(ValueError, match="no legal option for '1', which is active"):
        HybridPPO("HybridPolicy", env, **TINY).predict(np.zeros(2, np.float32), action_masks=[0, 1, 0, 0])
