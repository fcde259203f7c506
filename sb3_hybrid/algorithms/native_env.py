"""What lets our algorithms take a raw env, and answer in its native actions."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecMonitor,
    unwrap_vec_normalize,
    unwrap_vec_wrapper,
)

from sb3_hybrid.actions.constraints.masks import MASK_KEY, has_mask
from sb3_hybrid.actions.layout.schema import build_space, describe_space
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.adapters import adapt_env
from sb3_hybrid.actions.wrappers.adapters.roster import Roster
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader
from sb3_hybrid.actions.wrappers.inputs import ModelInputs
from sb3_hybrid.actions.wrappers.lists import has_lists
from sb3_hybrid.actions.wrappers.mismatch import describe_mismatch, differs_in_size
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter
from sb3_hybrid.actions.wrappers.vec_wrapper import VecHybridActionWrapper
from sb3_hybrid.policies.resizing import check_resizable, counts
from sb3_hybrid.stepping.making import in_this_process
from sb3_hybrid.stepping.vec_env import GroupedVecEnv


class AddedWrapper(VecHybridActionWrapper):
    """The layer that an algorithm put around a raw env by itself. It is given flat actions only."""

    def to_native(self, actions: np.ndarray) -> list[Any]:
        return self._decode(actions)


class NativeEnvMixin(BaseAlgorithm):
    """
    Mixin, listed before an SB3 algorithm.

    Inside, ``self.env`` always takes flat actions, and its observations carry any masks and moving bounds. Outside,
    ``get_env`` and ``predict`` match the user's env.
    """

    action_space: HybridActionSpace
    # These two are saved: whether the env was raw, and its observation space if that had to be changed
    _native_actions = False
    _native_observations: dict[str, Any] | None = None
    _inputs: ModelInputs
    _roster: Roster | None

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, VecEnv) and unwrap_vec_wrapper(env, AddedWrapper) is not None:
            return env
        given, env = env, adapt_env(env)
        if not isinstance(env, gym.Env | VecEnv):
            raise TypeError(f"Expected an env, a VecEnv, an id, or a function that returns an env, not {env!r}.")
        if isinstance(env, VecEnv) and env is not given and monitor_wrapper:
            env = VecMonitor(env)
        if isinstance(env.action_space, HybridActionSpace):
            return _check_wrapped(BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper))
        if (
            not has_lists(env.observation_space, spaces.Sequence)
            and not ObservationAdapter(env.observation_space).changes_space
        ):
            return AddedWrapper(BaseAlgorithm._wrap_env(env, verbose, monitor_wrapper))
        # SB3 can look for images to transpose only once the observations are converted
        if isinstance(env, gym.Env):
            env = in_this_process([Monitor(env) if monitor_wrapper and not is_wrapped(env, Monitor) else env])
        return BaseAlgorithm._wrap_env(AddedWrapper(env), verbose)

    def _setup_model(self) -> None:
        self._note_env_form()
        super()._setup_model()  # type: ignore[safe-super]

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self._note_env_form()

    @staticmethod
    def _spaces_for(saved: dict[str, Any], env: VecEnv) -> dict[str, Any]:
        """What to load in place of a saved model's spaces, to suit this wrapped env."""
        spaces_given = {"observation_space": env.observation_space, "action_space": env.action_space}
        if counts(saved["action_space"]) not in ({}, counts(env.action_space)):
            check_resizable(
                (saved["observation_space"], saved["action_space"]), (env.observation_space, env.action_space)
            )
            return spaces_given | dict.fromkeys(("observation_range", "_last_obs", "_last_original_obs"))
        if differs_in_size(saved["observation_space"], env.observation_space):
            raise ValueError(describe_mismatch(saved["observation_space"], env.observation_space, ""))
        return {}

    def _note_env_form(self) -> None:
        if self.env is not None:  # else keep what was saved
            added = self._added_wrapper()
            self._native_actions, self._native_observations = added is not None, None
            if added is not None and added.changes_observations:
                self._native_observations = describe_space(added.native_observation_space)
                if isinstance(self, OffPolicyAlgorithm) and unwrap_vec_normalize(added.venv) is not None:
                    raise ValueError(
                        "A replay buffer takes its observations from the VecNormalize, where this env's have no masks "
                        "or bounds yet. Use normalize=True instead, or put HybridActionWrapper inside the VecNormalize."
                    )
        native = None if self._native_observations is None else build_space(self._native_observations)
        self._inputs = ModelInputs(self.action_space.layout, self.observation_space, native)
        self._roster = Roster.of(self.observation_space, self.action_space)

    def _added_wrapper(self) -> AddedWrapper | None:
        return None if self.env is None else unwrap_vec_wrapper(self.env, AddedWrapper)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_inputs", "_roster"]

    def get_env(self) -> VecEnv | None:
        """The VecEnv without our own layer, so that it lines up with an evaluation env built the same way."""
        added = self._added_wrapper()
        return self.env if added is None else added.venv

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: Any = None,
        action_bounds: Any = None,
        action_totals: Any = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """
        Return an action for the env that the model was given, and the unchanged state.

        It is flat for a wrapped env and native for a raw one. A batch of native tuples or dicts is a list.
        For a PettingZoo game, it takes a dict of any agents' observations, and returns a dict of their actions.

        :param action_masks: What a raw env's ``action_masks()`` returns, or a list of those for a batch. It is
            required if the model was trained with masks, unless the observation carries them.
        :param action_bounds: The same for ``action_bounds()``.
        :param action_totals: The same for ``action_totals()``.
        """
        answers = {"action_masks": action_masks, "action_bounds": action_bounds, "action_totals": action_totals}
        if self._roster is not None and self._roster.is_by_agent(observation):
            return self._roster.predict(partial(self._act, True, deterministic), observation, **answers), state  # type: ignore[arg-type]
        return self._act(self._native_actions, deterministic, observation, **answers), state

    def _act(self, native: bool, deterministic: bool, observation: Any, **answers: Any) -> Any:
        if not self._inputs.is_plain or any(answer is not None for answer in answers.values()):
            observation = self._inputs(observation, **answers)
        flat = self._predict_flat(observation, deterministic)
        return self._to_native(flat, observation) if native else flat

    def _predict_flat(self, observation: Any, deterministic: bool) -> np.ndarray:
        """The flat action or actions, for an observation in the model's own space."""
        return self.policy.predict(observation, deterministic=deterministic)[0]

    def _to_native(self, flat: np.ndarray, observation: Any) -> Any:
        """The native action or actions, for an observation in the model's own space."""
        space, single, constraints = self.action_space, flat.ndim == 1, self._inputs.constraints
        entries = {key: np.asarray(observation[key])[None if single else ...] for key in constraints.spaces}
        actions = space.build_actions(*constraints.decode(flat[None] if single else flat, entries))
        if single:
            return actions[0]
        return actions if space.native_space.shape is None else np.array(actions)


def _check_wrapped(venv: VecEnv) -> VecEnv:
    reader = VecEnvReader(venv)
    if not has_mask(venv.observation_space) and reader.serves("action_masks"):
        raise ValueError(
            f"This env has action_masks(), but its observations have no {MASK_KEY!r}, so the policy would not see "
            "them. Put ActionMasker, and wrappers that change observations, inside HybridActionWrapper."
        )
    if reader.has("set_index_in_vec_env") and isinstance(venv.unwrapped, DummyVecEnv | SubprocVecEnv | GroupedVecEnv):
        for index in range(venv.num_envs):
            venv.env_method("set_index_in_vec_env", index, indices=index)
    return venv
