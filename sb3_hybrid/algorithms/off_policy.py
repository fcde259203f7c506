"""What HybridSAC, HybridTD3, HybridDDPG and PDQN share: their settings, replaying, and the order of an update."""

import inspect
import math
import pickle
from abc import abstractmethod
from collections import defaultdict
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, PyTorchObs, RolloutReturn, Schedule, TrainFreq
from stable_baselines3.common.utils import polyak_update, update_learning_rate
from stable_baselines3.common.vec_env import VecEnv

from sb3_hybrid.actions.constraints.masks import has_mask
from sb3_hybrid.algorithms.cost_limits import OFF_POLICY_GAINS, OFF_POLICY_WARM_UP
from sb3_hybrid.algorithms.native_env import EnvArgument
from sb3_hybrid.algorithms.off_policy_collection import OffPolicyCollector
from sb3_hybrid.algorithms.reward_scale import RewardScale
from sb3_hybrid.buffers.replay import HybridReplayBuffer, HybridReplaySamples
from sb3_hybrid.distributions.losses import critic_loss
from sb3_hybrid.files import legacy
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.candidates import Candidates, CandidateSource
from sb3_hybrid.policies.critic import HybridCritic

SelfOffPolicy = TypeVar("SelfOffPolicy", bound="HybridOffPolicyAlgorithm")

SB3_ARGUMENTS = inspect.signature(OffPolicyAlgorithm).parameters.keys()
# What the engine stands in for, where an algorithm has it
ENGINE_METHODS = (
    *("_explore", "_update", "_descend", "_update_targets", "_critic_loss", "_targets", "_next_values", "_values"),
    *("_actor_loss", "_parameter_loss", "_values_and_slopes", "_draw", "_smooth"),
)


class HybridOffPolicyAlgorithm(OffPolicyCollector):
    """
    The base of our off-policy algorithms. A subclass gives a next observation's value, and its actor's loss.

    MLP policies on the CPU run on a compiled engine, which is the same algorithm and several times faster;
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

    actor: HybridActor
    critic: HybridCritic
    critic_target: HybridCritic
    _source: CandidateSource

    critic_learning_rate: float | Schedule | None
    updates_per_step: float | None
    policy_delay: int
    target_update_interval: int | None
    critic_reduction: str

    _cost_gains = OFF_POLICY_GAINS
    _cost_warm_up = OFF_POLICY_WARM_UP

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("sb3_hybrid."):
            cls._engine_methods = {name: getattr(cls, name) for name in ENGINE_METHODS if hasattr(cls, name)}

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
        self._check_settings()
        legacy.upgrade(self)
        self._update_auto_settings()
        n_steps = self.n_steps
        needs_ours = self.preset or self._auto or self.cost_limits or isinstance(self.observation_space, spaces.Dict)
        if self.replay_buffer_class is None and (n_steps == 1 or needs_ours):
            self.replay_buffer_class = HybridReplayBuffer
        if issubclass(self.replay_buffer_class or object, HybridReplayBuffer):
            self.n_steps = 1  # or SB3 would say that this buffer ignores it
        auto = self._auto
        super()._setup_model()
        self.n_steps, self._auto = n_steps, auto
        self._set_up_multipliers()
        self.actor, self.critic, self.critic_target = self.policy.actor, self.policy.critic, self.policy.critic_target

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
        self._take_in_unseen()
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
        resets_envs = reset_num_timesteps or self._last_obs is None
        started = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        self._convert_train_freq()
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            self.replay_buffer.reserve(total_timesteps)
            if self.n_steps > 1 and resets_envs:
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

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        """Update the networks on ``gradient_steps`` batches from the replay buffer."""
        self._update_schedules()
        self._figures: dict[str, list[float]] = defaultdict(list)
        if self._unsupported_reason() is None:
            update = self._training.cached(self._make_update, int(batch_size))
            update.begin()
        else:
            update = self._update
            self.policy.set_training_mode(True)
        for _ in range(gradient_steps):
            self._n_updates += 1
            update(self._replay(batch_size))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in self._figures.items():
            self.logger.record(f"train/{name}", sum(values) / len(values))

    @abstractmethod
    def _make_update(self, batch_size: int) -> Any:
        """The engine's twin of :meth:`_update`."""

    def _update(self, batch: HybridReplaySamples) -> None:
        self._descend(self.critic.optimizer, self._critic_loss(batch), "critic_loss")
        if self._actor_is_due():
            self._descend(self.actor.optimizer, self._actor_loss(batch.observations), "actor_loss")
        if self._targets_are_due():
            self._update_targets()

    def _actor_is_due(self) -> bool:
        return self._n_updates % self.policy_delay == 0

    def _targets_are_due(self) -> bool:
        return self._n_updates % (self.target_update_interval or self.policy_delay) == 0

    def _update_schedules(self) -> None:
        critic_rate = self.lr_schedule if self.critic_learning_rate is None else self.critic_learning_rate
        for name, optimizer, rate in (
            ("learning_rate", self.actor.optimizer, self._scheduled(self.lr_schedule) * self._actor_rate_share()),
            ("critic_learning_rate", self.critic.optimizer, self._scheduled(critic_rate)),
        ):
            update_learning_rate(optimizer, rate)
            self.logger.record(f"train/{name}", rate)

    def _replay(self, batch_size: int) -> HybridReplaySamples:
        assert self.replay_buffer is not None
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            batch = self.replay_buffer.sample_compact(
                batch_size, self._vec_normalize_env, self.cost_multipliers, self.n_steps, float(self.gamma)
            )
        else:
            obs, flat, *rest = self.replay_buffer.sample(batch_size, self._vec_normalize_env)
            batch = HybridReplaySamples(obs, self.policy.spaces.tensors(flat.device).compact(flat), *rest)  # type: ignore[arg-type]
        if self._reward_range is None:
            return batch
        rewards = batch.rewards.numpy(force=True)
        if self._multipliers is None:  # with cost limits, penalties would be clipped as outliers
            reach = (abs(self._reward_range.middle) + self._reward_range.farthest) * self.n_steps or np.inf
            rewards = rewards.clip(-reach, reach)
        return batch._replace(rewards=th.as_tensor(rewards / np.float32(self.reward_scale), device=self.device))

    @th.no_grad()
    def _targets(self, batch: HybridReplaySamples) -> th.Tensor:
        """r + γ·V(next observation), ``(batch,)``."""
        discounts = (1 - batch.dones) * (self.gamma if batch.discounts is None else batch.discounts)
        return batch.rewards.flatten().addcmul(discounts.flatten(), self._next_values(batch.next_observations))

    def _critic_loss(self, batch: HybridReplaySamples) -> th.Tensor:
        choices, parameters = batch.actions
        taken = Candidates.of(self.policy.spaces.tensors(choices.device), choices[:, None])
        values = self.critic(self.policy.critic_features(batch.observations, self.critic), taken, parameters[:, None])
        return critic_loss(values.squeeze(2), self._targets(batch))

    @abstractmethod
    def _next_values(self, obs: PyTorchObs) -> th.Tensor:
        """What each next observation is worth, ``(batch,)``."""

    @abstractmethod
    def _actor_loss(self, obs: PyTorchObs) -> th.Tensor:
        """What the actor minimises."""

    def _values(
        self,
        critic: HybridCritic,
        obs: PyTorchObs,
        candidates: Candidates,
        parameters: th.Tensor,
        first_only: bool = False,
    ) -> th.Tensor:
        """The critics' combined values, ``(batch, n_candidates)``, with a gradient for the parameters."""
        with th.no_grad():
            features = self.policy.critic_features(obs, critic)
        values = critic(features, candidates, parameters, first_only)
        return values.amin(0) if self.critic_reduction == "min" and len(values) > 1 else values.mean(0)

    def _values_and_slopes(
        self, obs: PyTorchObs, candidates: Candidates, parameters: th.Tensor, first_only: bool = False
    ) -> tuple[th.Tensor, th.Tensor]:
        """The critics' values, and their gradients by the parameters, which an actor's loss weights one by one."""
        parameters = parameters.detach().requires_grad_()
        values = self._values(self.critic, obs, candidates, parameters, first_only)
        return values.detach(), th.autograd.grad(values.sum(), parameters)[0]

    def _descend(self, optimizer: th.optim.Optimizer, loss: th.Tensor, name: str) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
        for weight in weights:
            weight.grad = None
        loss.backward(inputs=weights)  # so the actor's step computes no gradients for the critics' weights
        self._figures[name].append(loss.item())
        if not math.isfinite(self._figures[name][-1]):
            raise self._diverged()
        optimizer.step()

    @th.no_grad()
    def _update_targets(self) -> None:
        for target, network in self.policy.targets():
            polyak_update(network.parameters(), target.parameters(), float(self.tau))
            for copy, statistic in zip(target.buffers(), network.buffers(), strict=True):
                copy.copy_(statistic)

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
        return [*super()._excluded_save_params(), "critic_target", "_figures", "_source"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []


def constructor_arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from the ``locals()`` at its start."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}
