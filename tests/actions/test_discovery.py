import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from sb3_hybrid import HybridActionWrapper, VecHybridActionWrapper
from sb3_hybrid.stepping.trial import repeats
from tests.actions.helpers import SIMPLE, UNIT, env_having, tiny_ppo
from tests.toy_envs import AnySpaceEnv, HandWrittenVecEnv, MaskedEnv


class InfoMaskEnv(MaskedEnv):
    """Gymnasium's convention."""

    @property
    def action_masks(self):
        raise AttributeError("action_masks")

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"action_mask": np.concatenate(self.masks).astype(np.int8)}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.concatenate(self.masks).astype(np.int8)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: HybridActionWrapper(InfoMaskEnv(), masks="info"),
        lambda: VecHybridActionWrapper(VecMonitor(DummyVecEnv([InfoMaskEnv] * 2)), masks="info"),
        lambda: VecHybridActionWrapper(gym.vector.SyncVectorEnv([InfoMaskEnv] * 2), masks="info"),
    ],
)
def test_masks_in_info_are_honoured(make):
    assert len(tiny_ppo(make()).learn(32).get_env().get_attr("actions")[0]) >= 16  # the env fails on a masked option


def test_the_copy_that_is_tried_out_honours_them_too():
    assert repeats(InfoMaskEnv())  # the env fails on a masked option


def test_masks_in_info_have_to_be_there():
    with pytest.raises(ValueError, match=r'needs info\["action_mask"\]'):
        HybridActionWrapper(AnySpaceEnv(SIMPLE), masks="info").reset()
    with pytest.raises(ValueError, match='Give "info"'):
        HybridActionWrapper(AnySpaceEnv(SIMPLE), masks=True)
    with pytest.raises(ValueError, match="first wrapper"):
        HybridActionWrapper(HybridActionWrapper(InfoMaskEnv()), masks="info")


def test_a_vec_env_may_serve_masks_through_env_method_alone():
    class Batch(HandWrittenVecEnv):
        batched_actions = False

        def get_attr(self, attr_name, indices=None):
            return [None] * self.num_envs

        def env_method(self, method_name, *args, **kwargs):
            assert method_name == "action_masks"
            return np.eye(3, dtype=bool)

    env = Batch(SIMPLE)
    tiny_ppo(env).learn(48)
    assert all([action[0] for action in batch] == [0, 1, 2] for batch in env.received)


@pytest.mark.parametrize("own", [np.ones(2), None, {"1": (0, 0)}, lambda: (0, 1), lambda joint: {"1": (0, 0)}])
def test_another_kind_of_action_bounds_is_left_alone(own):
    for wrapped in (
        HybridActionWrapper(env_having(SIMPLE, action_bounds=own)),
        VecHybridActionWrapper(DummyVecEnv([lambda: env_having(SIMPLE, action_bounds=own)])),
    ):
        assert wrapped.observation_space == Box(-1, 1, (2,))


class Bounded(AnySpaceEnv):
    def action_bounds(self):
        return {"1": (0, 0.5)}


@pytest.mark.parametrize(
    ("make", "honoured"), [(lambda: Bounded(SIMPLE), True), (lambda: env_having(SIMPLE, action_bounds=[0, 1]), False)]
)
def test_bounds_are_found_in_a_subproc_vec_env(make, honoured):
    options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    envs = VecHybridActionWrapper(make_vec_env(make, 2, **options))
    assert isinstance(envs.reset(), dict) == honoured
    envs.close()


def test_asking_before_the_first_reset_does_not_use_up_the_seeds():
    def make():
        env = env_having(SIMPLE, action_bounds=lambda: {"1": (0, 1 + env.steps)})  # steps is set by reset
        return env

    wrapped = VecHybridActionWrapper(make_vec_env(make, 2, seed=3))
    np.testing.assert_array_equal(wrapped.reset()["observation"], make_vec_env(make, 2, seed=3).reset())


def observing(mask_space, mask, actions):
    env = AnySpaceEnv(actions, Dict(state=UNIT, action_mask=mask_space))
    env.observation_space.sample = lambda: {"state": np.zeros(1, np.float32), "action_mask": mask}
    return env


def test_a_flat_mask_in_the_observation_is_refused_if_its_order_is_in_doubt():
    flat, unsorted = np.int8([1, 0, 0, 0, 0, 1]), Dict([("unit", Discrete(3)), ("target", Discrete(3))])
    for wrap in HybridActionWrapper, tiny_ppo:
        with pytest.raises(ValueError, match=r"\['unit', 'target'\] were declared in one order.*by path"):
            wrap(observing(MultiBinary(6), flat, unsorted))
    with pytest.warns(UserWarning, match=r"read in the order \['target', 'unit'\]"):
        HybridActionWrapper(observing(MultiBinary(6), flat, Dict(target=Discrete(3), unit=Discrete(3))))

    by_path = observing(
        Dict(unit=MultiBinary(3), target=MultiBinary(3)), {"unit": flat[:3], "target": flat[3:]}, unsorted
    )
    for env in HybridActionWrapper(by_path), by_path:
        model = tiny_ppo(env).learn(16)
    assert by_path.actions == [{"unit": 0, "target": 2}] * 32
    assert model.predict(by_path.reset()[0])[0] == {"unit": 0, "target": 2}
