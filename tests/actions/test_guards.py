import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from sb3_contrib import TRPO
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_hybrid import HybridActionWrapper, HybridSAC
from tests.actions.helpers import SIMPLE, tiny_ppo
from tests.toy_envs import AnySpaceEnv


class Glitch(AnySpaceEnv):
    """Gives one bad value: in a reward, in an observation, in an episode's last one or in its first."""

    def __init__(self, where=None, value=np.nan):
        super().__init__(SIMPLE)
        self.where, self.value = where, value

    def spoil(self, where, step, normal):
        return normal + self.value if (self.where, len(self.actions)) == (where, step) else normal

    def reset(self, **kwargs):
        return self.spoil("first", 9, super().reset(**kwargs)[0]), {}

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return (
            self.spoil("last", 12, self.spoil("observation", 11, observation)),
            self.spoil("reward", 11, reward),
            *rest,
        )


def pair(where, value, wrap=lambda env: env):
    return [lambda: wrap(Glitch()), lambda: wrap(Glitch(where, value))]


STACKS = {
    "raw": lambda *bad: DummyVecEnv(pair(*bad)),
    "raw behind VecNormalize": lambda *bad: VecNormalize(DummyVecEnv(pair(*bad))),
    "wrapped": lambda *bad: VecNormalize(DummyVecEnv(pair(*bad, HybridActionWrapper))),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize(
    ("where", "value"),
    [("reward", np.nan), ("reward", -np.inf), ("observation", np.inf), ("first", np.nan), ("last", np.nan)],
)
def test_a_bad_value_stops_training_before_anything_is_spoilt(stack, where, value):
    env = STACKS[stack](where, value)
    model = tiny_ppo(env)
    with pytest.raises(
        ValueError, match=rf"Glitch .*gave an? {'reward' if where == 'reward' else 'observation'}"
    ) as caught:
        model.learn(32)
    assert "env 1" in str(caught.getrepr(style="native")).lower()
    env.close()
    moments = [env.obs_rms, env.ret_rms] if isinstance(env, VecNormalize) else []
    assert all(np.isfinite([each.mean, each.var]).all() for each in moments)
    assert np.isfinite(model.policy.parameters_to_vector()).all()


@pytest.mark.parametrize(
    ("algorithm", "options"), [(TRPO, {"n_steps": 16, "batch_size": 16}), (SAC, {}), (HybridSAC, {})]
)
def test_other_algorithms_stop_too(algorithm, options):
    env = Glitch("reward")
    env.spec = gym.envs.registration.EnvSpec("Glitch-v3")
    with pytest.raises(ValueError, match=r"Glitch-v3 .*gave a reward of nan"):
        algorithm("HybridPolicy", HybridActionWrapper(env), **options).learn(16)


def test_the_message_says_where_in_the_observation():
    env = AnySpaceEnv(SIMPLE, Dict(arm=Tuple((Discrete(2), Box(-1, 1, (3,))))))
    env.observation_space.sample = lambda: {"arm": (0, [0, 0, -np.inf])}
    with pytest.raises(ValueError, match="observation with -inf at index 2 of 'arm/1'"):
        HybridActionWrapper(env).reset()


class Drifting(AnySpaceEnv):
    def __init__(self, change, info=None):
        super().__init__(Dict(verb=Discrete(3), spend=Box(0, 1, (1,))))
        self.change, self.info = change, info or {}

    def step(self, action):
        result = super().step(self.action_space.sample())
        if self.steps == 2:
            self.change(self)
        return *result[:4], self.info


@pytest.mark.parametrize("wrap", [HybridActionWrapper, lambda env: env])
@pytest.mark.parametrize(
    ("change", "info", "advice"),
    [
        (lambda env: env.action_space["spend"].high.fill(0.5), None, "action_bounds()"),
        (
            lambda env: setattr(env, "action_space", Dict(verb=Discrete(3), spend=Box(0, 2, (1,)))),
            None,
            "action_bounds()",
        ),
        (lambda env: None, {"action_mask": np.ones(3)}, 'masks="info"'),
        (lambda env: setattr(env, "action_space", Dict(verb=Discrete(3), spend=Box(0, 1, (1,)))), None, None),
    ],
)
def test_an_ignored_constraint_gets_one_warning(wrap, change, info, advice, recwarn):
    tiny_ppo(wrap(Drifting(change, info))).learn(16)
    assert [advice in str(warning.message) for warning in recwarn if "ignored" in str(warning.message)] == [
        True
    ] * bool(advice)
