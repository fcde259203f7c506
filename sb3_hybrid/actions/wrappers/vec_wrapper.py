"""The wrapper for an SB3 VecEnv."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.active_when import ActiveWhen
from sb3_hybrid.actions.layout.bounds import Bounds
from sb3_hybrid.actions.layout.entities import Declaration
from sb3_hybrid.actions.layout.order import AllDifferent, DrawnAfter
from sb3_hybrid.actions.layout.sums import SumsTo
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.adapters import adapt_env
from sb3_hybrid.actions.wrappers.adapters.base import stack, take_row, takes_batches
from sb3_hybrid.actions.wrappers.codec import Codec
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader, check_rewrapping
from sb3_hybrid.actions.wrappers.guards import NormalizerGuard

Infos = list[dict[str, Any]]


class VecHybridActionWrapper(VecEnvWrapper):
    """
    :class:`HybridActionWrapper` for a whole VecEnv, which decodes all its actions at once.

    Masks, moving bounds and totals are read with ``env_method``, as MaskablePPO does. A VecEnv has reset an env
    before it can be asked, so an episode's last observation carries those of the step before.

    :param venv: An SB3 VecEnv, a Gymnasium ``VectorEnv``, or one of SuperSuit's vector envs.
    :param active_when: As for :class:`HybridActionWrapper`. So are ``bounds``, ``drawn_after``, ``sums_to``,
        ``all_different``, ``entities`` and ``masks``.
    :param batched_actions: True if ``venv`` takes a tuple or dict of arrays with a row for each env, and False if it
        takes a list with an action for each. By default, its attribute of this name.
    """

    action_space: HybridActionSpace

    def __init__(
        self,
        venv: VecEnv,
        active_when: ActiveWhen = None,
        bounds: Bounds = None,
        *,
        drawn_after: DrawnAfter = None,
        sums_to: SumsTo = None,
        entities: Declaration = None,
        all_different: AllDifferent = None,
        masks: Literal["info"] | None = None,
        batched_actions: bool | None = None,
    ):
        venv = adapt_env(venv)
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"VecHybridActionWrapper takes an SB3 VecEnv, not a {type(venv).__name__}. "
                "Build one with make_vec_env(), or use HybridActionWrapper for a single env."
            )
        options: dict[str, Any] = {"active_when": active_when, "bounds": bounds, "drawn_after": drawn_after}
        options |= {"sums_to": sums_to, "entities": entities, "all_different": all_different}
        reader = VecEnvReader(venv)
        self._converts = not isinstance(venv.action_space, HybridActionSpace)
        if not self._converts:
            check_rewrapping(reader, masks, options)
            super().__init__(venv)
            return

        self._codec = codec = Codec(reader, masks, options)
        self._sends_batches = takes_batches(venv) if batched_actions is None else batched_actions
        normalizer = unwrap_vec_normalize(venv)
        self._normalizer_guard = None if normalizer is None else NormalizerGuard(normalizer, reader.name)
        if normalizer is not None and normalizer.norm_obs and MASK_KEY in (normalizer.norm_obs_keys or ()):
            raise ValueError(f"VecNormalize would corrupt {MASK_KEY!r}. Leave it out of norm_obs_keys.")
        #: Whether observations differ from the VecEnv's own.
        self.changes_observations = bool(codec.constraints) or codec.adapter.changes_space
        super().__init__(venv, codec.adapter.space if self.changes_observations else None, codec.action_space)

    @property
    def native_observation_space(self) -> spaces.Space:
        """The observation space before conversion."""
        return self._codec.adapter.native_space if self._converts else self.venv.observation_space

    def __getstate__(self) -> dict[str, Any]:
        # SB3 lists the class's members by name, with values that it never reads and that cannot be copied
        return vars(self) | {"class_attributes": dict.fromkeys(self.class_attributes)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # or the lookup of this method would be passed on to a venv that is not there yet

    def reset(self) -> VecEnvObs:
        if not self._converts:
            return self.venv.reset()
        if self._normalizer_guard is not None:
            self._normalizer_guard.remember()
        observations = self.venv.reset()
        return self._observe(observations, None, np.ones(self.num_envs, bool), self._inner_reset_infos())

    def step_async(self, actions: Any) -> None:
        if self._converts:
            self.step_async_native(self._codec.to_native(actions))
        else:
            self.venv.step_async(actions)

    def step_async_native(self, actions: Any) -> None:
        """``step_async`` for a list of native actions that are known to be legal."""
        if self._normalizer_guard is not None:
            self._normalizer_guard.remember()
        self.venv.step_async(stack(self.venv.action_space, actions) if self._sends_batches else actions)

    def step_wait(self) -> VecEnvStepReturn:
        if not self._converts:
            return self.venv.step_wait()
        observations, rewards, dones, infos = self.venv.step_wait()
        codec, infos = self._codec, list(infos)
        before, observations = codec.entries, self._observe(observations, rewards, dones, infos)
        for index in np.asarray(dones).nonzero()[0].tolist():
            if (last := infos[index].get("terminal_observation")) is not None:
                if self.changes_observations:
                    last = codec.convert_last(last, infos[index], take_row(codec.entries | before, index))
                    infos[index] = infos[index] | {"terminal_observation": last}
                codec.finite.check(last, index=index)
        return observations, rewards, dones, infos

    def _observe(self, native: Any, rewards: np.ndarray | None, dones: np.ndarray, infos: Infos) -> Any:
        codec = self._codec
        codec.ignored.check(infos[0])
        if self._normalizer_guard is not None:
            self._normalizer_guard.check(stepped=rewards is not None)
        observations = codec.adapter.convert(native, is_batch=True) if self.changes_observations else native
        codec.finite.check_batch(observations, rewards)
        if codec.constraints.spaces:
            if codec.mask_source == "info":
                steps = zip(infos, self._inner_reset_infos(), dones, strict=True)
                infos = [reset_info if done else info for info, reset_info, done in steps]
            observations.update(codec.read_constraints(native, observations, infos, is_batch=True))
        return observations

    def _inner_reset_infos(self) -> Infos:
        """SB3's wrappers do not pass these on, so take them from the innermost layer that has them."""
        layer: Any = self.venv
        found: Infos = [{}] * self.num_envs
        while layer is not None:
            found = vars(layer).get("reset_infos") or found
            layer = vars(layer).get("venv")
        return found
