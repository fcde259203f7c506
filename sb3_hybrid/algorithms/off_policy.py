"""What HybridSAC, HybridTD3, HybridDDPG and PDQN share: collecting, replaying, and the order of an update."""

import pickle
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, PyTorchObs, RolloutReturn, Schedule
from stable_baselines3.common.utils import FloatSchedule, LinearSchedule, obs_as_tensor, update_learning_rate

from sb3_hybrid.actions.masks import has_mask
from sb3_hybrid.actions.routing import CompactActions
from sb3_hybrid.algorithms.base import STOCK_POLICY_NAMES, HybridAlgorithm
from sb3_hybrid.algorithms.option_usage import log_option_usage
from sb3_hybrid.buffers.replay import HybridReplayBuffer, HybridReplaySamples
from sb3_hybrid.losses import critic_loss
from sb3_hybrid.policies.actor import HybridActor
from sb3_hybrid.policies.candidates import Candidates
from sb3_hybrid.policies.critic import HybridCritic
from sb3_hybrid.policies.off_policy import ActorCriticPair

SelfOffPolicy = TypeVar("SelfOffPolicy", bound="HybridOffPolicyAlgorithm")

POLICY_NAMES = ("HybridPolicy", *STOCK_POLICY_NAMES)
MAX_USAGE_STEPS = 10_000


class HybridOffPolicyAlgorithm(HybridAlgorithm, OffPolicyAlgorithm):
    """
    The base of our off-policy algorithms. It takes the arguments of SB3's ``OffPolicyAlgorithm``, and those below.

    A subclass says what a next observation is worth, and what its actor minimises.

    :param policy: ``"HybridPolicy"`` (SB3's policy names mean the same), or a subclass of the algorithm's policy.
    :param env: An env, an id or a VecEnv.
    :param learning_rate: Rate or schedule for the actor.
    :param critic_learning_rate: The same for the critics. By default, ``learning_rate``.
    :param updates_per_step: Updates for each env step, in place of ``gradient_steps``. Fractions carry over, so 0.25
        gives one update in four steps whatever the number of envs or the length of episodes.
    :param policy_delay: Updates of the critics for each of the actor.
    :param target_update_interval: Updates of the critics for each of the target networks. By default, ``policy_delay``.
    :param critic_reduction: How several critics' values combine: ``"min"``, or the less pessimistic ``"mean"``.
    :param exploration_initial_eps: ε at the start: the chance that a choice takes a random legal option.
    :param exploration_final_eps: ε once it has fallen.
    :param exploration_fraction: The share of training over which it falls.
    """

    policy: ActorCriticPair
    actor: HybridActor
    critic: HybridCritic
    critic_target: HybridCritic

    def __init__(
        self,
        policy: str | type[ActorCriticPair],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        *args: Any,
        critic_learning_rate: float | Schedule | None = None,
        updates_per_step: float | None = None,
        policy_delay: int = 1,
        target_update_interval: int | None = None,
        critic_reduction: str = "min",
        exploration_initial_eps: float = 0.0,
        exploration_final_eps: float = 0.0,
        exploration_fraction: float = 0.2,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        fixed = {"support_multi_env": True, "sde_support": False, "supported_action_spaces": (spaces.Box,)}
        super().__init__(policy, env, learning_rate, *args, **kwargs, **fixed)
        if updates_per_step is not None and self.gradient_steps != 1:
            raise ValueError("updates_per_step and gradient_steps both set the number of updates. Give one of them.")
        self.critic_learning_rate = critic_learning_rate
        self.updates_per_step = updates_per_step
        self.policy_delay = policy_delay
        self.target_update_interval = target_update_interval
        self.critic_reduction = critic_reduction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.exploration_fraction = exploration_fraction
        self._updates_owed = 0.0
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        self._check_settings()
        if self.replay_buffer_class is None and self.n_steps == 1:
            self.replay_buffer_class = HybridReplayBuffer
        super()._setup_model()
        self.actor, self.critic, self.critic_target = self.policy.actor, self.policy.critic, self.policy.critic_target
        self._recent_choices: deque[np.ndarray] = deque(maxlen=MAX_USAGE_STEPS)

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
        for setting in ("critic_learning_rate", "updates_per_step", "policy_delay", "target_update_interval"):
            value = getattr(self, setting)
            if setting == "critic_learning_rate" and (callable(value) or value == 0):
                continue
            if not (value is None or (isinstance(value, int | float) and value > 0)):
                raise ValueError(f"{setting} is {value!r}. Give a positive number.")
        for setting in ("exploration_initial_eps", "exploration_final_eps", "exploration_fraction"):
            if not 0 <= getattr(self, setting) <= 1:
                raise ValueError(f"{setting} is {getattr(self, setting)}. Give a number from 0 to 1.")
        n_step_buffer = self.replay_buffer_class and issubclass(self.replay_buffer_class, NStepReplayBuffer)
        if (self.n_steps > 1 or n_step_buffer) and isinstance(self.observation_space, spaces.Dict):
            what = "action masks" if has_mask(self.observation_space) else "Dict observations"
            raise ValueError(f"SB3's buffer for n-step returns cannot hold {what}. Use n_steps=1.")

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
        return super().learn(total_timesteps, callback, log_interval, name, reset_num_timesteps, progress_bar)

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)
        if self.updates_per_step is not None and self.num_timesteps > self.learning_starts:
            self._updates_owed += self.updates_per_step * rollout.episode_timesteps
            self.gradient_steps = int(self._updates_owed + 1e-9)  # what learn() reads next
            self._updates_owed -= self.gradient_steps
        return rollout

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        layout = self.action_space.layout
        obs = obs_as_tensor(self._last_obs, self.device)  # type: ignore[arg-type]
        with th.no_grad():
            if self.num_timesteps < learning_starts:
                scores = self.policy.random_scores(n_envs, self.device)
                per_head = scores.new_empty(n_envs, layout.routing.n_heads).uniform_(-1, 1)
            else:
                scores, per_head = self._explore(obs)
            choices, parameters = (part.cpu().numpy() for part in self.policy.select(obs, scores, per_head))
        self._recent_choices.append(choices)
        flat = layout.expand(CompactActions(choices, parameters))
        if action_noise is not None and self.num_timesteps >= learning_starts:
            self._add_noise(flat, action_noise())
        return flat, flat

    @property
    def exploration_rate(self) -> float:
        """The current ε."""
        if self.exploration_fraction == 0:
            return self.exploration_final_eps
        schedule = LinearSchedule(self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction)
        return schedule(self._current_progress_remaining)

    def _explore(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """The scores and parameters to act on after the warm-up."""
        scores, per_head = self.policy.propose(obs, deterministic=False)
        if (rate := self.exploration_rate) > 0:
            layout = self.policy.spaces.tensors(scores.device)
            random = th.rand(len(scores), layout.n_choices, device=scores.device) < rate
            random_scores = self.policy.random_scores(len(scores), scores.device)
            scores = th.where(random[:, layout.routing.option_choice], random_scores, scores)
        return scores, per_head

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

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        """Update the networks on ``gradient_steps`` batches from the replay buffer."""
        self.policy.set_training_mode(True)
        self._update_schedules()
        self._figures: dict[str, list[float]] = defaultdict(list)
        update = self._updater()
        for _ in range(gradient_steps):
            self._n_updates += 1
            update(self._replay(batch_size))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in self._figures.items():
            self.logger.record(f"train/{name}", sum(values) / len(values))

    def _updater(self) -> Callable[[HybridReplaySamples], None]:
        """What makes each update of this call of ``train``."""
        return self._update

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
        for name, optimizer, schedule in (
            ("learning_rate", self.actor.optimizer, self.lr_schedule),
            ("critic_learning_rate", self.critic.optimizer, critic_rate),
        ):
            update_learning_rate(optimizer, rate := self._scheduled(schedule))
            self.logger.record(f"train/{name}", rate)

    def _scheduled(self, value: float | Schedule) -> float:
        # The last rollout can overshoot the end of training
        return FloatSchedule(value)(max(self._current_progress_remaining, 0.0))

    def _replay(self, batch_size: int) -> HybridReplaySamples:
        assert self.replay_buffer is not None
        if isinstance(self.replay_buffer, HybridReplayBuffer):
            return self.replay_buffer.sample_compact(batch_size, self._vec_normalize_env)
        obs, flat, *rest = self.replay_buffer.sample(batch_size, self._vec_normalize_env)
        return HybridReplaySamples(obs, self.policy.spaces.tensors(flat.device).compact(flat), *rest)  # type: ignore[arg-type]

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

    def _descend(self, optimizer: th.optim.Optimizer, loss: th.Tensor, name: str) -> None:
        weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
        for weight in weights:
            weight.grad = None
        loss.backward(inputs=weights)  # so the actor's step computes no gradients for the critics' weights
        optimizer.step()
        self._figures[name].append(loss.item())

    @th.no_grad()
    def _update_targets(self) -> None:
        for target, network in self.policy.targets():
            th._foreach_lerp_(list(target.parameters()), list(network.parameters()), self.tau)
            for copy, statistic in zip(target.buffers(), network.buffers(), strict=True):
                copy.copy_(statistic)

    def dump_logs(self) -> None:
        if self._recent_choices:
            log_option_usage(self.logger, self.action_space.layout, np.concatenate(self._recent_choices))
            self._recent_choices.clear()
        if self.exploration_initial_eps or self.exploration_final_eps:
            self.logger.record("rollout/exploration_rate", self.exploration_rate)
        super().dump_logs()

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

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "critic_target", "_recent_choices", "_figures", "_source"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []
