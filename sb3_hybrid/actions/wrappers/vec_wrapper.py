"""The wrapper for an SB3 VecEnv."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_hybrid.actions.constraints.constraints import Entries, mask_in_info
from sb3_hybrid.actions.constraints.masks import MASK_KEY
from sb3_hybrid.actions.layout.active_when import ActiveWhen
from sb3_hybrid.actions.layout.bounds import Bounds
from sb3_hybrid.actions.layout.entities import Declaration
from sb3_hybrid.actions.layout.forms import as_env_takes_it, check_flat, is_native
from sb3_hybrid.actions.layout.order import DrawnAfter
from sb3_hybrid.actions.layout.sums import SumsTo
from sb3_hybrid.actions.space import HybridActionSpace
from sb3_hybrid.actions.wrappers.adapters import ActionSender, adapt_env, as_batch, take_row
from sb3_hybrid.actions.wrappers.discovery import VecEnvReader, check_rewrapping, declared_spaces, find_constraints
from sb3_hybrid.actions.wrappers.guards import FiniteGuard, IgnoredConstraintGuard, NormalizerGuard
from sb3_hybrid.actions.wrappers.observations import ObservationAdapter

Infos = list[dict[str, Any]]


class VecHybridActionWrapper(VecEnvWrapper):
    """
    :class:`HybridActionWrapper` for a whole VecEnv, which decodes all its actions at once.

    Masks, moving bounds and totals are read with ``env_method``, as MaskablePPO does. A VecEnv has reset an env
    before it can be asked, so an episode's last observation carries those of the step before.

    :param venv: An SB3 VecEnv, a Gymnasium ``VectorEnv``, or one of SuperSuit's vector envs.
    :param active_when: As for :class:`HybridActionWrapper`. So are ``bounds``, ``drawn_after``, ``sums_to``,
        ``entities`` and ``masks``.
    :param batched_actions: True if ``venv`` takes a tuple or dict of arrays with a row for each env, and False if it
        takes a list with an action for each. By default the first step finds out.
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
        masks: Literal["info"] | None = None,
        batched_actions: bool | None = None,
    ):
        venv = adapt_env(venv)
        if not isinstance(venv, VecEnv):
            raise TypeError(
                f"VecHybridActionWrapper takes an SB3 VecEnv, not a {type(venv).__name__}. "
                "Build one with make_vec_env(), or use HybridActionWrapper for a single env."
            )
        options: dict[str, Any] = {"active_when": active_when, "drawn_after": drawn_after}
        options |= {"sums_to": sums_to, "entities": entities}
        self._reader = VecEnvReader(venv)
        self._converts = not isinstance(venv.action_space, HybridActionSpace)
        if not self._converts:
            check_rewrapping(self._reader, bounds, masks, **options)
            super().__init__(venv)
            return

        action_space, observed = declared_spaces(self._reader, bounds, **options)
        self.constraints, self._mask_source = find_constraints(self._reader, action_space.layout, masks)
        normalizer = unwrap_vec_normalize(venv)
        self._normalizer_guard = None if normalizer is None else NormalizerGuard(normalizer, self._reader.name)
        if normalizer is not None and normalizer.norm_obs and MASK_KEY in (normalizer.norm_obs_keys or ()):
            raise ValueError(f"VecNormalize would corrupt {MASK_KEY!r}. Leave it out of norm_obs_keys.")
        self._entries: Entries | None = None  # the constraints on the next actions
        self._adapter = ObservationAdapter(observed, extra=self.constraints.spaces)
        #: Whether observations differ from the VecEnv's own.
        self.changes_observations = bool(self.constraints) or self._adapter.changes_space
        self._sender = ActionSender(venv, batched_actions)
        observation_space = self._adapter.space if self.changes_observations else venv.observation_space
        self._finite = FiniteGuard(observation_space, self._reader.name, skip=self.constraints.spaces)
        self._ignored = IgnoredConstraintGuard(self._reader, self.constraints)
        super().__init__(venv, observation_space, action_space)

    @property
    def native_observation_space(self) -> spaces.Space:
        """The observation space before conversion."""
        return self._adapter.native_space if self._converts else self.venv.observation_space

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
        infos = self._inner_reset_infos()
        self._ignored.check(infos[0])
        return self._observe(observations, None, np.ones(self.num_envs, bool), infos)

    def step_async(self, actions: Any) -> None:
        if not self._converts:
            return self.venv.step_async(actions)
        if self._normalizer_guard is not None:
            self._normalizer_guard.remember()
        return self._sender.step_async(self.to_native(actions))

    def step_wait(self) -> VecEnvStepReturn:
        return self.process_step(*self._sender.step_wait()) if self._converts else self.venv.step_wait()

    def to_native(self, actions: Any) -> list[Any]:
        """The first half of ``step``: a native action for each env. An illegal action is refused."""
        layout = self.action_space.layout
        if is_native(layout, actions[0]):
            self.constraints.encode(actions, self._current_entries(), check_ranges=False)
            return [as_env_takes_it(layout, action) for action in actions]
        flat = np.asarray(actions)
        check_flat(layout, flat)
        return self._decode(flat)

    def process_step(self, observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: Infos) -> VecEnvStepReturn:
        """The second half of ``step``: check what the VecEnv returned, and convert its observations."""
        self._ignored.check(infos[0])
        before, infos = self._entries, list(infos)
        observations = self._observe(observations, rewards, dones, infos)
        for index in np.asarray(dones).nonzero()[0].tolist():
            if (last := infos[index].get("terminal_observation")) is not None:
                if self.changes_observations:
                    last = self._convert_last(last, infos[index], take_row(before or self._entries or {}, index))
                    infos[index] = infos[index] | {"terminal_observation": last}
                self._finite.check(last, index=index)
        return observations, rewards, dones, infos

    def _decode(self, flat: np.ndarray) -> list[Any]:
        return self.action_space.build_actions(*self.constraints.decode(flat, self._current_entries()))

    def _current_entries(self) -> Entries | None:
        # There are none if the envs were reset before they were wrapped
        return self.constraints.read_limits(self._reader.ask) if self._entries is None else self._entries

    def _observe(self, native: Any, rewards: np.ndarray | None, dones: np.ndarray, infos: Infos) -> Any:
        if self._normalizer_guard is not None:
            self._normalizer_guard.check(stepped=rewards is not None)
        observations = self._adapter.convert_batch(native) if self.changes_observations else native
        self._finite.check_batch(observations, rewards)
        if self.constraints.spaces:
            self._entries = self._read_constraints(native, observations, dones, infos)
            observations.update({key: value.copy() for key, value in self._entries.items()})
        return observations

    def _read_constraints(self, native: Any, observations: Any, dones: np.ndarray, infos: Infos) -> Entries:
        source, questions = self._mask_source, self.constraints.questions
        answers: dict[str, Any] = {
            name: self._reader.ask(name) for name in questions if name != "action_masks" or source == "method"
        }
        if source == "observation":
            masks = native[MASK_KEY]
            answers["action_masks"] = (
                masks if isinstance(masks, np.ndarray) else [take_row(masks, i) for i in range(self.num_envs)]
            )
        elif source == "info":
            steps = zip(infos, self._inner_reset_infos(), dones, strict=True)
            answers["action_masks"] = [mask_in_info(reset_info if done else info) for info, reset_info, done in steps]
        return self.constraints.read(answers, observations, in_layout_order=source == "observation")

    def _convert_last(self, observation: Any, info: dict[str, Any], before: Entries) -> Any:
        converted, source = self._adapter.convert(observation), self._mask_source
        holder = {"observation": observation, "info": info}.get(source or "", {})
        if MASK_KEY in holder or self.action_space.layout.tree.hidden:  # the last observation carries its own masks
            answers = {"action_masks": [holder.get(MASK_KEY, {})]}
            entries = self.constraints.read(answers, as_batch(converted), source == "observation", final=True)
            before = before | take_row(entries, 0)
        return converted | before if before else converted

    def _inner_reset_infos(self) -> Infos:
        """SB3's wrappers do not pass these on, so take them from the innermost layer that has them."""
        layer: Any = self.venv
        found: Infos = [{}] * self.num_envs
        while layer is not None:
            found = vars(layer).get("reset_infos") or found
            layer = vars(layer).get("venv")
        return found
