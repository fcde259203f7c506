"""What HybridSAC, HybridTD3, HybridDDPG and PDQN share: exploring, replaying, and the order of an update."""

import inspect
import pickle
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, Schedule, TrainFreq
from stable_baselines3.common.utils import LinearSchedule, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.constraints.masks import has_mask
from sb3_hybrid.algorithms.base import HybridAlgorithm
from sb3_hybrid.algorithms.clock import final_observation
from sb3_hybrid.algorithms.cost_limits import OFF_POLICY_GAINS, OFF_POLICY_WARM_UP
from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.option_usage import log_option_usage
from sb3_hybrid.algorithms.reward_scale import RewardScale
from sb3_hybrid.backends.off_policy import AutogradBackend, Backend, Settings
from sb3_hybrid.buffers.replay import HybridReplayBuffer, HybridReplaySamples
from sb3_hybrid.buffers.rollout import merge_steps, stack_steps
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.candidates import CandidateSource
from sb3_hybrid.policies.critic import Critic
from sb3_hybrid.policies.off_policy import ActorCriticPair
from sb3_hybrid.stepping.side_play import SidePlay

SelfOffPolicy = TypeVar("SelfOffPolicy", bound="HybridOffPolicyAlgorithm")

SB3_ARGUMENTS = inspect.signature(OffPolicyAlgorithm).parameters.keys()
MAX_USAGE_STEPS = 10_000
DRAWN_BYTES = 2**20
PRETRAINED_EPS = 0.1
# The updates that lower costs at the end of a run, and the remaining progress whose rates they take
CAUTIOUS_UPDATES, CAUTIOUS_PROGRESS = 300, 0.2
# New steps join the running statistics when they are this many, or this share of the steps so far
MAX_PENDING_STEPS, PENDING_SHARE = 1024, 0.05


class HybridOffPolicyAlgorithm(HybridAlgorithm, OffPolicyAlgorithm):
    """
    The base of our off-policy algorithms. A subclass gives the backends that compute its losses.

    Plain policies on the CPU run on a compiled engine, which is the same algorithm and several times faster;
    :attr:`update_path` says which way a model trains, and why. Arguments that are not described are those of SB3.

    :param policy: ``"HybridPolicy"`` (SB3's policy names mean the same), or a subclass of the algorithm's policy.
    :param env: An env, a VecEnv, an id, or a callable that returns an env.
    :param n_envs: How many copies to make of an id or a callable. By default the preset decides, or else there is one
        for each worker. With it, runs with different seeds share no episodes.
    :param n_workers: How many processes step the copies, or ``"auto"`` to time a step and decide.
    :param learning_rate: Rate or schedule for the actor.
    :param normalize: Keep running statistics of observations and rewards inside the model, so that their units do not
        matter. ``predict`` takes raw observations, and the replay buffer and the logs stay in the env's units.
    :param critic_learning_rate: Rate or schedule for the critics. By default, ``learning_rate``.
    :param updates_per_step: Updates for each env step, in place of ``gradient_steps``. Fractions carry over, so 0.25
        gives one update in four steps whatever the number of envs or the length of episodes.
    :param policy_delay: Updates of the critics for each of the actor.
    :param target_update_interval: Updates of the critics for each of the target networks. By default, ``policy_delay``.
    :param critic_reduction: How several critics' values combine: ``"min"``, or the less pessimistic ``"mean"``.
    :param exploration_initial_eps: ε at the start: the chance that a choice takes a random legal option.
    :param exploration_final_eps: ε once it has fallen.
    :param exploration_fraction: The share of training over which it falls.
    :param force_autograd: Never use the engine.
    """

    policy: ActorCriticPair
    actor: HybridActor
    critic: Critic
    critic_target: Critic
    _source: CandidateSource

    critic_learning_rate: float | Schedule | None
    updates_per_step: float | None
    policy_delay: int
    target_update_interval: int | None
    critic_reduction: str
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float

    _exploration_hint = "a higher exploration_initial_eps or exploration_fraction"
    _cost_gains = OFF_POLICY_GAINS
    _cost_warm_up = OFF_POLICY_WARM_UP

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("sb3_hybrid."):
            cls._engine_methods = {"_autograd_backend": cls._autograd_backend}

    def __init__(self, policy: Any, env: EnvArgument, _init_setup_model: bool, **arguments: Any):
        """:param arguments: All those of the subclass. SB3 gets its own, and the others become attributes."""
        for name in arguments.keys() - SB3_ARGUMENTS - {"n_envs", "n_workers"}:
            setattr(self, name, arguments.pop(name))
        fixed: dict[str, Any] = {
            "support_multi_env": True,
            "sde_support": False,
            "supported_action_spaces": (spaces.Box,),
        }
        super().__init__(policy, env, **arguments, **fixed)
        if self.updates_per_step is not None and self.gradient_steps != 1:
            raise ValueError("updates_per_step and gradient_steps both set the number of updates. Give one of them.")
        self._updates_owed = 0.0
        self._reward_scale = RewardScale()
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._resolve_settings()
        self._check_settings()
        n_steps = self.n_steps
        needs_ours = self.preset or self._auto or self.cost_limits or isinstance(self.observation_space, spaces.Dict)
        if self.replay_buffer_class is None and (n_steps == 1 or needs_ours or self.episodes_per_seed > 1):
            self.replay_buffer_class = HybridReplayBuffer
        if issubclass(self.replay_buffer_class or object, HybridReplayBuffer):
            self.n_steps = 1  # or SB3 would say that this buffer ignores it
        elif self.episodes_per_seed > 1:
            raise ValueError("episodes_per_seed needs a buffer that keeps groups. Leave replay_buffer_class unset.")
        auto = self._auto
        super()._setup_model()
        self.n_steps, self._auto = n_steps, auto
        self._set_up_multipliers()
        self.actor, self.critic, self.critic_target = self.policy.actor, self.policy.critic, self.policy.critic_target
        self._recent_choices: deque[np.ndarray] = deque(maxlen=MAX_USAGE_STEPS)
        self._pending: list[tuple[Any, ...]] = []

    def _convert_train_freq(self) -> None:
        if isinstance(self.train_freq, TrainFreq):
            return
        # SB3 refuses a NumPy integer
        frequency, *unit = self.train_freq if isinstance(self.train_freq, tuple) else (self.train_freq, "step")
        self.train_freq = (int(frequency) if isinstance(frequency, Integral) else frequency, *unit)  # type: ignore[assignment]
        super()._convert_train_freq()

    def _check_settings(self) -> None:
        name, needed = type(self).__name__, self.policy_aliases["HybridPolicy"]
        if not (isinstance(self.policy_class, type) and issubclass(self.policy_class, needed)):
            raise TypeError(
                f'{name} cannot use {self.policy_class}. Pass "HybridPolicy", or a subclass of '
                f"{needed.__module__}.{needed.__name__}."
            )
        if self.use_sde:
            raise ValueError(f"{name} does not support gSDE, which has no notion of a choice. Set use_sde=False.")
        if self.critic_reduction not in ("min", "mean"):
            raise ValueError(f'critic_reduction is {self.critic_reduction!r}. Use "min" or "mean".')
        if issubclass(self.replay_buffer_class or object, NStepReplayBuffer) and isinstance(
            self.observation_space, spaces.Dict
        ):
            what = "action masks" if has_mask(self.observation_space) else "Dict observations"
            raise ValueError(f"SB3's buffer for n-step returns cannot hold {what}. Leave replay_buffer_class unset.")

    def learn(
        self: SelfOffPolicy,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfOffPolicy:
        name = tb_log_name or type(self).__name__
        super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)
        self._observe_pending()
        self._end_learn()
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        resets_envs = self._resets_envs(reset_num_timesteps)
        self._pending.clear()  # a run that was interrupted leaves steps, whose costs are not kept
        started = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._convert_train_freq()
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            self.replay_buffer.reserve(min(total_timesteps, self.buffer_size))
            if resets_envs:
                self.replay_buffer.end_episodes()
        return started

    def _set_up_multipliers(self) -> None:
        super()._set_up_multipliers()
        if self.cost_limits is None or self.replay_buffer is None:
            return
        if not isinstance(self.replay_buffer, HybridReplayBuffer):
            raise ValueError(
                f"cost_limits needs each step's costs, which a {type(self.replay_buffer).__name__} does not keep. "
                "Leave replay_buffer_class unset."
            )
        self.replay_buffer.keep_costs(self.cost_limits)

    def _optimizers(self) -> tuple[th.optim.Optimizer, ...]:
        return self.actor.optimizer, self.critic.optimizer

    def collect_rollouts(self, env: VecEnv, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(self._stepped(env), *args, **kwargs)
        if not rollout.continue_training or self._is_filling_buffer():
            return rollout
        if self.updates_per_step is not None:
            self._updates_owed += float(self.updates_per_step) * rollout.episode_timesteps
            self.gradient_steps = int(self._updates_owed + 1e-9)  # SB3's learn() reads this after the rollout
            self._updates_owed -= self.gradient_steps
        if self.num_timesteps <= self.learning_starts and self.gradient_steps:  # SB3 skips these updates
            self.train(self.gradient_steps if self.gradient_steps > 0 else rollout.episode_timesteps, self.batch_size)
        return rollout

    def _is_filling_buffer(self) -> bool:
        """Whether it is too early for updates. The steps of an earlier ``learn`` count, if the buffer has them."""
        assert self.replay_buffer is not None
        return max(self.num_timesteps, self.replay_buffer.size() * self.n_envs) <= self.learning_starts

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        # A model that has been trained does not go back to random play
        warming_up = self.num_timesteps < learning_starts and not self._n_updates
        backend = self._backend(int(self.batch_size))
        choices, flat = backend.explore(self._last_obs, warming_up, self.exploration_rate, self._parameter_noise())
        self._recent_choices.append(choices)
        self._groups = None if self._episodes is None else self._episodes.groups
        self._ages = np.zeros(n_envs, np.int64) if self._stepper is None else self._stepper.episodes.steps
        if action_noise is not None and not warming_up:
            self._add_noise(flat, action_noise())
        return flat, flat

    @property
    def exploration_rate(self) -> float:
        """The current ε."""
        if self.exploration_fraction == 0:
            return self.exploration_final_eps
        start = min(self.exploration_initial_eps, PRETRAINED_EPS) if self._pretrained else self.exploration_initial_eps
        schedule = LinearSchedule(start, self.exploration_final_eps, self.exploration_fraction)
        return schedule(self._current_progress_remaining)

    def _parameter_noise(self) -> float:
        """The standard deviation of the noise that exploration adds to the policy's parameters."""
        return 0.0

    def _add_noise(self, flat: np.ndarray, noise: np.ndarray) -> None:
        slots = self.action_space.layout.parameter_slot
        if noise.shape[-1] == flat.shape[1]:
            noise = noise[..., slots]
        elif noise.shape[-1] not in (1, len(slots)):
            raise ValueError(
                f"action_noise has {noise.shape[-1]} values. Give it one for each of the {len(slots)} parameters, "
                f"or for each of the flat action's {flat.shape[1]} slots."
            )
        flat[:, slots] = np.clip(flat[:, slots] + noise, -1, 1)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self._seeks_clock:
            finals = {index: final_observation(infos[index]) for index in dones.nonzero()[0].tolist()}
            self._seek_clock(
                self._last_obs, new_obs, dones, {i: each for i, each in finals.items() if each is not None}
            )
        time_outs = [info.get("TimeLimit.truncated", False) for info in infos]
        self._pending.append((self._last_obs, buffer_action, reward, dones, time_outs))
        if not self._bootstraps_time_outs and not isinstance(replay_buffer, HybridReplayBuffer):
            infos = [info | {"TimeLimit.truncated": False} for info in infos]  # ours is told when it is sampled
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if self._groups is not None and isinstance(replay_buffer, HybridReplayBuffer):
            replay_buffer.set_groups(self._groups, self._ages)
        for age in self._ages[dones.nonzero()].tolist():
            self._episode_length.add_ended(age + 1)
        if len(self._pending) * self.n_envs >= min(MAX_PENDING_STEPS, PENDING_SHARE * self._reward_scale.count):
            self._observe_pending()

    def _observe_pending(self) -> None:
        if not self._pending:
            return
        observations, actions, rewards, dones, time_outs = zip(*self._pending, strict=True)
        self._pending.clear()
        self._update_statistics(merge_steps(stack_steps(observations)))
        self._episode_length.update(np.array(dones))
        earned = self._limit_rewards(np.array(rewards))
        ends = np.array(dones, bool), np.array(time_outs, bool)
        self._observe_steps(np.concatenate(actions), earned - self._penalties(earned), *ends)

    def _observe_steps(
        self, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray, time_outs: np.ndarray
    ) -> None:
        """Update statistics with flat actions, one row each, and their ``(n_steps, n_envs)`` rewards and ends."""
        self._update_reward_scale(rewards, dones)
        if self._summary is not None:
            self._summary.add_actions(self.action_space.layout.compact(actions), self._current_progress_remaining)

    def _update_reward_scale(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        # A reward head needs the scale of one step's reward, and the other head has a gain on that
        gamma = 0.0 if self.policy.reward_head else float(self.gamma)
        self._reward_scale.update(rewards, dones, gamma, self.policy.log_scale_costs)

    def dump_logs(self) -> None:
        if self._recent_choices:
            log_option_usage(self.logger, self.action_space.layout, np.concatenate(self._recent_choices))
            self._recent_choices.clear()
        if self.exploration_initial_eps or self.exploration_final_eps:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        super().dump_logs()

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        """Update the networks on ``gradient_steps`` batches from the replay buffer."""
        self._update_schedules()
        backend = self._backend(int(batch_size))
        backend.begin(self._settings())
        for batch in self._batches(gradient_steps, int(batch_size)):
            self._n_updates += 1
            is_due = self._n_updates % self.policy_delay == 0
            if not backend.train_critics(batch) or (is_due and not backend.train_actor(batch)):
                raise self._diverged()
            if self._n_updates % (self.target_update_interval or self.policy_delay) == 0:
                backend.update_targets()
        if gradient_steps:
            self._observe_errors(backend.errors)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in backend.figures.items():
            self.logger.record(f"train/{name}", sum(values) / len(values))
        if self._current_progress_remaining == 0 and self._trial_steps:
            self._observe_pending()
            self._judge_policy()  # before callbacks hear that training has ended

    def _play_trial(self, *args: Any, **kwargs: Any) -> SidePlay:
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            self.replay_buffer.end_episodes()
        return super()._play_trial(*args, **kwargs)

    def _lower_costs(self, prices: np.ndarray) -> None:
        """Learn from the buffer for a while, with these costs far dearer."""
        multipliers = self._multipliers
        assert multipliers is not None
        if not self._is_filling_buffer():
            usual = multipliers.values
            # An episode at its limit then costs about as much again as it earns
            multipliers.values = usual * (1 + (prices > 0)) + prices * self.reward_scale * self._episode_length.steps
            self._current_progress_remaining = CAUTIOUS_PROGRESS
            try:
                self.train(CAUTIOUS_UPDATES, self.batch_size)
            finally:
                multipliers.values, self._current_progress_remaining = usual, 0.0

    def _backend(self, batch_size: int) -> Backend:
        if self._unsupported_reason() is not None:
            return self._autograd_backend()
        return self._training.cached(self._compiled_backend, batch_size, self.n_envs)

    @abstractmethod
    def _autograd_backend(self) -> AutogradBackend:
        """The algorithm's losses. A subclass that overrides this trains on autograd."""

    @abstractmethod
    def _compiled_backend(self, batch_size: int, n_envs: int) -> Backend:
        """The engine's implementation of them."""

    def _settings(self) -> Settings:
        weights = np.broadcast_to(np.float32(self._shared_error_weights()), 2)[: 1 + self.policy.reward_head]
        return Settings(float(self.gamma), float(self.tau), self.critic_reduction, int(self.episodes_per_seed), weights)

    def _shared_error_weights(self) -> Any:
        """The weight of a group's mean TD error, or one for each output."""
        return 1.0

    def _observe_errors(self, errors: np.ndarray) -> None:
        """Update statistics with a batch's TD errors."""

    def _critic_loss(self, batch: HybridReplaySamples) -> th.Tensor:
        """For pretraining, which adds a loss of its own."""
        backend = self._autograd_backend()
        backend.begin(self._settings())
        return backend.critic_loss(batch)

    def _update_schedules(self) -> None:
        critic_rate = self.lr_schedule if self.critic_learning_rate is None else self.critic_learning_rate
        for name, optimizer, rate in (
            ("learning_rate", self.actor.optimizer, self._scheduled(self.lr_schedule) * self._actor_rate_share()),
            ("critic_learning_rate", self.critic.optimizer, self._scheduled(critic_rate)),
        ):
            update_learning_rate(optimizer, rate)
            self.logger.record(f"train/{name}", rate)

    @property
    def reward_scale(self) -> float:
        """What rewards are divided by before the critics see them."""
        return self._reward_scale.value if self.normalize else 1.0

    def _batches(self, n_batches: int, size: int) -> Iterator[HybridReplaySamples]:
        """Small batches are drawn several at once, which takes hardly longer than one."""
        buffer, at_once = self.replay_buffer, 1
        if type(buffer) is HybridReplayBuffer and size % self.episodes_per_seed == 0:
            at_once = max(DRAWN_BYTES // (size * buffer.step_bytes), 1)
        for done in range(0, n_batches, at_once):
            count = min(at_once, n_batches - done)
            drawn = self._replay(count * size)
            if count == 1:
                yield drawn
            else:
                yield from (drawn.take(slice(start, start + size)) for start in range(0, count * size, size))

    def _replay(self, batch_size: int) -> HybridReplaySamples:
        assert self.replay_buffer is not None
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            batch = self.replay_buffer.sample_compact(
                batch_size,
                self._vec_normalize_env,
                self.cost_multipliers,
                self.n_steps,
                float(self.gamma),
                int(self.episodes_per_seed),
                self._bootstraps_time_outs,
            )
        else:
            obs, flat, *rest = self.replay_buffer.sample(batch_size, self._vec_normalize_env)
            batch = HybridReplaySamples(obs, self.policy.spaces.tensors(flat.device).compact(flat), *rest)  # type: ignore[arg-type]
        if not self.normalize:
            return batch
        rewards = batch.rewards.numpy(force=True)
        if self._multipliers is None:  # with cost limits, penalties would be clipped as outliers
            reach = np.float32(self._reward_guard.limit) * self.n_steps
            rewards = rewards.clip(-reach, reach)
        return batch._replace(rewards=th.as_tensor(rewards / np.float32(self.reward_scale), device=self.device))

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer, as SB3 does. One that does not fit this model is refused, and the current one kept."""
        current = self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj)
        except (EOFError, pickle.UnpicklingError, AssertionError) as error:
            self.replay_buffer = current
            raise ValueError(f"{path} is truncated, or is not a saved replay buffer. Copy or save it again.") from error
        for name in ("action_space", "observation_space", "n_envs"):
            saved, own = getattr(self.replay_buffer, name), getattr(self, name)
            if saved != own:
                self.replay_buffer = current
                raise ValueError(
                    f"The replay buffer's {name} is {saved}, and this model's is {own}. "
                    "Give the model an env like the one that filled the buffer."
                )
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            self.replay_buffer.adopt(self.action_space)

    def _excluded_save_params(self) -> list[str]:
        of_a_run = "_recent_choices", "_pending", "_groups", "_ages"
        return [*super()._excluded_save_params(), "critic_target", "_source", *of_a_run]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []


def constructor_arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from the ``locals()`` at its start."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}
