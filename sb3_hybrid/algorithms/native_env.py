"""What lets our algorithms make, seed and wrap a raw env, and answer in its native actions."""

import io
import pathlib
import threading
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, unwrap_vec_normalize, unwrap_vec_wrapper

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
from sb3_hybrid.fast.binding import Binding
from sb3_hybrid.fast.devices import check_constraints
from sb3_hybrid.files import legacy
from sb3_hybrid.policies.base import ConstrainedPolicy
from sb3_hybrid.policies.resizing import check_resizable, counts
from sb3_hybrid.stepping.cores import IdleCoreWatch
from sb3_hybrid.stepping.episodes import Episodes, SharedLuck
from sb3_hybrid.stepping.making import EnvFactory, EnvSource, Workers, as_vec_env, make_envs
from sb3_hybrid.stepping.seeds import training_seed
from sb3_hybrid.stepping.side_play import SidePlay, play_aside
from sb3_hybrid.stepping.stepper import Stepper, can_seed
from sb3_hybrid.stepping.vec_env import LocalVecEnv
from sb3_hybrid.utils.settings import check_ranges

SelfAlgorithm = TypeVar("SelfAlgorithm", bound="NativeEnvAlgorithm")
EnvArgument = EnvSource | None

# For a larger batch, torch's overhead no longer counts
MAX_ENGINE_BATCH = 1024
# The engine has one workspace for each batch size, which threads must take in turns
_PREDICTING = threading.Lock()


class AddedWrapper(VecHybridActionWrapper):
    """The layer that an algorithm put around a raw env by itself."""

    def may_have_moved_on(self, observations: Any) -> bool:
        """Whether the envs' constraints may differ from those in ``observations``, as after play on ``get_env()``."""
        codec, reader = self._codec, VecEnvReader(self.venv)
        if "action_masks" in codec.constraints.questions and codec.mask_source != "method":
            return True  # such masks come only with a step
        answers = {name: reader.ask(name) for name in codec.constraints.questions}
        entries = codec.constraints.read(answers, observations, final=True)
        return any(not np.array_equal(entry, observations[key]) for key, entry in entries.items())


class NativeEnvAlgorithm(BaseAlgorithm):
    """
    An algorithm's dealings with its envs.

    Inside, ``self.env`` always takes flat actions, and its observations carry any masks and moving bounds. Outside,
    ``get_env`` and ``predict`` match the user's env.
    """

    action_space: HybridActionSpace
    # These two are saved: whether the env was raw, and its observation space if that had to be changed
    _native_actions = False
    _native_observations: dict[str, Any] | None = None
    _inputs: ModelInputs
    _roster: Roster | None
    _acting: Binding
    policy: ConstrainedPolicy

    # These are also the values for a model that was saved without them
    episodes_per_seed = 1
    force_autograd = False
    _own_streams = False
    #: The steps of earlier runs that ``num_timesteps`` no longer counts.
    _steps_before = 0
    #: Whether the preset made the envs, and has yet to settle how many of them to keep.
    _has_spare_envs = False
    _stepper: Stepper | None = None
    #: With ``episodes_per_seed`` above 1, the ``groups`` and ``steps`` of the envs' episodes.
    _episodes: SharedLuck | None = None
    _idle_cores: IdleCoreWatch | None = None
    #: A seed and a count of steps, which no other run has. Envs go on from the luck that a trial leaves them with.
    _trial_luck: tuple[int, int]

    def __init__(self, policy: Any, env: EnvArgument, n_envs: int | None, n_workers: Workers, **kwargs: Any):
        self._own_streams = n_envs is not None
        env = None if env is None else make_envs(env, n_envs, n_workers, kwargs.get("seed"))
        super().__init__(policy, env, **kwargs)

    def _make_preset_envs(self, given: dict[str, Any], most: int) -> VecEnv:
        """The wrapped envs that a preset starts with, from the constructor's arguments."""
        n_envs, factory = given.get("n_envs"), EnvFactory.of(given["env"], given.get("seed"))
        if n_envs is None and factory is not None and factory.is_single:
            n_envs, self._has_spare_envs = factory.useful_copies(most), True
        env = make_envs(factory or given["env"], n_envs, given.get("n_workers", 1))
        return self._wrap_env(env, given.get("verbose", 0), given.get("monitor_wrapper", True))

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None and self.env is not None and self._own_streams:
            self.env.seed(training_seed(seed))  # SB3's seed + i gives runs 0 and 1 all but one env alike

    @staticmethod
    def _wrap_env(env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        if isinstance(env, VecEnv) and unwrap_vec_wrapper(env, AddedWrapper) is not None:
            return env
        given, env = env, adapt_env(env)
        if not isinstance(env, VecEnv):
            env = as_vec_env(env, monitored=monitor_wrapper)
        elif env is not given and monitor_wrapper:
            env = VecMonitor(env)
        if isinstance(env.action_space, HybridActionSpace):
            return _check_wrapped(BaseAlgorithm._wrap_env(env, verbose))
        if not has_lists(env.observation_space) and not ObservationAdapter(env.observation_space).changes_space:
            return AddedWrapper(BaseAlgorithm._wrap_env(env, verbose))
        # SB3 can look for images to transpose only once the observations are converted
        return BaseAlgorithm._wrap_env(AddedWrapper(env), verbose)

    def set_env(self, env: EnvSource, force_reset: bool = True, n_workers: Workers = 1) -> None:
        """Train on ``env`` from now on. Of an id or a callable, as many copies are made as the model has had."""
        super().set_env(make_envs(env, None, n_workers, self.seed, default=self.n_envs), force_reset)
        self._has_spare_envs = False
        self._note_env_form()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("This model has no env to learn in. Load it with load(path, env), or call set_env(env).")
        self._trial_luck = self._seed_or_random(), self._steps_before + self.num_timesteps
        self._steps_before += self.num_timesteps * reset_num_timesteps
        if self._resets_envs(reset_num_timesteps):
            self._last_obs = None
        self._set_up_stepper(resets_envs=self._last_obs is None)
        env, self.env = self.env, self._stepper  # so that SB3's reset takes the planned seeds
        try:
            total, _ = super()._setup_learn(total_timesteps, None, reset_num_timesteps, tb_log_name)
        finally:
            self.env = env
        return total, self._init_callback(callback, progress_bar)

    def _resets_envs(self, reset_num_timesteps: bool) -> bool:
        """Whether a call of ``learn`` starts new episodes. It must if the constraints in ``_last_obs`` are stale."""
        if reset_num_timesteps or self._last_obs is None:
            return True
        if not self._inputs.constraints:
            return False
        was_stopped = self._current_progress_remaining > 0  # with its envs one step past _last_obs
        return was_stopped or ((added := self._added_wrapper()) is not None and added.may_have_moved_on(self._last_obs))

    def _set_up_stepper(self, resets_envs: bool) -> None:
        assert self.env is not None
        if self._stepper is None or not self._stepper.serves(self.env):
            self._stepper = Stepper(self.env)
        stepper, size = self._stepper, int(self.episodes_per_seed)
        decodes = self._runs_on_engine() and not self._inputs.constraints and not self.action_space.layout.totals
        stepper.use_decoder(self._make_decoder(self.n_envs) if decodes else None)
        if resets_envs or getattr(stepper.episodes, "size", 1) != size:
            stepper.episodes = Episodes(self.n_envs)
            if size > 1:
                progress = self._steps_before, self.num_timesteps * (not resets_envs), self._n_updates
                first_seed = training_seed(self._seed_or_random(), *progress)
                stepper.episodes = SharedLuck(self.n_envs, size, first_seed, can_seed(self.env))
        self._episodes = stepper.episodes if isinstance(stepper.episodes, SharedLuck) else None
        self._idle_cores = IdleCoreWatch(stepper.base) if isinstance(stepper.base, LocalVecEnv) else None

    def _seed_or_random(self) -> int:
        return np.random.randint(2**31) if self.seed is None else self.seed

    def _play_trial(
        self,
        act: Callable[[Any], np.ndarray],
        n_episodes: int,
        key: int,
        cost_keys: Sequence[str] = (),
        max_steps: int = 10_000,
    ) -> SidePlay:
        """
        Between rollouts, :func:`play_aside` on the model's own envs, and then start training's episodes afresh.

        :param key: A run's trials with equal keys have equal luck.
        """
        stepper = self._stepper
        assert stepper is not None
        seed, n_steps = self._trial_luck
        first_seed = training_seed(seed, key, 2**31, n_steps)
        played = play_aside(stepper, act, n_episodes, first_seed, cost_keys, max_steps)
        self._last_obs, self._last_episode_starts = stepper.reset(), np.ones(self.n_envs, bool)  # type: ignore[assignment]
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()
        return played

    def _stepped(self, env: VecEnv) -> VecEnv:
        """What to step in place of ``env``, for one rollout."""
        if self._idle_cores is not None:
            self._idle_cores.check()
        return self._stepper if self._stepper is not None and self._stepper.venv is env else env

    @classmethod
    def load(
        cls: type[SelfAlgorithm],
        path: str | pathlib.Path | io.BufferedIOBase,
        env: EnvArgument = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        n_envs: int | None = None,
        n_workers: Workers = 1,
        **kwargs: Any,
    ) -> SelfAlgorithm:
        """
        Load a saved model, as SB3 does. An env with another action space is refused.

        :param env: An env, a VecEnv, an id or a callable. With entities, it may be of another size.
        :param n_envs: How many copies to make of an id or a callable. By default, as many as the model had.
        :param n_workers: How many processes step them, or ``"auto"``.
        """
        check_ranges(kwargs)
        custom_objects = dict.fromkeys(legacy.RETIRED) | (custom_objects or {})
        kwargs["_given_to_load"] = tuple(kwargs)
        kwargs["_requested_device"] = device  # the file is read on the CPU, since the choice depends on what it holds
        try:
            if env is not None:
                saved = load_from_zip_file(path, custom_objects=custom_objects, device="cpu")[0] or {}
                env = make_envs(env, n_envs, n_workers, kwargs.get("seed", saved.get("seed")), saved.get("n_envs"))
                env = cls._wrap_env(env, saved.get("verbose", 0))
                custom_objects = custom_objects | cls._spaces_for(saved, env)
            return super().load(path, env, "cpu", custom_objects, print_system_info, force_reset, **kwargs)
        except ValueError as error:
            if not isinstance(error.__cause__, zipfile.BadZipFile):
                raise
            raise ValueError(
                f"{path} is not a whole zip file: it is truncated, damaged or not a model. "
                "Copy or download it again, or load an earlier checkpoint."
            ) from error

    @staticmethod
    def _spaces_for(saved: dict[str, Any], env: VecEnv) -> dict[str, Any]:
        """What to load in place of a saved model's spaces, to suit this wrapped env."""
        spaces_given = {"observation_space": env.observation_space, "action_space": env.action_space}
        if counts(saved["action_space"]) not in ({}, counts(env.action_space)):
            spaces_given["action_space"] = check_resizable(
                (saved["observation_space"], saved["action_space"]), (env.observation_space, env.action_space)
            )
            return spaces_given | dict.fromkeys(("observation_range", "_last_obs", "_last_original_obs"))
        if differs_in_size(saved["observation_space"], env.observation_space):
            has_entities = bool(counts(saved["action_space"]))
            raise ValueError(describe_mismatch(saved["observation_space"], env.observation_space, "", has_entities))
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
        check_constraints(self.device, self._inputs.constraints.questions)
        self._roster = Roster.of(self.observation_space, self.action_space)

    def _added_wrapper(self) -> AddedWrapper | None:
        return None if self.env is None else unwrap_vec_wrapper(self.env, AddedWrapper)

    def _excluded_save_params(self) -> list[str]:
        of_envs = "_has_spare_envs", "_stepper", "_episodes", "_idle_cores", "_trial_luck"
        return [*super()._excluded_save_params(), "_inputs", "_roster", "_acting", *of_envs]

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

    def _runs_on_engine(self) -> bool:
        """Whether the engine can act for the policy."""
        return not self.force_autograd and self._acting.check(self.policy) is None

    @abstractmethod
    def _make_actor(self, n: int) -> Any:
        """The engine's implementation of the policy, for ``n`` observations at a time."""

    def _make_decoder(self, n: int) -> Any:
        from sb3_hybrid.fast.decoding import Decoder

        return Decoder(self.action_space, n)

    def _predict_flat(self, observation: Any, deterministic: bool) -> np.ndarray:
        """The flat action or actions, for an observation in the model's own space."""
        if isinstance(observation, dict):
            observation = {key: np.asarray(part) if type(part) is int else part for key, part in observation.items()}
        elif type(observation) is int:
            observation = np.asarray(observation)
        with _PREDICTING:
            n = _batch_size(observation, self.observation_space)
            if n is not None and n <= MAX_ENGINE_BATCH and self._runs_on_engine():
                actor = self._acting.cached(self._make_actor, n or 1)
                if not deterministic:
                    actor.reseed()
                actor.act(observation, deterministic)
                return (actor.draws.clipped if n else actor.draws.clipped[0]).copy()
        return self.policy.predict(observation, deterministic=deterministic)[0]

    def _to_native(self, flat: np.ndarray, observation: Any) -> Any:
        """The native action or actions, for an observation in the model's own space."""
        space, constraints, single = self.action_space, self._inputs.constraints, flat.ndim == 1
        flat = flat[None] if single else flat
        # The engine has checked its choices against the masks, so only moving bounds and totals need more
        if self._acting.is_bound and not constraints.moving_bounds and not space.layout.totals:
            with _PREDICTING:
                actions = self._acting.cached(self._make_decoder, len(flat))(flat)
        else:
            entries = {key: np.asarray(observation[key])[None if single else ...] for key in constraints.spaces}
            actions = space.build_actions(*constraints.decode(flat, entries))
        if single:
            return actions[0]
        return actions if space.native_space.shape is None else np.array(actions)


def _check_wrapped(venv: VecEnv) -> VecEnv:
    if not has_mask(venv.observation_space) and VecEnvReader(venv).serves("action_masks"):
        raise ValueError(
            f"This env has action_masks(), but its observations have no {MASK_KEY!r}, so the policy would not see "
            "them. Put ActionMasker, and wrappers that change observations, inside HybridActionWrapper."
        )
    return venv


def _batch_size(observation: Any, space: Any) -> int | None:
    """How many observations a batch holds, or 0 for a single one. None leaves an unusual form to SB3."""
    if space.shape is None:  # a Dict
        if not isinstance(observation, dict) or observation.keys() != space.spaces.keys():
            return None
        size, *others = {_batch_size(observation[key], part) for key, part in space.spaces.items()}
        return None if others else size
    if type(observation) is not np.ndarray and not isinstance(observation, np.generic):
        return None
    if observation.shape == space.shape:
        return 0
    return (len(np.asarray(observation)) or None) if observation.ndim and observation.shape[1:] == space.shape else None
