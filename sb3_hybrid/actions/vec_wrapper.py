"""The wrapper for an SB3 VecEnv."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_hybrid.actions.bounds import Bounds
from sb3_hybrid.actions.masks import MASK_KEY, Masks, has_mask
from sb3_hybrid.actions.native import encode
from sb3_hybrid.actions.observations import ObservationAdapter
from sb3_hybrid.actions.rules import ActiveWhen
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrapper import check_rewrapping, is_native

WRAP_EACH_ENV = (
    "Wrap each env, evaluation envs included: HybridActionWrapper(env), "
    "or make_vec_env(..., wrapper_class=HybridActionWrapper)."
)


def check_observations(space: spaces.Space) -> None:
    """Refuse observations that only the single-env wrapper can convert."""
    if ObservationAdapter(space).changes_space:
        raise ValueError(f"SB3 cannot take the observation space {space} as it is. {WRAP_EACH_ENV}")


class VecHybridActionWrapper(VecEnvWrapper):
    """
    :class:`HybridActionWrapper` for a whole VecEnv, which decodes all its actions at once.

    It converts actions only. ``action_masks()`` and Tuple or nested observations need the wrapper on each env.

    :param venv: The VecEnv to wrap.
    :param active_when: As for :class:`HybridActionWrapper`.
    :param bounds: As for :class:`HybridActionWrapper`.
    """

    action_space: HybridActionSpace

    def __init__(self, venv: VecEnv, active_when: ActiveWhen = None, bounds: Bounds = None):
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"VecHybridActionWrapper takes an SB3 VecEnv, not a {type(venv).__name__}. "
                "Build one with make_vec_env(), or use HybridActionWrapper for a single env."
            )
        self._masks: Masks | None = None
        self._flags: np.ndarray | None = None
        self._decodes = not isinstance(venv.action_space, HybridActionSpace)
        if isinstance(venv.action_space, HybridActionSpace):
            check_rewrapping(venv.action_space, active_when, bounds)
            super().__init__(venv)
            return

        check_observations(venv.observation_space)
        if active_when is None and venv.has_attr("active_when"):
            active_when = venv.get_attr("active_when", 0)[0]
        action_space = HybridActionSpace(venv.action_space, active_when, bounds)
        observation_space = venv.observation_space
        if has_mask(observation_space):
            assert isinstance(observation_space, spaces.Dict)
            normalizer = unwrap_vec_normalize(venv)
            if normalizer is not None and normalizer.norm_obs and MASK_KEY in (normalizer.norm_obs_keys or ()):
                raise ValueError(f"VecNormalize would corrupt {MASK_KEY!r}. Leave it out of norm_obs_keys.")
            self._masks = Masks(action_space.layout)
            self._masks.check_space(observation_space[MASK_KEY])
            # As a MultiBinary, the mask is refused by an outer VecNormalize rather than scaled
            observation_space = ObservationAdapter(observation_space, self._masks.size).space
        elif venv.has_attr("action_masks"):
            raise ValueError(f"This env has action_masks(), which must travel in its observations. {WRAP_EACH_ENV}")
        super().__init__(venv, observation_space, action_space)

    def reset(self) -> VecEnvObs:
        observations = self.venv.reset()
        self._remember_masks(observations)
        return observations

    def step_async(self, actions: Any) -> None:
        if self._decodes:
            layout = self.action_space.layout
            if is_native(actions[0]):
                flat = np.stack([encode(layout, action, check_ranges=False) for action in actions])
            else:
                flat = np.asarray(actions)
                actions = self.action_space.decode_batch(flat)
            if self._masks is not None and self._flags is not None:
                self._masks.check_legal(self._flags, layout.choices(flat))
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self._remember_masks(result[0])
        return result

    def _remember_masks(self, observations: Any) -> None:
        if self._masks is not None:
            self._flags = observations[MASK_KEY].copy()
